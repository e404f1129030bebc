"""Keeping a run's plan and the states of its cells up to date."""

import contextlib
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from compiletui.errors import InputError
from compiletui.profiling.backends import AS_WRITTEN, EAGER, BackendSpec
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.layout import CellFolder, RunFolder
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan, Plan, with_cells
from compiletui.profiling.records.state import CellState, Status, TimeSpent

WAITING = "waiting"
"""The phase of a cell that waits for others. That time is not its own."""
_MEASURING = ("timing", "profiling", "labelling")


class RunCells:
    """The only writer of the cells' states. Their processes write only the measurements."""

    def __init__(self, run: RunFolder, timing_suffices: bool = False) -> None:
        """With `timing_suffices`, a cell that is interrupted after its timing keeps its result."""
        plan = run.plan.read()
        if plan is None:
            raise InputError(f"{run.path} has no plan")
        self.run, self.plan = run, plan
        self._timing_suffices = timing_suffices
        self._spent: dict[str, TimeSpent] = defaultdict(TimeSpent)
        self._states: dict[str, CellState] = defaultdict(CellState)
        for cell in plan.cells:
            with contextlib.suppress(InputError):
                self._states[cell.id] = self.folder(cell).state.read() or CellState()

    @property
    def has_answer(self) -> bool:
        """Whether a compiled cell has worked."""
        compiled = (
            cell for cell in self.plan.cells if BackendSpec.parse(cell.backend).name != EAGER
        )
        return any(self.state(cell).status is Status.OK for cell in compiled)

    def unfinished(self) -> list[CellPlan]:
        return [cell for cell in self.plan.cells if not self.state(cell).status.finished]

    def with_id(self, cell_id: str) -> CellPlan:
        return next(cell for cell in self.plan.cells if cell.id == cell_id)

    def state(self, cell: CellPlan) -> CellState:
        return self._states[cell.id]

    def spent(self, cell: CellPlan) -> TimeSpent:
        return self._spent[cell.id]

    def folder(self, cell: CellPlan) -> CellFolder:
        return self.run.cell(cell.id)

    def save_plan(self, plan: Plan) -> None:
        self.run.plan.write(plan)
        self.plan = plan

    def add_as_written(self, beside: CellPlan) -> CellPlan | None:
        """For a cell whose code has compile calls. Returns the new cell, if the run gets one."""
        cells = with_cells(self.plan.cells, [replace(beside, backend=AS_WRITTEN, named=False)])
        if cells == self.plan.cells or not self.plan.settings.as_written_joins:
            return None
        self.save_plan(replace(self.plan, cells=cells))
        return cells[-1]

    def count_time(self, phases: Mapping[str, str], seconds: float) -> None:
        """Notes that the cells with these ids have spent `seconds` in these phases."""
        for cell_id, phase in phases.items():
            spent = self._spent[cell_id]
            if phase in _MEASURING:
                self._spent[cell_id] = replace(spent, measuring_s=spent.measuring_s + seconds)
            elif phase != WAITING:
                self._spent[cell_id] = replace(spent, preparing_s=spent.preparing_s + seconds)

    def requeue(self, cell: CellPlan) -> None:
        """Forgets whatever an earlier process has left of the cell."""
        shutil.rmtree(self.folder(cell).path, ignore_errors=True)
        self._spent[cell.id] = TimeSpent()
        self._write(cell, CellState())

    def enter(self, cell: CellPlan, phase: str) -> None:
        state, now = self.state(cell), time.time()
        if state.phase != phase:
            started = state.started or now
            self.update(cell, CellState(Status.RUNNING, phase, started, phase_started=now))

    def update(self, cell: CellPlan, state: CellState) -> None:
        """Takes the state as the cell's own process reports it."""
        if state.status.finished and self.spent(cell).total_s:
            state = replace(state, spent=self.state(cell).spent or self.spent(cell))
        if state != self.state(cell):
            self._write(cell, state)

    def finish(
        self,
        cell: CellPlan,
        status: Status,
        error: str | None = None,
        warnings: Sequence[Notice] = (),
        out_of_memory: bool = False,
        raised_at: SourceLocation | None = None,
    ) -> None:
        state = self.state(cell)
        notices = [*state.warnings, *warnings]
        if status in (Status.TIMEOUT, Status.CANCELLED) and self._keeps_its_timing(cell):
            notices.append(Notice("no-profile", f"its profile is missing or incomplete: {error}"))
            status, error = Status.OK, None
        # A script that fails after a failed check was probably broken by the wrong results.
        if status is Status.OK or (status is Status.FAILED and self.plan.script):
            reason = self._why_wrong(cell)
            if reason:
                status, error = Status.WRONG, reason
        finished = replace(
            state,
            status=status,
            error=error,
            out_of_memory=out_of_memory,
            raised_at=raised_at,
            phase="",
            phase_started=None,
            finished=time.time(),
            warnings=tuple(dict.fromkeys(notices)),
        )
        self.update(cell, finished)

    def finish_the_rest(self, status: Status, error: str) -> None:
        for cell in self.unfinished():
            self.finish(cell, status, error)

    def skip(self, cell: CellPlan, reason: str) -> None:
        self._write(
            cell, replace(self.state(cell), status=Status.CANCELLED, phase="", error=reason)
        )

    def _keeps_its_timing(self, cell: CellPlan) -> bool:
        folder = self.folder(cell)
        return self._timing_suffices and folder.check.path.exists() and folder.timing.path.exists()

    def _why_wrong(self, cell: CellPlan) -> str | None:
        """Why its check failed on any rank. That rank's check becomes the cell's own."""
        ranks = self.plan.script.ranks if self.plan.script else 1
        for rank in range(ranks):
            check = self.folder(cell).rank(rank).check.read()
            if check and check.outcome is Outcome.FAILED:
                self.folder(cell).check.write(check)
                return f"on rank {rank}, {check.reason}" if rank else check.reason
        return None

    def _write(self, cell: CellPlan, state: CellState) -> None:
        self._states[cell.id] = state
        # On a full disk the cell stays unfinished, which readers take as cancelled.
        with contextlib.suppress(OSError):
            self.folder(cell).path.mkdir(parents=True, exist_ok=True)
            self.folder(cell).state.write(state)
