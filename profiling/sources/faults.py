"""Bisecting the cell that a request means, and exporting its reproducer."""

from pathlib import Path

from compiletui.errors import UsageError
from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.runs import bisecting
from compiletui.profiling.runs.jobs import Relay
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.trace.output import check_target, writing


def select_faulty_cell(run: Run, selection: Selection) -> Cell:
    """The one selected cell that has a fault. If none has, a sound one, to say so."""
    cells = selection.matching(run.cells())
    if faulty := [cell for cell in cells if bisecting.has_fault(cell)]:
        return Selection().one(faulty)
    compiled = [cell for cell in cells if cell.plan.backend != EAGER] or cells
    return next((cell for cell in compiled if not cell.state.status.measured), compiled[0])


def select_bisected_cell(run: Run, selection: Selection) -> Cell:
    """The cell whose `divergence` to show: the one that has been bisected, if any has."""
    done = [cell for cell in selection.matching(run.cells()) if cell.folder.bisection.path.exists()]
    return Selection().one(done) if done else select_faulty_cell(run, selection)


def bisect(run: Run, selection: Selection, relay: Relay = lambda _: None) -> Cell:
    """Bisects the selected cell that has a fault, unless it is sound, and returns it."""
    run.require_repeatable()
    cell = select_faulty_cell(run, selection)
    if bisecting.has_fault(cell):
        bisecting.bisect(run, cell, relay)
    elif not cell.state.status.measured:
        raise UsageError(f"{cell.title} has no result to bisect: {cell.state.cause}")
    return cell


def export_reproducer(
    run: Run,
    cell: Cell,
    out: Path,
    force: bool = False,
    relay: Relay = lambda _: None,
    real_data: bool = False,
) -> list[str]:
    """Writes the script, and returns what its sender should know about it."""
    run.require_repeatable()
    check_target(out, force=force)
    written, script, data = bisecting.reproducer(run, cell, relay)
    if (written.carries_data or written.carries_values) and not real_data:
        needed = "your weights or inputs" if written.carries_data else "texts or lists of yours"
        raise UsageError(
            f"the fault shows only with {needed}, so no script was written; if those may be "
            "passed on, run `compiletui export` with --real-data"
        )
    beside = out.with_suffix(".pt")
    if data is not None:
        with writing(beside, force=force) as file:
            file.write(data)
    with writing(out, force=force) as file:
        file.write(script)
    notes = [
        f"It holds {written.holds}. It passes without its compile call, and with it ends in:",
        f"  {written.failure}",
    ]
    if written.carries_data:
        where = f"in {beside}, which must stay beside it" if data else "inside it"
        notes.append(f"It carries your weights or data {where}: random ones hid the fault.")
    elif written.carries_values:
        notes.append("Its tensors are random, so it carries none of your weights.")
    else:
        notes.append("Its tensors are random, so it carries none of your weights or data.")
    notes.append(written.other_values)
    if written.packages:
        notes.append(f"Besides torch it needs {', '.join(written.packages)}.")
    return notes
