"""One row: whether the edit trains the same, and how much faster it is."""

from dataclasses import replace

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.views import gains
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.versions import wording

COLUMNS = (
    Column("check", Kind.TEXT, "check", "Whether both versions train the same."),
    Column("first_step", Kind.COUNT, "at step", "The first step that differs, counted from 1."),
    Column("first_difference", Kind.TEXT, "differs in", "The first thing that differs in it."),
    Column("speedup", Kind.RATIO, "speed-up", "The ratio of the two mean step times."),
    Column("speedup_low", Kind.RATIO, "low", "The lower end of the 95% interval."),
    Column("speedup_high", Kind.RATIO, "high", "The upper end of the 95% interval."),
    Column("before_wall_us", Kind.MICROS, "before", "Time per step before the edit."),
    Column("after_wall_us", Kind.MICROS, "after", "Time per step after it."),
    Column("before_peak_bytes", Kind.BYTES, "before peak", "Peak tensor memory in a step."),
    Column("after_peak_bytes", Kind.BYTES, "after peak", "The same after the edit."),
    *(
        Column(name, kind, name, meaning, brief=False)
        for name, kind, meaning in (
            ("verdict", Kind.TEXT, "noise: the interval holds 1, or the gap is under 2%."),
            ("regressed", Kind.FLAG, "Whether it is slower than --fail-slower allows."),
            ("reason", Kind.TEXT, "What differs, why it cannot be judged, or what a pass covers."),
            ("steps", Kind.COUNT, "How many steps were compared."),
            ("tensors", Kind.COUNT, "How many tensors were compared, over all those steps."),
            ("module", Kind.TEXT, "The module in which the first difference shows."),
            ("file", Kind.TEXT, "The file in which it shows."),
            ("line", Kind.COUNT, "The line at which it shows."),
            ("method", Kind.TEXT, "What was changed in both so that they could be compared."),
            ("advice", Kind.TEXT, "What to do next."),
            ("before", Kind.TEXT, "Where the first version comes from."),
            ("after", Kind.TEXT, "Where the second version comes from."),
            ("run", Kind.TEXT, "The run's id, for `compiletui report`."),
        )
    ),
)


def versions(result: VersionsResult, fail_slower: float | None = None) -> View:
    """`fail_slower` is the percentage by which the step may grow."""
    advice = wording.advice(result)
    regressed = None if fail_slower is None else result.is_slower_than(fail_slower)
    row: dict[str, object] = {
        "check": result.outcome and result.outcome.value,
        "reason": wording.reason(result),
        "steps": 0,
        "tensors": 0,
        "regressed": regressed,
        "advice": advice,
        "before": result.versions.before,
        "after": result.versions.after,
        "run": result.plan.id,
    }
    row |= _checked(result) | _timed(result)
    caption = wording.headline(result)
    if regressed:
        caption += f" It is slower by more than the {fail_slower:g}% allowed."
    view = View.of("versions", COLUMNS, [row], caption, warnings(result))
    next_step = [f"Next: {advice}"] if advice else []
    return replace(view, footer=(*wording.details(result), *next_step))


def warnings(result: VersionsResult) -> tuple[Notice, ...]:
    """Those of the check, of both versions and of their timing, each given once."""
    found = list(result.training.warnings if result.training else ())
    for cell in result.cells:
        found += cell.state.warnings
    if result.gain:
        found += wall_time.timing_warnings(CellProfile(result.after))
    if result.plan.script:
        found += result.plan.script.discarded.notices
    return tuple({notice.kind: notice for notice in found}.values())


def _checked(result: VersionsResult) -> dict[str, object]:
    training = result.training
    if training is None:
        return {}
    return {
        "first_step": training.first_step,
        "first_difference": training.first_difference and training.first_difference.value,
        "steps": training.steps,
        "tensors": training.tensors,
        "module": training.module,
        "file": training.file,
        "line": training.line,
        "method": training.method,
    }


def _timed(result: VersionsResult) -> dict[str, object]:
    found: dict[str, object] = {}
    found["before_wall_us"], found["after_wall_us"] = result.walls_us or (None, None)
    found["before_peak_bytes"], found["after_peak_bytes"] = result.peaks_bytes
    if result.gain:
        found |= gains.columns(result.gain)
    return found
