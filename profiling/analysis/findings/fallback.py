"""The finding that work which Inductor could fuse runs as eager's own kernels."""

import re
from collections import Counter
from collections.abc import Iterator

from compiletui.profiling.analysis.attribution.model import Attribution, Unit, UnitKind
from compiletui.profiling.analysis.findings import scope
from compiletui.profiling.analysis.findings.finding import WORTH_SAYING, Evidence, Finding
from compiletui.profiling.analysis.findings.wording.breaks import runs_uncompiled
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.compilation import CompileEvent, EventKind
from compiletui.profiling.records.labels import Phase

_LIBRARY_FAMILIES = (
    Family.MATMUL,
    Family.CONVOLUTION,
    Family.ATTENTION,
    Family.COMMUNICATION,
    Family.TRANSFER,
)
# Operators that are tuned library kernels whatever those kernels are called.
_LIBRARY_OPERATOR = re.compile(
    r"(?<![a-z])(\w*mm|matmul|linear|conv\w*|rnn|lstm|gru|fft|linalg|c10d|cudnn)(?![a-z])"
    r"|attention|attn|gemm"
)


def eager_fallback(evidence: Evidence) -> Iterator[Finding]:
    profile, side = evidence.profile, evidence.attribution
    if profile.compilation is None or not profile.compilation.dynamo:
        return
    if side is None or evidence.ran_no_graph:
        return
    units = [unit for unit in side.units if side.kernels[unit] and _is_fusible(unit)]
    outside = [
        unit
        for unit in units
        if unit.kind is UnitKind.OPERATOR and unit.keys[0].phase is not Phase.OPTIMIZER
    ]
    outside = [unit for unit in outside if scope.is_in_scope(evidence, unit)]
    advice = "Move it into the compiled code."
    if any(event.kind is EventKind.BREAK or event.gave_up for event in profile.compilation.events):
        advice = "Fix the graph break or the recompile limit that keeps it out of the graphs."
    behind = Counter(scope.event_behind(profile, unit) for unit in outside)
    causes = [event for event, _ in behind.most_common() if event and event.uncompiled]
    if causes:
        advice = _mending(causes[0])
    yield from _report(evidence, side, outside, "runs outside any compiled graph", advice)
    inside = [unit for unit in units if unit.site and unit.site.library]
    advice = "Write it with operators that Inductor can fuse, unless it is a tuned kernel itself."
    yield from _report(
        evidence, side, inside, "is in operators that Inductor leaves to ATen", advice
    )


def _mending(event: CompileEvent) -> str:
    what = "recompiles" if event.hit_limit else "graph break"
    place = file_and_line(event.location)
    return f"Fix the {what} at {place}, because of which {runs_uncompiled(event.uncompiled)}."


def _report(
    evidence: Evidence, side: Attribution, units: list[Unit], what: str, advice: str
) -> Iterator[Finding]:
    rows = side.rows_of(units)
    rows = rows[~evidence.profile.families.isin(_LIBRARY_FAMILIES).to_numpy()[rows]]
    micros, share = evidence.weigh(rows)
    if share <= WORTH_SAYING:
        return
    message = f"{share:.0%} of the {side.trace.clock} {what}, {scope.largest_part(side, rows)}."
    yield Finding("eager-fallback", message, micros, advice, evidence.location_of(rows))


def _is_fusible(unit: Unit) -> bool:
    return not unit.library and not _LIBRARY_OPERATOR.search(unit.name)
