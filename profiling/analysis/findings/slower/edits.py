"""Findings about what changed between two runs."""

from collections.abc import Iterator

from compiletui.nouns import capitalized
from compiletui.profiling.analysis.explain import mismatch
from compiletui.profiling.analysis.explain.break_changes import event_changes
from compiletui.profiling.analysis.explain.line_changes import line_changes
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.findings.slower.common import GPU_NOISE, MOST_OF_A_KIND
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.speedup import NOISE_FLOOR

_SLOWER_ON_CPU = 1.5
"""On a CPU a line's time repeats only roughly."""


def slower_line(evidence: Evidence) -> Iterator[Finding]:
    comparison = evidence.comparison
    if not (comparison.across_runs and comparison.by_source) or comparison.kernels_disturbed:
        return
    if mismatch.between_runs(comparison):
        return
    ratio = GPU_NOISE if comparison.after.trace.on_gpu else _SLOWER_ON_CPU
    changes = line_changes(comparison)[:MOST_OF_A_KIND]
    # Beside a large change, one that is ten times smaller is more likely noise than a cause.
    least_us = max(
        [NOISE_FLOOR * evidence.profile.totals.busy_us, *(each.rise_us / 10 for each in changes)]
    )
    for change in changes:
        if change.rise_us < least_us or change.after_us < ratio * change.expected_us:
            continue
        module = f" in {change.location.module}" if change.location.module else ""
        message = (
            f"This line{module} takes {duration(change.after_us)}, against "
            f"{duration(change.before_us)} in {comparison.names[0]}."
        )
        advice = "Compare its kernels on the two sides, in the delta view."
        if change.edited:
            message += " It was edited."
        elif not change.before_us:
            # A run saves only the files that it ran, so a new file looks like a library's.
            message += " It is new, or had no work of its own there."
        elif change.location.file:
            message += " It was not edited."
            advice = "Its inputs, or what it is fused with, have changed. See the delta view."
        stake_us = change.after_us - change.before_us
        yield Finding("slower-line", message, stake_us, advice, change.location)


def fixed_graph_break(evidence: Evidence) -> Iterator[Finding]:
    comparison = evidence.comparison
    if not comparison.across_runs:
        return
    for event in event_changes(comparison, EventKind.BREAK).gone:
        first = capitalized(comparison.names[0])
        message = f"{first}'s graph break here is gone: {event.reason.rstrip('.')}."
        location = comparison.in_second_run(event.location)
        yield Finding("graph-break-fixed", message, None, "Nothing to do.", location)
