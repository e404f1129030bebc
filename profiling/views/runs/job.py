"""What a recording opens on: its job's step, whether compiling helps, the parts and the plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from compiletui.nouns import capitalized
from compiletui.profiling.analysis.step.parts import StepPart
from compiletui.profiling.backends import AS_WRITTEN, EAGER
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.speedup import Verdict
from compiletui.profiling.views import formats, gains, units
from compiletui.profiling.views.cells.breakdown import SHARED_CPU, SHARED_GPU, part_in_a_sentence
from compiletui.profiling.views.column_units import ColumnUnit
from compiletui.profiling.views.table import Kind, View

SummaryRow = Mapping[str, Any]

_SMALL_SHARE = 0.01
_DOUBTS = {"gpu-shared": SHARED_GPU, "cpu-shared": SHARED_CPU}
"""With these warnings, the largest part is not named as the cause."""
_PART_NAMES = {
    StepPart.DATA.value: "waiting for data",
    StepPart.PYTHON.value: "Python",
    StepPart.LAUNCH.value: "launching",
    StepPart.SYNC.value: "idle after syncs",
    StepPart.TRANSFER.value: "transfers",
    StepPart.FURTHER_CALLS.value: "further model calls",
    StepPart.CORE_WAIT.value: "waiting for a core",
}


@dataclass(frozen=True)
class CompilingResult:
    """What became of one way of compiling the job."""

    cell: Cell
    sentence: str
    tone: str = ""
    """`good`, `warn`, `bad` or nothing."""


@dataclass(frozen=True)
class JobOverview:
    """The TUI, `record` and the report all show this.

    `parts` and `plan` may have no rows. Their caption then says why.
    """

    headline: str
    compiling: list[CompilingResult]
    """The one that matters most comes first."""
    parts: View
    plan: View
    next_step: str = ""
    """What to do about wrong results."""


def headline(row: SummaryRow, breakdown: View, on_gpu: bool) -> str:
    """`row` is the summary of the job as its author runs it."""
    if row["status"] == Status.WRONG:
        return f"{row['workload']} gives wrong results, so its step time is not shown."
    if row["status"] != Status.OK or row["wall_us"] is None:
        return f"{row['workload']} has no step time."
    step = f"{row['workload']}: {units.duration(row['wall_us'])} a step"
    codes = {warning.code for warning in breakdown.warnings}
    doubts = [sentence for code, sentence in _DOUBTS.items() if code in codes]
    if not (breakdown.frame.empty or doubts):
        largest = formats.records(breakdown)[0]
        cause = part_in_a_sentence(largest["part"], on_gpu)
        step += f", and {largest['share']:.0%} goes to {cause}"
    rates = []
    if row["samples_per_s"]:
        rates.append(f"{units.show(row['samples_per_s'], Kind.NUMBER)} samples/s")
    if row["mfu"]:
        mfu = units.show(row["mfu"], Kind.SHARE) if row["mfu"] >= 0.001 else "under 0.1%"
        rates.append(f"MFU {mfu}")
    sentences = [step, ", ".join(rates), *doubts]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def parts_in_words(breakdown: View) -> View:
    """The parts under their plain names. Those under 1% of the step share the last row."""
    rows = formats.records(breakdown)
    for row in rows:
        row["part"] = _PART_NAMES.get(row["part"], row["part"])
    small = [row for row in rows if row["share"] < _SMALL_SHARE]
    if len(small) > 1:
        sums = {name: sum(row[name] for row in small) for name in ("step_us", "share")}
        rows[-len(small) :] = [{"part": f"{len(small)} smaller parts", **sums}]
    return View.of(breakdown.name, breakdown.columns, rows, breakdown.caption)


def in_the_steps_unit(view: View, row: SummaryRow) -> View:
    """Parts, floors and expected steps are all read against the headline's time."""
    step_us = row["wall_us"] or 0
    unit = ColumnUnit("us", 1, decimals=1)
    if step_us >= 1e3:
        unit = ColumnUnit("ms", 1e3, decimals=1 if step_us >= 1e4 else 2)
    columns = tuple(
        replace(column, write=unit.show) if column.kind is Kind.MICROS else column
        for column in view.columns
    )
    return replace(view, columns=columns)


