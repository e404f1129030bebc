"""Why the times of two runs cannot be set against each other, whatever they are."""

import contextlib
import math

from compiletui.errors import InputError
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.measurements import nan_results
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.speedup import NOISE_FLOOR

_SURE = 4
"""Batches that vary differ only if their means are this many standard errors apart."""


def between_runs(comparison: Comparison) -> Notice | None:
    if not comparison.across_runs:
        return None
    with contextlib.suppress(InputError):  # Whatever needs the damaged file reports it.
        return _divergence(comparison) or _other_work(comparison)
    return None


def has_diverged(profile: Profile) -> bool:
    return profile.check is not None and bool(nan_results(profile.check.rows))


def _divergence(comparison: Comparison) -> Notice | None:
    sides = zip(comparison.names, comparison.profiles, strict=True)
    names = [name for name, profile in sides if has_diverged(profile)]
    if not names:
        return None
    where = names[0] if len(names) == 1 else "both runs"
    return Notice("diverged", f"the model diverged in {where}, where even eager's results are NaN")


def _other_work(comparison: Comparison) -> Notice | None:
    before, after = (side.timing.batch if side.timing else None for side in comparison.profiles)
    # Two versions' inputs are compared by their check, which knows how a batch was split.
    if before is None or after is None or comparison.of_versions:
        return None
    noise = _SURE * math.hypot(before.error, after.error) + NOISE_FLOOR * before.elements
    if abs(after.elements - before.elements) <= noise:
        return None
    message = (
        f"the runs did different work: a step fed its model {before.elements:,.0f} elements in "
        f"the first and {after.elements:,.0f} in the second"
    )
    if before.shapes != after.shapes:
        message += f", as the inputs went from {before.shapes} to {after.shapes}"
    return Notice("different-work", message)
