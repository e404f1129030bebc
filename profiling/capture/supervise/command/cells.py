"""Keeping a recording's plan and the states of its cells up to date."""

import contextlib
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace

from compiletui.errors import InputError
from compiletui.profiling.backends import AS_WRITTEN, EAGER
from compiletui.profiling.records.launch import FoundStep
from compiletui.profiling.records.layout import CellFolder, RunFolder
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan, RecordedScript, with_cells
from compiletui.profiling.records.scratch import Discarded
from compiletui.profiling.records.state import CellState, Status


class RecordedCells:
    """The only writer of a recording's plan and states. The ranks write the measurements."""

    def __init__(self, folder: RunFolder) -> None:
        plan = folder.plan.read()
        if plan is None or plan.script is None:
            raise InputError(f"{folder.path} is not the run of a command")
        self.plan, self.script = plan, plan.script
        self._folder = folder
        self._chooses = plan.script.chooses_backend
        self._found: FoundStep | None = None
        self._states = {
            cell.id: self.folder(cell).state.read() or CellState() for cell in plan.cells
        }

    @property
    def eager(self) -> CellPlan:
        return self.plan.cells[0]

    def unfinished(self) -> list[CellPlan]:
        """Eager comes last, because the first backend's launch normally fills it too."""
        cells = [cell for cell in self.plan.cells if not self.state(cell).status.finished]
        return sorted(cells, key=lambda cell: cell.backend == EAGER)

    def state(self, cell: CellPlan) -> CellState:
        return self._states.get(cell.id, CellState())

    def folder(self, cell: CellPlan) -> CellFolder:
        return self._folder.cell(cell.id)

    def complete_plan(self, found: FoundStep, ranks: int, running: str) -> None:
        """Adds what only the running script could tell. `running` is its cell's id."""
        if found == self._found:
            return
        self._found = found
        cells = [
            replace(c, device=found.device, params=c.params | {"mode": found.mode})
            for c in self.plan.cells
        ]
        if self._chooses and cells[1].id == running:
            cells[1] = replace(cells[1], backend=found.backend, named=True)
        elif (
            not self._chooses
            and found.compiles_itself
            and all(cell.backend != AS_WRITTEN for cell in cells)
        ):
            cells = list(with_cells(cells, [replace(cells[0], backend=AS_WRITTEN, named=False)]))
        self.script = replace(
            self.script, step=found.description, ranks=ranks, chooses_backend=False
        )
        self.plan = replace(self.plan, cells=tuple(cells), script=self.script)
        self._folder.environment.write(found.environment)
        self._folder.plan.write(self.plan)

    def note_discarded(self, discarded: Discarded) -> None:
        def size(changes: Discarded) -> int:
            return changes.written + changes.removed + len(changes.static_programs)

        if size(discarded) > size(self.script.discarded):
            self.save_script(replace(self.script, discarded=discarded))

    def save_script(self, script: RecordedScript) -> None:
        self.script, self.plan = script, replace(self.plan, script=script)
        self._folder.plan.write(self.plan)

    def clear(self, cell: CellPlan) -> None:
        """Queues the cell again, without what an earlier launch may have left of it."""
        shutil.rmtree(self.folder(cell).path, ignore_errors=True)
        self._write(cell, CellState())

    def with_id(self, cell_id: str) -> CellPlan:
        return next(cell for cell in self.plan.cells if cell.id == cell_id)

    def enter(self, cell: CellPlan, phase: str) -> None:
        state, now = self.state(cell), time.time()
        if state.phase != phase:
            started = state.started or now
            self._write(cell, CellState(Status.RUNNING, phase, started, phase_started=now))

    def finish(
        self,
        cell: CellPlan,
        status: Status,
        error: str | None = None,
        warnings: Sequence[Notice] = (),
        out_of_memory: bool = False,
    ) -> None:
        """A cell is `WRONG` if its check failed on any rank, even if the script then failed."""
        if status in (Status.OK, Status.FAILED) and (reason := self._why_wrong(cell)):
            status, error = Status.WRONG, reason
        state = CellState(
            status,
            started=self.state(cell).started,
            finished=time.time(),
            error=error,
            out_of_memory=out_of_memory,
            warnings=tuple(warnings),
        )
        self._write(cell, state)

    def finish_the_rest(self, status: Status, error: str) -> None:
        for cell in self.unfinished():
            self.finish(cell, status, error)

    def clear_backends_of(self, error: str) -> None:
        """Eager alone has failed with `error`, so the same error elsewhere is not the backend's."""
        cause = error.partition("the script failed: ")[2]
        for cell in self.plan.cells:
            if cause and (self.state(cell).error or "").endswith(cause):
                self._write(cell, replace(self.state(cell), error=self.state(self.eager).error))

    def _why_wrong(self, cell: CellPlan) -> str | None:
        for rank in range(self.script.ranks):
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
