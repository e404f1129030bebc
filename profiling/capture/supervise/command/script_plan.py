"""What only a running script can add to its run's plan."""

from dataclasses import replace

from compiletui.errors import InputError
from compiletui.profiling.capture.supervise.cells import RunCells
from compiletui.profiling.records.launch import FoundStep
from compiletui.profiling.records.plan import CellPlan, RecordedScript
from compiletui.profiling.records.scratch import Discarded


class ScriptPlan:
    """Completes the plan of a recording, whose first cell is eager."""

    def __init__(self, cells: RunCells) -> None:
        self._cells = cells
        self._chooses_backend = self.script.chooses_backend
        self._found: FoundStep | None = None

    @property
    def script(self) -> RecordedScript:
        if self._cells.plan.script is None:
            raise InputError(f"{self._cells.run.path} is not the run of a command")
        return self._cells.plan.script

    def backend_of(self, cell: CellPlan) -> str | None:
        """None if the script is still to decide it, by whether it compiles."""
        if self.script.chooses_backend and cell == self._cells.plan.cells[1]:
            return None
        return cell.backend

    def note_step(self, found: FoundStep, ranks: int, first_side: str) -> None:
        if found == self._found:
            return
        self._found, plan = found, self._cells.plan
        cells = [
            replace(cell, device=found.device, params=cell.params | {"mode": found.mode})
            for cell in plan.cells
        ]
        if self._chooses_backend and cells[1].id == first_side:
            cells[1] = replace(cells[1], backend=found.backend, named=True)
        script = replace(self.script, step=found.description, ranks=ranks, chooses_backend=False)
        self._cells.run.environment.write(found.environment)
        self._cells.save_plan(replace(plan, cells=tuple(cells), script=script))
        if found.compiles_itself and not self._chooses_backend:
            self._cells.add_as_written(cells[0])

    def note_discarded(self, discarded: Discarded) -> None:
        def size(changes: Discarded) -> int:
            return changes.written + changes.removed + len(changes.static_programs)

        if size(discarded) > size(self.script.discarded):
            self.save(replace(self.script, discarded=discarded))

    def save(self, script: RecordedScript) -> None:
        self._cells.save_plan(replace(self._cells.plan, script=script))
