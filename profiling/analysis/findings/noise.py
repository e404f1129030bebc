"""The caveat that a cell's timing cannot be trusted. It has no time at stake."""

from collections.abc import Iterator

from compiletui.nouns import capitalized
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.findings.finding import Evidence, Finding

_QUIETER = "Run it again on a quieter machine."
_LOADER = "Most of the step is a wait for data, which varies. Mend that, and then measure again."
_THROTTLED = "A heavy step does that by itself. Go by wall time: the lower clock shows as idle."


def noisy(evidence: Evidence) -> Iterator[Finding]:
    profile = evidence.profile
    if profile.timing is None:
        return
    if warnings := wall_time.noise_warnings(profile):
        message = "; ".join(warning.message for warning in warnings)
        advice = _advice(evidence, {warning.code for warning in warnings})
        yield Finding("noisy", f"{capitalized(message)}.", None, advice)


def _advice(evidence: Evidence, codes: set[str]) -> str:
    if "gpu-shared" in codes:
        return _QUIETER
    if wall_time.mostly_waits_for_data(evidence.profile):
        return _LOADER
    return _THROTTLED if codes == {"throttled"} else _QUIETER
