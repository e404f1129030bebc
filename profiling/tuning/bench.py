"""Runs a tuning's cells, through a runner or by launching the recorded command, within limits."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from compiletui.profiling import nofollow
from compiletui.profiling.backends import EAGER
from compiletui.profiling.records import codec
from compiletui.profiling.records.launch import Invocation
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.runs import recording
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.runs.runner import Runner

_POLL_S = 0.2
_PREPARING = ("starting", "building", "compiling", "checking")


@dataclass
class TimeSpent:
    """How long a cell has worked, apart from waiting for other cells."""

    preparing_s: float = 0.0
    measuring_s: float = 0.0


class Bench:
    """Measures the unfinished cells of a run, and ends those that take too long."""

    def __init__(
        self,
        runner: Runner | None,
        command: Invocation | None,
        reason_to_stop: Callable[[], str | None],
    ) -> None:
        """It has either a `runner` or a `command`. All cells end once there is a reason to stop."""
        self._runner, self._command, self._reason_to_stop = runner, command, reason_to_stop

    def measure(self, run: Run, limit: TimeSpent, patient_s: float = 0) -> dict[str, TimeSpent]:
        """Returns the time that each cell took, by its id, once all have ended.

        Until a compiled cell has worked, cells may take up to `patient_s` to prepare.
        """
        earlier = {cell.plan.id for cell in run.cells() if cell.state.status.finished}
        if self._runner:
            self._runner.submit(run)
        elif self._command:
            recording.submit(run, self._command)
        spent: dict[str, TimeSpent] = defaultdict(TimeSpent)
        timed_out: dict[str, str] = {}
        stopped, last = None, time.monotonic()
        while run.folder.is_locked():
            time.sleep(_POLL_S)
            elapsed_s, last = time.monotonic() - last, time.monotonic()
            if stopped := stopped or self._reason_to_stop():
                nofollow.touch(run.folder.cancel)
            cells = run.cells()
            has_answer = any(c.state.status is Status.OK and c.plan.backend != EAGER for c in cells)
            preparing_s = limit.preparing_s if has_answer else max(limit.preparing_s, patient_s)
            in_force = replace(limit, preparing_s=preparing_s)
            for cell in cells:
                if _count(cell, spent[cell.plan.id], elapsed_s, in_force):
                    timed_out.setdefault(cell.plan.id, self._end(run, cell, spent[cell.plan.id]))
        cells = [cell for cell in run.cells() if cell.plan.id not in earlier]
        for cell in cells:
            _conclude(run, cell, timed_out.get(cell.plan.id), stopped)
        return {cell.plan.id: spent[cell.plan.id] for cell in cells}

    def _end(self, run: Run, cell: Cell, spent: TimeSpent) -> str:
        """Asks for the cell to be ended, and returns the error that it is to have."""
        error = f"no result after {spent.preparing_s + spent.measuring_s:.0f} s"
        if self._runner is None:
            nofollow.touch(run.folder.cancel)
        elif not cell.folder.time_is_up.exists():
            codec.write_atomically(cell.folder.time_is_up, error.encode())
        return f"{error}, while {cell.state.phase}"


def clear(cell: Cell) -> None:
    """Forgets a cell's results, so that it runs again."""
    shutil.rmtree(cell.folder.path, ignore_errors=True)


def set_aside(run: Run, cell: CellPlan, state: CellState) -> None:
    """Saves a cell as finished, so that no runner starts it."""
    folder = run.folder.cell(cell.id)
    folder.path.mkdir(parents=True, exist_ok=True)
    folder.state.write(state)


def _count(cell: Cell, spent: TimeSpent, elapsed_s: float, limit: TimeSpent) -> bool:
    """Adds to the time that a cell has worked. True if that is now over the limit."""
    if cell.state.status is not Status.RUNNING or cell.state.phase == "waiting":
        return False
    if cell.state.phase in _PREPARING:
        spent.preparing_s += elapsed_s
        is_over = spent.preparing_s > limit.preparing_s
    else:
        spent.measuring_s += elapsed_s
        is_over = spent.measuring_s > limit.measuring_s
    # Without the baseline there is nothing to tune, so only the budget limits it.
    return is_over and not cell.plan.is_control


def _conclude(run: Run, cell: Cell, timed_out: str | None, stopped: str | None) -> None:
    """Says why a cell has no result, if the runner was asked to cancel it or died."""
    saved = (cell.folder.state.read() or CellState()).status
    if saved.finished and saved is not Status.CANCELLED:
        return
    state, check = cell.state, cell.folder.check.read()
    if check and cell.folder.timing.path.exists():
        # Its answer is known, and only its profile is missing.
        is_wrong = check.outcome is Outcome.FAILED
        status, error = (Status.WRONG, check.reason) if is_wrong else (Status.OK, None)
        cause = timed_out or stopped or "the runner stopped"
        notice = Notice("no-profile", f"its profile is missing or incomplete: {cause}")
        state = replace(state, warnings=(*state.warnings, notice))
    elif timed_out:
        status, error = Status.TIMEOUT, timed_out
    elif stopped:
        status, error = Status.CANCELLED, f"{stopped} before it had a result"
    else:
        status, error = Status.FAILED, cell.state.error or "the runner stopped"
    state = replace(state, status=status, error=error, phase="", finished=time.time())
    set_aside(run, cell.plan, state)
