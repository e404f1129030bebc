"""The launcher for a user's command.

One launch measures all the backends. Another follows only if that one was cut short.
"""

import contextlib
import functools
import itertools
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from compiletui.profiling.backends import AS_WRITTEN, EAGER, BackendSpec
from compiletui.profiling.capture.supervise.caches import CacheUse
from compiletui.profiling.capture.supervise.cells import WAITING, RunCells
from compiletui.profiling.capture.supervise.command import causes, conclusion, follower
from compiletui.profiling.capture.supervise.command.launch import Launch, LaunchResult
from compiletui.profiling.capture.supervise.command.output_spans import noting_span
from compiletui.profiling.capture.supervise.command.script_plan import ScriptPlan
from compiletui.profiling.capture.supervise.deadlines import Interruption
from compiletui.profiling.capture.supervise.supervisor import Supervisor
from compiletui.profiling.masking import known
from compiletui.profiling.records import codec
from compiletui.profiling.records.launch import Invocation, LaunchFolder, Order, OrderedSide
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.messages import Submission
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status
from compiletui.profiling.scratch import choosing

_NO_STEP_TO_CAPTURE = (
    "graph=step needs the whole step as one function, and a script's step is part of its own loop; "
    "use reduce-overhead, or give the model to `compiletui run`"
)
_NOT_FOR_A_SCRIPT = (
    "it traces one fixed input with no guards, which is unsafe on a script's changing batches; "
    "give the model to `compiletui run` instead"
)


def main(cache: Path, path: str) -> None:
    invocation = codec.decode(Invocation, sys.stdin.buffer.readline())
    submission = codec.decode(Submission, sys.stdin.buffer.readline())
    known.remember(invocation.secrets)
    run = RunFolder(Path(path))
    if invocation.joins:
        follower.follow(run, invocation, cache)
    else:
        Supervisor(run, cache, submission).run(functools.partial(CommandLauncher, invocation))


