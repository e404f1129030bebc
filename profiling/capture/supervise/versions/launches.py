"""Starting a version of a job, and waiting for it."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from compiletui.errors import CompiletuiError
from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.capture.process.pauses import Pauser
from compiletui.profiling.capture.supervise.cells import WAITING, RunCells
from compiletui.profiling.capture.supervise.command import causes
from compiletui.profiling.capture.supervise.command.launch import Launch, LaunchResult
from compiletui.profiling.capture.supervise.supervisor import POLL_S
from compiletui.profiling.records.launch import (
    JobVersion,
    LaunchFolder,
    Order,
    OrderedSide,
    TurnOrder,
)
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.request import BEFORE
from compiletui.profiling.records.versions.trajectory import Alignment, TrajectoryOrder
from compiletui.profiling.training.attempts import Waiting


class VersionError(CompiletuiError):
    """A version ended before it had done what it was started for."""

    def __init__(self, name: str, result: LaunchResult, folder: LaunchFolder) -> None:
        failure = causes.failure(result)
        super().__init__(failure or causes.interruption(result, folder))
        self.version, self.result = name, result
        self.status = result.interruption.status if result.interruption else Status.FAILED
        self.has_failed = failure is not None
        """False if it only ran out of steps or of time, or was cancelled."""
        self.ran_out_of_steps = causes.ran_to_its_end(result)
        self.raised_at = causes.raised_at(result)


class VersionLaunches:
    """Starts versions by name, and shows in their cells which one is running."""

    def __init__(self, versions: Mapping[str, JobVersion], cells: RunCells, cache: Path) -> None:
        self._versions, self._cells, self._cache = versions, cells, cache
        self._numbers = itertools.count()
        self.running: LiveVersion | None = None
        self.results: list[tuple[str, LaunchResult]] = []
        """What has been seen of each launch, with its version's name."""
        self._alive: dict[Launch, Pauser] = {}

    def hold(self) -> None:
        """Stops whatever is running, until `release`."""
        for launch, pauser in self._alive.items():
            if not launch.command.is_paused:
                pauser.pause()
        self._show(BEFORE, WAITING)

    def release(self) -> None:
        for pauser in self._alive.values():
            pauser.resume()

    def cell(self, name: str) -> CellPlan:
        return next(cell for cell in self._cells.plan.cells if cell.params["version"] == name)

    @contextlib.contextmanager
    def started(self, name: str, task: TrajectoryOrder | TurnOrder) -> Iterator["LiveVersion"]:
        version, cell, plan = self._versions[name], self.cell(name), self._cells.plan
        assert plan.script is not None
        order = Order(
            (OrderedSide(cell.id, AS_WRITTEN),),
            eager_cell=None,
            cache=str(self._cache),
            step_at=plan.script.step_at,
            timing_s=plan.settings.timing_s,
            on_layer=version.invocation.layer is not None,
        )
        variables = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}
        if isinstance(task, TurnOrder):
            order = replace(order, turns=task, cold=plan.settings.cold)
        else:
            order = replace(order, trajectory=task)
            if task.alignment is not Alignment.NONE or task.in_float32:
                # A graph without its dropout or its autocast must never be found by a real run.
                variables |= {"TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
        given = [FileEdit(Path(file.path), file.content, file.mode) for file in version.files]
        folder = LaunchFolder.of(self._cells.run, next(self._numbers))
        self._show(name, "starting")
        log = self._cells.folder(cell).log
        with Launch(version.invocation, folder, order, log, variables, given) as launch:
            self.results.append((name, launch.result))
            self._alive[launch] = Pauser(launch.command, folder.path)
            try:
                yield LiveVersion(name, launch, self._note_running)
            finally:
                del self._alive[launch]

    def _note_running(self, version: "LiveVersion") -> None:
        self.running = version
        phases = (report.phase for report in version.launch.result.reports if report.phase)
        self._show(version.name, next(phases, "starting"))

    def _show(self, name: str, phase: str) -> None:
        for cell in self._cells.unfinished():
            is_timed_too = phase == "timing" == self._cells.state(cell).phase
            self._cells.enter(cell, phase if cell == self.cell(name) or is_timed_too else WAITING)


class LiveVersion:
    """A version's processes."""

    def __init__(
        self, name: str, launch: Launch, note_running: Callable[["LiveVersion"], None]
    ) -> None:
        self.name, self.launch, self._note_running = name, launch, note_running

    def until(self, is_reached: Callable[[], bool]) -> Waiting[None]:
        """It also returns once the launch is over."""
        while not (self.launch.is_over or is_reached()):
            self.launch.watch(POLL_S / 2)
            self._note_running(self)
            yield

    def error(self) -> VersionError:
        """Ends the launch, and says why it has not given what was wanted."""
        return VersionError(self.name, self.launch.end(), self.launch.folder)
