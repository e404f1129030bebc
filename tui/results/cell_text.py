"""How a cell's state and result are worded, wherever they appear."""

import math
import time
from collections.abc import Mapping
from typing import Any

from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.views import gains, units
from compiletui.profiling.views.runs import compile_progress
from compiletui.profiling.views.runs.summary import COLUMNS
from compiletui.tui.toolkit.drawing.facts import Fact, flowed
from compiletui.tui.toolkit.drawing.spans import Line, line, paragraphs, wrap
from compiletui.tui.toolkit.drawing.style import Style

_KINDS = {column.name: column.kind for column in COLUMNS}
_VERDICTS = {"faster": Style.GOOD, "slower": Style.BAD, "noise": Style.FAINT}
_CHECKS = {"passed": Style.PLAIN, "failed": Style.BAD, "skipped": Style.WARN}
_STATUSES = {
    Status.WRONG: ("WRONG results", Style.BAD),
    Status.FAILED: ("failed", Style.BAD),
    Status.TIMEOUT: ("timed out", Style.BAD),
    Status.UNAVAILABLE: ("unavailable", Style.WARN),
}
_NEXT = {
    Status.WRONG: "Its time means nothing while its results differ. On its page, B bisects it.",
    Status.TIMEOUT: "Raise the timeout in the picker's options, and run it again.",
    Status.CANCELLED: "Press R in the run's grid to finish what is left.",
}


def figure(figures: Mapping[str, Any], name: str) -> str:
    return units.show(figures.get(name), _KINDS[name])


def gain(measured: Speedup | None, interval: bool = False) -> Line:
    """Words a speed-up, such as "1.48x slower". A cell without a valid one gets an empty line."""
    if measured is None:
        return []
    said = [(gains.in_words(measured), _VERDICTS[measured.verdict])]
    if interval:
        low, high = gains.bounds(measured)
        said.append((f" [{low:.2f}, {high:.2f}]", Style.FAINT))
    return said


def speedup(figures: Mapping[str, Any], interval: bool = True) -> Line:
    """As `gain`, for a row of a view."""
    return gain(gains.of_row(figures), interval)


def agree(one: float, other: float) -> bool:
    """Says whether two measurements are too close for a reader to notice the difference."""
    return abs(one / other - 1) < 0.01


def status(state: CellState) -> Line:
    if state.status is not Status.RUNNING:
        return [_STATUSES.get(state.status, (state.status.value, Style.FAINT))]
    since = state.phase_started or state.started
    elapsed = f" {max(0, time.time() - since):.0f} s" if since else ""
    return [(f"{state.phase or 'starting'}{elapsed}", Style.ACCENT)]


def compiling(cell: Cell, width: int) -> list[Line]:
    """Says what a running cell is compiling, and warns of a function that keeps recompiling."""
    progress = cell.compile_progress()
    if progress is None:
        return []
    lines: list[Line] = []
    work = compile_progress.current_work(progress, time.time())
    if work:
        lines += wrap(line(capitalized(work)), width, 2)
    if progress.recompiling:
        warning = compile_progress.recompile_warning(progress.recompiling)
        lines += wrap([(f"! {warning}", Style.WARN)], width, 2)
    return lines


def has_result(cell: Cell, figures: Mapping[str, Any]) -> bool:
    """Says whether the cell is `ok`, or has its speed-up and is only being profiled."""
    return cell.state.status is Status.OK or figures.get("speedup") is not None


def verdict(cell: Cell, figures: Mapping[str, Any], against: str) -> Line:
    if not has_result(cell, figures):
        return status(cell.state)
    return [("baseline", Style.FAINT)] if cell.plan.backend == against else speedup(figures, False)