def instruction(row: Mapping[str, Any]) -> str:
    """A row of the plan as a sentence, with its line."""
    place = f" ({row['where']})" if row["where"] else ""
    return f"{capitalized(row['action'])}{place}."


def expectation(row: Mapping[str, Any]) -> str:
    """What a row of the plan promises, with the rows above it applied."""
    step, gain = units.duration(row["expected_wall_us"]), row["expected_speedup"]
    sentence = f"Expect {step} a step, {gain:.2f}x faster in all."
    if row["changes_arithmetic"]:
        sentence += " This changes the arithmetic, and so the results."
    return sentence


def compiling_results(
    rows: Mapping[Cell, SummaryRow], uncompiled: Mapping[Cell, tuple[str, str]]
) -> list[CompilingResult]:
    """Every wrong backend, the script's own compiling, the fastest other, and one that failed.

    `uncompiled` has what happened and what to do, for each cell that ran just as eager does.
    """
    cells = [cell for cell in rows if cell.plan.backend != EAGER]
    wrong = [cell for cell in cells if cell.state.status is Status.WRONG]
    timed = [cell for cell in cells if cell.state.status is Status.OK and rows[cell]["speedup"]]
    own = [cell for cell in timed if cell.plan.backend == AS_WRITTEN]
    others = [cell for cell in timed if cell not in own]
    others.sort(key=lambda cell: (cell in uncompiled, -rows[cell]["speedup"]))
    failed = [cell for cell in cells if cell not in wrong + timed]

    results = [_wrong_result(cell) for cell in wrong]
    for cell in own + others[:1]:
        if cell in uncompiled:
            results.append(_uncompiled_result(cell, *uncompiled[cell]))
        else:
            results.append(_timed_result(cell, rows[cell]))
    if failed:
        results.append(_missing_result(failed[0]))
    return results


def _subject(cell: Cell) -> str:
    if cell.plan.backend == AS_WRITTEN:
        return "Compiled as written, it"
    return f"Compiled with {cell.plan.backend}, it"


def _wrong_result(cell: Cell) -> CompilingResult:
    cause = cell.state.cause.rstrip(".")
    return CompilingResult(cell, f"{_subject(cell)} gives WRONG results: {cause}.", "bad")


def _missing_result(cell: Cell) -> CompilingResult:
    cause = cell.state.cause.rstrip(".")
    return CompilingResult(cell, f"{_subject(cell)} has no result: {cause}.", "warn")


def _uncompiled_result(cell: Cell, what: str, advice: str) -> CompilingResult:
    """Its time says nothing about whether compiling would help."""
    how = "As written" if cell.plan.backend == AS_WRITTEN else f"With {cell.plan.backend}"
    return CompilingResult(cell, f"{how}, nothing was compiled: {what}. {advice}", "warn")


def _timed_result(cell: Cell, row: SummaryRow) -> CompilingResult:
    gain = gains.of_row(row)
    assert gain is not None
    if gain.may_hide_a_difference:
        effect = f"is not clearly faster or slower ({gain.low:.2f}x to {gain.high:.2f}x)"
    elif gain.verdict is Verdict.NOISE:
        effect = f"is no faster than eager ({gain.value:.2f}x)"
    else:
        effect = f"is {gains.in_words(gain)} than eager"
    if row["check"] != Outcome.PASSED:
        sentence = f"{_subject(cell)} {effect}. Results were not verified."
        return CompilingResult(cell, sentence, "warn")
    tone = "good" if gain.verdict is Verdict.FASTER else ""
    return CompilingResult(cell, f"{_subject(cell)} {effect}. Results are right.", tone)
