"""Recompiles after the first steps, with what changed.

Those that an evaluation needs are left out, as are those that no advice would avoid. One that
hits the recompile limit counts at any step, since the job then runs eager code for good.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from compiletui.profiling.analysis.findings.compiler import NEEDED_VERSIONS
from compiletui.profiling.analysis.findings.wording import recompiles as wording
from compiletui.profiling.analysis.watch.finding import WatchFinding, ranks_named
from compiletui.profiling.analysis.watch.pace import RankPace, evaluates
from compiletui.profiling.records.watch.events import TimedRecompile
from compiletui.profiling.records.watch.stretches import joined

_FIRST_LATE_STEP = 20
_NEIGHBOURS = 10
_Ranked = tuple[int, TimedRecompile]


def late_recompiles(paces: Sequence[RankPace]) -> Iterator[WatchFinding]:
    """One finding for each thing that changed at each line, for all ranks together."""
    by_cause: dict[object, list[_Ranked]] = defaultdict(list)
    for pace in paces:
        for timed in pace.rank.events.recompiles:
            event = timed.event
            if event.hit_limit or _is_late(timed, pace):
                key = event.file, event.line, event.cause, event.changed
                by_cause[key].append((pace.rank.status.rank, timed))
    for same in by_cause.values():
        yield _finding(same, has_ranks=paces[0].rank.status.ranks > 1)


def _is_late(timed: TimedRecompile, pace: RankPace) -> bool:
    if timed.step < _FIRST_LATE_STEP or timed.event.cause in NEEDED_VERSIONS:
        return False
    stretches = pace.rank.history.stretches
    for index, stretch in enumerate(stretches):
        if stretch.first_step <= timed.step <= stretch.last_step:
            around = functools.reduce(joined, stretches[max(index - _NEIGHBOURS, 0) : index + 1])
            return not any(s.step == timed.step and evaluates(s, around) for s in stretch.longest)
    # Its step has not ended, so it may yet turn out to be an evaluation, like one after the last.
    return False


def _finding(same: Sequence[_Ranked], has_ranks: bool) -> WatchFinding:
    rank, first = min(same, key=lambda each: each[1].step)
    own = [timed for number, timed in same if number == rank]
    event = next((timed.event for timed in own if timed.event.hit_limit), first.event)
    steps = sorted({timed.step for timed in own})
    summary = f"it compiled again in step {first.step:,}"
    message = f"It compiled again in step {first.step:,}"
    if steps[1:]:
        message += f", and last in step {steps[-1]:,}"
    if has_ranks:
        message += f", on {ranks_named({number for number, _ in same})}"
    seconds = sum(timed.event.seconds or 0 for timed in own)
    sentences = [f"{message}, for {seconds:.1f} s." if seconds else f"{message}."]
    if event.hit_limit:
        sentences.append(f"{wording.limit(event)}.")
    sentences.append(f"The cause: {wording.cause(event).rstrip('.')}.")
    return WatchFinding(
        "recompile",
        " ".join(sentences),
        None,
        wording.advice(event),
        event.location,
        step=first.step,
        rank=rank,
        summary=summary,
    )