def trial(
    finding: Mapping[str, Any],
    cell: Cell,
    tried: Cell | None,
    figures: Mapping[str, Mapping[str, Any]],
) -> Line:
    """Says what a finding's advice gained when it was tried, or offers to try it."""
    backend = finding["try_backend"] if finding["try_backend"] != cell.plan.backend else None
    what = " ".join(filter(None, (backend, units.assignments(finding["try_params"] or {}))))
    if tried is None:
        return line(("t", Style.KEY), (f" tries {what}", Style.ACCENT))
    start = (f"{'Tried' if tried.state.status.finished else 'Trying'} {what}: ", Style.ACCENT)
    if tried.state.status is not Status.OK:
        return line(start, *status(tried.state), f" {tried.state.error or ''}")
    old, new = figures[cell.plan.id], figures[tried.plan.id]
    # With other parameters it has another eager beside it, so only the times can be compared.
    sides = CellProfile(tried), CellProfile(cell)
    ratio = wall_time.speedup_of(*sides) if tried.key.same_work(cell.key) else None
    said = [*gain(ratio), (", ", Style.PLAIN)] if ratio else []
    shown = {"wall": "wall_us", "busy": "busy_us"}
    if ratio and not agree(old["wall_us"] / new["wall_us"], ratio.value):
        del shown["wall"]  # The host's speed changed, which the speed-up allows for.
    changes = [
        f"{label} {figure(old, name)} → {figure(new, name)}"
        for label, name in shown.items()
        if figure(old, name) and figure(new, name)
    ]
    return line(start, *said, ", ".join(changes))


def failure(cell: Cell, width: int) -> list[Line]:
    """Says why a cell is not ok, and what to do about it."""
    state = cell.state
    if state.status is Status.OK or not state.status.finished:
        return []
    cause = state.error or (cell.check.reason if cell.check else None) or "no cause was recorded"
    lines = wrap(line(*status(state), ": ", cause), width, 2)
    return lines + paragraphs(_NEXT.get(state.status, ""), width, Style.FAINT)


def check_outcome(figures: Mapping[str, Any]) -> Line:
    """Words the check. Only one that passed or failed has an error worth quoting."""
    outcome, share = figures["check"], figures["checked_share"]
    if outcome is None:
        return []
    said = [(outcome, _CHECKS[outcome])]
    if outcome == "passed" and share is not None and share < 1:
        said += line(f" on {math.floor(share * 100)}% of tensors")
    if outcome != "skipped" and figures["max_error"] is not None:
        said += line(f", error {figure(figures, 'max_error')}")
    return said


def headline_facts(cell: Cell, figures: Mapping[str, Any]) -> list[Fact]:
    def shown(name: str) -> str:
        return figure(figures, name)

    def against_eager(name: str) -> Line:
        theirs = shown(f"eager_{name}") if cell.plan.backend != "eager" else ""
        if not shown(name):
            return []
        return line(shown(name), (f" (eager {theirs})" if theirs else "", Style.FAINT))

    return [
        ("wall", against_eager("wall_us")),
        ("CPU time" if cell.plan.device == "cpu" else "GPU busy", shown("busy_us")),
        ("operators" if cell.plan.device == "cpu" else "kernels", shown("kernels")),
        ("latency", shown("latency_us")),
        ("compile", shown("compile_s")),
        (
            "pays off after",
            shown("break_even_steps") and counted(figures["break_even_steps"], "step"),
        ),
        ("peak memory", against_eager("peak_bytes")),
        ("check", check_outcome(figures)),
        ("graph nodes", shown("graph_nodes")),
        ("graph breaks", shown("graph_breaks")),
        ("recompiles", shown("recompiles")),
    ]


def description(cell: Cell, figures: Mapping[str, Any], against: str, width: int) -> list[Line]:
    """Describes a cell with all its figures and warnings."""
    state = cell.state
    first = failure(cell, width)
    if not state.status.finished:
        total = f"   {time.time() - state.started:.0f} s in all" if state.started else ""
        first = [line(*status(state), (total, Style.FAINT)), *compiling(cell, width)]
    said = speedup(figures) if cell.plan.backend != against else []
    head = [line(*said, (f" against {against}, 95% interval", Style.FAINT))] if said else []
    warned = [
        row for n in state.warnings for row in wrap([(f"! {n.message}", Style.WARN)], width, 2)
    ]
    return [*first, *head, *flowed(headline_facts(cell, figures), width), *warned]
