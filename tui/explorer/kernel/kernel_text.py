"""A kernel's details, in brief under a table and in full on its own page."""

from compiletui.nouns import counted
from compiletui.profiling.views import units
from compiletui.profiling.views.traces.detail import KernelDetail
from compiletui.tui.tables.small import first_row, small_table
from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.facts import Fact, flowed, heading
from compiletui.tui.toolkit.drawing.spans import Line, clip, line, spread, wrap
from compiletui.tui.toolkit.drawing.style import Style


def brief(detail: KernelDetail, extra: list[Fact], sources: list[Line], width: int) -> list[Line]:
    """Describes a kernel for the details pane. A small terminal shows only its first six lines."""
    launch = first_row(detail.launches)
    caller = {name: text for name, (_, text) in first_row(detail.operators).items()}
    operator = caller.get("name", "")
    facts: list[Fact] = [
        ("median", units.duration(detail.median_us)),
        ("all calls", _calls_in_brief(detail)),
        *extra,
        *(fact for name, fact in launch.items() if name not in ("calls", "mean_us")),
        ("by", "" if operator == detail.name else operator),
        ("shapes", caller.get("shapes", "")),
    ]
    body = [*sources, *flowed(facts, width)]
    name = wrap([(detail.name, Style.STRONG)], width)
    if len(name) == 1:
        return name + body
    short_name = clip([(detail.short_name, Style.STRONG)], width)
    return [short_name, *body, *wrap([(detail.name, Style.FAINT)], width)]


def _calls_in_brief(detail: KernelDetail) -> Line:
    """Their number and, if their times vary, a sparkline from the shortest to the longest."""
    if detail.max_us <= detail.min_us:
        return line(f"{detail.calls:,}")
    (sparkline,) = charts.columns(detail.histogram, 1)
    shortest, longest = units.duration(detail.min_us), units.duration(detail.max_us)
    return line(f"{detail.calls:,}: {shortest} ", *sparkline, f" {longest}")


def in_full(detail: KernelDetail, middle: list[Line], width: int) -> list[Line]:
    """`middle` is what a run knows of the kernel beyond its trace."""
    times = [
        ("per step", units.duration(detail.step_us)),
        ("calls in the trace", f"{detail.calls:,}"),
        ("min", units.duration(detail.min_us)),
        ("median", units.duration(detail.median_us)),
        ("p95", units.duration(detail.p95_us)),
        ("max", units.duration(detail.max_us)),
    ]
    launches = small_table(detail.launches, width) if len(detail.launches.columns) > 2 else []
    return [
        *wrap([(detail.short_name, Style.STRONG)], width),
        *flowed(times, width),
        *_histogram(detail, width),
        *middle,
        *([[], heading("Launched as"), *launches] if launches else []),
        [],
        heading("Launched by"),
        *small_table(detail.operators, width),
        [],
        heading("Whole name"),
        *wrap(line(detail.name), width),
    ]


def _histogram(detail: KernelDetail, width: int) -> list[Line]:
    if detail.max_us <= detail.min_us:
        return []
    each = max(1, min(4, width // len(detail.histogram)))
    heights = [count for count in detail.histogram for _ in range(each)]
    low, high = ([(units.duration(end), Style.FAINT)] for end in (detail.min_us, detail.max_us))
    top, *rest = charts.columns(heights, 3)
    tallest = (f" {counted(max(detail.histogram), 'call')}", Style.FAINT)
    return [
        [],
        heading("Calls by duration"),
        [*top, tallest],
        *rest,
        spread(low, high, len(heights)),
    ]
