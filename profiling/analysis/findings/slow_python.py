"""The finding that plain Python, or collecting its garbage, takes much of a step."""

from collections.abc import Iterator

from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.step import python_lines
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.records.host.samples import HostActivity
from compiletui.profiling.records.labels import SourceLocation

_NOTABLE = 0.1
"""The least share of a step, beyond twice the standard error that sampling can give a share."""
_ADVICE = "Do that work on whole tensors or arrays, do it once, or move it to the loader's workers."
_GARBAGE_ADVICE = "Call gc.freeze() once the model and the data are built, or collect less often."


def slow_python(evidence: Evidence) -> Iterator[Finding]:
    samples, wall_us = evidence.profile.python_samples, evidence.wall_us
    if samples is None or wall_us is None or not samples.main.samples:
        return
    plain = python_lines.plain_python(evidence.profile)
    is_garbage = plain["activity"] == HostActivity.GARBAGE
    groups = [(rows, False) for _, rows in plain[~is_garbage].groupby(["file", "function"])]
    for rows, collects in [*groups, (plain[is_garbage], True)]:
        cost_us = min(float(rows["cost_us"].sum()), evidence.idle_us or 0.0)
        if cost_us < (_NOTABLE + samples.main.samples**-0.5) * wall_us:
            continue
        hottest = rows.nlargest(1, "cost_us").iloc[0]
        function = (
            "the script's own loop" if hottest["function"] == "<module>" else hottest["function"]
        )
        subject = "Garbage collection" if collects else f"Python in {function or 'a library'}"
        if hottest["library_function"] and not collects:
            subject += f", mostly inside {hottest['library_function']},"
        message = (
            f"{subject} takes {duration(cost_us)}: {cost_us / wall_us:.0%} of the step. "
            "It runs no operator, so no compiler shortens it."
        )
        place = SourceLocation("", str(hottest["file"]) or None, int(hottest["line"]) or None)
        yield Finding(
            "slow-python", message, cost_us, _GARBAGE_ADVICE if collects else _ADVICE, place
        )
