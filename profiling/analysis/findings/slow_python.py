"""The finding that plain Python, or collecting its garbage, takes much of a step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.step import python_lines
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.records.host.samples import HostActivity
from compiletui.profiling.records.labels import SourceLocation

_NOTABLE = 0.1
"""The least share of a step, beyond twice the standard error that sampling can give a share."""
_ADVICE = "Do that work on whole tensors or arrays, do it once, or move it to the loader's workers."
_GARBAGE_ADVICE = "Call gc.freeze() once the model and the data are built, or collect less often."


@dataclass(frozen=True)
class SlowFunction:
    """A function that runs no operator, or garbage collection, with its hottest line."""

    function: str
    subject: str
    """What a sentence about it begins with."""
    cost_us: float
    location: SourceLocation
    is_garbage: bool
    is_in_library: bool
    """Whether that line's time goes to a library's code, which the user cannot rewrite."""


def slow_python(evidence: Evidence) -> Iterator[Finding]:
    wall_us = evidence.wall_us or 0.0
    for slow in slow_functions(evidence.profile, "cost_us", evidence.idle_us or 0.0):
        message = (
            f"{slow.subject} takes {duration(slow.cost_us)}: {slow.cost_us / wall_us:.0%} of the "
            "step. It runs no operator, so no compiler shortens it."
        )
        advice = _GARBAGE_ADVICE if slow.is_garbage else _ADVICE
        yield Finding("slow-python", message, slow.cost_us, advice, slow.location)


def is_notable(profile: Profile, sampled_us: float) -> bool:
    samples, wall_us = profile.python_samples, wall_time.wall_us(profile)
    if samples is None or wall_us is None or not samples.main.samples:
        return False
    return bool(sampled_us >= (_NOTABLE + samples.main.samples**-0.5) * wall_us)


def slow_functions(
    profile: Profile, column: str, most_us: float = math.inf
) -> Iterator[SlowFunction]:
    """The functions whose time, by that column of `plain_python`, is a notable part of a step."""
    if profile.python_samples is None:
        return
    plain = python_lines.plain_python(profile)
    is_garbage = plain["activity"] == HostActivity.GARBAGE
    groups = [(rows, False) for _, rows in plain[~is_garbage].groupby(["file", "function"])]
    for rows, collects in [*groups, (plain[is_garbage], True)]:
        cost_us = min(float(rows[column].sum()), most_us)
        if not is_notable(profile, cost_us):
            continue
        hottest = rows.nlargest(1, column).iloc[0]
        function = hottest["function"] or "a library"
        if function == "<module>":
            function = "the script's own loop"
        subject = "Garbage collection" if collects else f"Python in {function}"
        is_in_library = bool(hottest["library_function"]) and not collects
        if is_in_library:
            subject += f", mostly inside {hottest['library_function']},"
        place = SourceLocation("", str(hottest["file"]) or None, int(hottest["line"]) or None)
        yield SlowFunction(function, subject, cost_us, place, collects, is_in_library)