class CommandLauncher:
    """A `Launcher` that runs a recorded command, in which the backends take turns."""

    def __init__(self, invocation: Invocation, cells: RunCells, use: CacheUse) -> None:
        self._invocation, self._cells, self._use = invocation, cells, use
        self._plan = ScriptPlan(cells)
        self._numbers = itertools.count()
        self._alone: set[str] = set()
        """The cells that are to have a launch of their own."""
        self._launch: Launch | None = None
        self._ending = contextlib.ExitStack()
        shutil.rmtree(cells.run.launches, ignore_errors=True)
        if self._plan.script.needs_overlay:
            self._take_an_overlay()
        for cell in cells.unfinished():
            if BackendSpec.parse(cell.backend).captures_step:
                cells.finish(cell, Status.UNAVAILABLE, _NO_STEP_TO_CAPTURE)
            elif not _works_on_a_script(cell.backend):
                cells.finish(cell, Status.UNAVAILABLE, _NOT_FOR_A_SCRIPT)

    def start(self) -> None:
        if self._launch:
            return
        self._use.repair_if_damaged()
        cells, order = self._cells, self._order()
        launched = [cells.with_id(cell_id) for cell_id in order.cells]
        for cell in launched:
            cells.requeue(cell)
            if cell.id in (order.sides[0].cell, order.eager_cell):
                cells.enter(cell, "starting")
        self._ending.enter_context(noting_span(cells.run.output, list(map(cells.folder, launched))))
        folder = LaunchFolder.of(cells.run, next(self._numbers))
        launch = Launch(self._invocation, folder, order, cells.run.output)
        self._launch = self._ending.enter_context(launch)

    def watch(self) -> None:
        assert self._launch is not None
        self._launch.watch()
        self._note_progress(self._launch.order, self._launch.result)

    def collect(self) -> None:
        if self._launch and self._launch.is_over:
            self._conclude(self._launch)

    def running(self) -> list[CellPlan]:
        if self._launch is None:
            return []
        return [self._cells.with_id(self._launch.cell)]

    def interrupt(self, cell: CellPlan, interruption: Interruption) -> None:
        assert self._launch is not None
        self._launch.interrupt(interruption)
        self._conclude(self._launch)

    def close(self) -> None:
        self._ending.close()
        shutil.rmtree(self._cells.run.launches, ignore_errors=True)

    def _order(self) -> Order:
        cells, settings = self._cells, self._cells.plan.settings
        eager = cells.plan.cells[0]
        sides = (
            OrderedSide(cell.id, self._plan.backend_of(cell), cell.changed_params)
            for cell in self._sides_to_launch()
        )
        return Order(
            tuple(sides),
            eager_cell=None if cells.state(eager).status.finished else eager.id,
            cache=str(self._use.cache),
            cold=settings.cold,
            step_at=self._plan.script.step_at,
            only_evaluates=self._plan.script.only_evaluates,
            timing_s=settings.timing_s,
            on_layer=self._invocation.layer is not None,
            watches_code=settings.watches_code,
        )

    def _sides_to_launch(self) -> list[CellPlan]:
        """The next unfinished cell, and all that can take turns with it in one process."""
        # Eager comes last, because the first backend's launch normally fills it too.
        first, *others = sorted(self._cells.unfinished(), key=lambda cell: cell.backend == EAGER)

        def can_share(cell: CellPlan) -> bool:
            if cell.backend == EAGER or cell.id in self._alone:
                return False
            # Freezing is a setting of the whole process.
            return not BackendSpec.parse(cell.backend).is_frozen

        if self._cells.plan.settings.cold or not can_share(first):
            return [first]
        return [first, *filter(can_share, others)]

    def _note_progress(self, order: Order, result: LaunchResult) -> None:
        cells = self._cells
        first = next(iter(result.ranks), None)
        if first is None or first.found is None or first.rank != 0:
            return
        self._plan.note_step(first.found, first.ranks, order.sides[0].cell)
        conclusion.note_finished(cells, result)
        for cell in map(cells.with_id, order.cells):
            status = cells.state(cell).status
            if status.finished:
                continue
            if cell.id in (first.cell, order.eager_cell):
                cells.enter(cell, first.phase)
            elif status is Status.RUNNING:
                cells.enter(cell, WAITING)

    def _conclude(self, launch: Launch) -> None:
        cells, result = self._cells, launch.end()
        self._launch = None
        self._ending.close()
        self._note_progress(launch.order, result)
        # In any phase, a batch of a new shape may have begun a compile.
        self._use.damaged |= bool(result.ranks) and not result.all_ranks_done
        if result.discarded.static_programs and causes.failure(result) and self._take_an_overlay():
            return  # The cells are unfinished, so the command runs again.
        self._plan.note_discarded(result.discarded)
        if _has_only_evaluated(result):
            self._plan.save(replace(self._plan.script, only_evaluates=True))
            return  # The next launch takes the evaluation's calls as its steps.
        if conclusion.conclude(cells, cells.with_id(launch.cell), result, launch.folder):
            self._alone.add(launch.cell)
        for side in launch.order.sides:
            cell = cells.with_id(side.cell)
            if not cells.state(cell).status.finished:
                cells.requeue(cell)

    def _take_an_overlay(self) -> bool:
        """Moves the next launches to a layer that holds statically linked programs, if any does."""
        layer = choosing.overlay_instead(self._invocation.layer, self._use.cache)
        if layer is self._invocation.layer:
            return False
        self._invocation = replace(self._invocation, layer=layer)
        self._plan.save(replace(self._plan.script, needs_overlay=True))
        return True


def _has_only_evaluated(result: LaunchResult) -> bool:
    working = [report for report in result.reports if report.calls]
    all_evaluate = bool(working) and all(report.awaits_training for report in working)
    return all_evaluate and causes.ran_to_its_end(result)


def _works_on_a_script(backend: str) -> bool:
    return backend in (EAGER, AS_WRITTEN) or BackendSpec.parse(backend).backend.dynamo is not None
