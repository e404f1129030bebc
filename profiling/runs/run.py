"""Reading a run folder, whether it is finished or still being written."""

import contextlib
import json
import re
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from compiletui.errors import InputError, UsageError
from compiletui.folders import cache_folder
from compiletui.profiling import nofollow
from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.output import saved
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.environment import Environment
from compiletui.profiling.records.layout import CellFolder, RunFolder
from compiletui.profiling.records.live.folder import require_objects
from compiletui.profiling.records.measurements import Check, Timing
from compiletui.profiling.records.plan import FORMAT, CellKey, CellPlan, Plan, Settings, work_title
from compiletui.profiling.records.state import CellState, CompileProgress, Status
from compiletui.profiling.records.watch import liveness
from compiletui.profiling.records.watch.folder import WatchFolder

_DISK_FULL_BELOW_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Cell:
    """A snapshot of one cell's state. Its results are loaded from its folder on first use."""

    plan: CellPlan
    state: CellState
    folder: CellFolder

    @cached_property
    def compilation(self) -> Compilation | None:
        return self.folder.compilation.read()

    @cached_property
    def check(self) -> Check | None:
        return self.folder.check.read()

    @cached_property
    def timing(self) -> Timing | None:
        return self.folder.timing.read()

    def compile_progress(self) -> CompileProgress | None:
        """It is read each time. A cell that has ended, or waits for others, has none."""
        if self.state.status is not Status.RUNNING or self.state.phase == "waiting":
            return None
        try:
            return self.folder.compile_progress.read()
        except InputError:
            return None

    @property
    def profiled(self) -> bool:
        return self.state.status.finished and self.folder.trace.exists()

    @property
    def spoils_run(self) -> bool:
        """Whether this cell makes `compiletui run` exit with 1.

        An unavailable backend counts only if the user named it, not if it came from `-b all`.
        Neither does `as-written`, whatever its status, if it joined the run by itself.
        """
        if self.plan.backend == AS_WRITTEN and not self.plan.named:
            return False
        status = self.state.status
        return status is not Status.OK and (self.plan.named or status is not Status.UNAVAILABLE)

    @property
    def title(self) -> str:
        if self.plan.version:
            return f"the {self.plan.version} version"
        return f"{work_title(self.plan.workload, self.plan.params)} on {self.plan.backend}"

    @cached_property
    def key(self) -> CellKey:
        return self.plan.key

    def forget(self) -> None:
        """Removes its results, so that it is queued again."""
        shutil.rmtree(self.folder.path, ignore_errors=True)

    def log(self) -> str:
        """What the worker or the recorded command printed, up to about a megabyte."""
        if span := self.folder.output_span.read():
            run = RunFolder(self.folder.output_span.path.parents[2])
            return saved.read(run.output, span)
        return saved.read(self.folder.log)


class Run:
    """A run folder opened for reading. It may still be in progress."""

    def __init__(self, path: Path, rank: int = 0) -> None:
        """`rank` says whose measurements the cells hold, if the run is of a distributed job."""
        self.folder, self.rank = RunFolder(path.absolute()), rank
        self._finished: dict[str, Cell] = {}
        _check_format(self.folder)

    @property
    def plan(self) -> Plan:
        """The plan is read again on every access, because cells can be added to a run."""
        plan = self.folder.plan.read()
        if plan is None:
            raise InputError(f"{self.folder.path} is no longer a run: its plan.json is gone")
        for cell in plan.cells:
            if not re.fullmatch(r"[\w-]+", cell.id):
                raise InputError(f"{self.folder.plan.path} is damaged: bad cell id {cell.id!r}")
        return plan

    @cached_property
    def settings(self) -> Settings:
        """Unlike the plan's cells, these never change."""
        return self.plan.settings

    @property
    def environment(self) -> Environment | None:
        return self.folder.environment.read()

    def output(self) -> str:
        """What a recorded command printed, up to about a megabyte."""
        return saved.read(self.folder.output)

    @property
    def live(self) -> bool:
        """Whether a runner or a tuner is working on this run now, or its watched job is running."""
        if self.folder.watch.exists():
            return liveness.is_running(WatchFolder(self.folder))
        return self.folder.is_being_tuned() or self.folder.is_locked()

    def cells(self) -> list[Cell]:
        """The current state of every cell. With no runner, unfinished cells count as cancelled."""
        # Check the lock before the states: a runner writes its last state before it unlocks.
        live = self.live
        return [self._cell(plan, live) for plan in self.plan.cells]

    def cells_of_trials(self) -> list[Cell]:
        """Of a tuned script: the cells in which its edits are being tried now."""
        search = self.folder.patches.read()
        if search is None:
            return []
        cells = []
        for number, trial in enumerate(search.trials):
            if not trial.finished:
                with contextlib.suppress(InputError):  # Its run may not be planned yet.
                    cells += Run(self.folder.trial(number).path).cells()
        return cells

    def cancel(self) -> None:
        """Asks the runner to stop. Finished cells stay."""
        if self.folder.is_being_tuned():
            nofollow.touch(self.folder.stop_tuning)
        elif self.live:
            nofollow.touch(self.folder.cancel)

    def require_repeatable(self) -> None:
        """Raises if no part of the run can be run again, by anyone."""
        if self.plan.watched:
            raise UsageError("this run watched a real job, which only you can start again")
        if self.plan.versions:
            raise UsageError(
                "this run compared two versions of a job and kept the files of neither, so no "
                "part of it can be run again; use `compiletui compare` again, or `compiletui "
                "record` on one version"
            )
        if self.plan.script:
            require_directory(self.plan)
        if self.plan.objects:
            require_objects(cache_folder(), self.plan.objects)

    def left_unfinished(self) -> dict[str, str]:
        """Once the supervisor has gone: the ids of the cells that it did not end, and why."""
        cells = [self._cell(plan, live=True) for plan in self.plan.cells]
        unfinished = [cell.plan.id for cell in cells if not cell.state.status.finished]
        return dict.fromkeys(unfinished, self._why_stopped())

    def _cell(self, plan: CellPlan, live: bool) -> Cell:
        folder = self.folder.cell(plan.id).rank(self.rank)
        try:
            state = folder.state.read() or CellState()
        except InputError as error:
            state = CellState(Status.FAILED, error=str(error))
        if not state.status.finished and not live:
            state = replace(state, status=Status.CANCELLED, phase="", error=self._why_stopped())
        known = self._finished.get(plan.id)
        if known and known.state == state:
            return known
        cell = Cell(plan, state, folder)
        if state.status.finished:
            self._finished[plan.id] = cell
        return cell

    def _why_stopped(self) -> str:
        if shutil.disk_usage(self.folder.path).free < _DISK_FULL_BELOW_BYTES:
            return "the runner stopped, and the disk is full"
        return saved.read(self.folder.log).strip().rpartition("\n")[2] or "the runner stopped"


def _check_format(folder: RunFolder) -> None:
    try:
        version = json.loads(folder.plan.path.read_bytes())["format"]
        newer = version > FORMAT
    except FileNotFoundError:
        raise InputError(f"{folder.path} is not a run: it has no plan.json") from None
    except OSError as error:
        raise InputError(f"cannot read {folder.plan.path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder.plan.path} is damaged, or is not a run's plan") from None
    if newer:
        raise InputError(
            f"{folder.path} was saved in run format {version}, and this compiletui reads up to "
            f"{FORMAT}: upgrade compiletui to open it"
        )


def require_directory(plan: Plan) -> None:
    if not plan.directory or not Path(plan.directory).is_dir():
        raise UsageError("this run was made on another machine or in a folder that is gone")
