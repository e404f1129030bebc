"""Which part of a step that has become slower is to blame.

A busy machine slows every line alike, so that each keeps its share of the step. A part is blamed
only if its share rose by at least half of what it would have if that part alone had grown, and by
more than sampling explains. Say a line had 20% of a step that went from 100 to 150 ms. Alone it
would now have 70 of 150 ms, or 47%, so it is blamed from 33%.

A lack of cores does not slow torch's threads and the loader's workers alike. So where the job has
come to wait for a core, only the stepping thread's own Python can be blamed.

A rise with nothing to blame is a warning, and no finding.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from compiletui.nouns import capitalized
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.watch.finding import (
    WatchFinding,
    described,
    location_of,
    ranks_named,
)
from compiletui.profiling.analysis.watch.pace import StepBlock, calmer_half
from compiletui.profiling.analysis.watch.rise import StepRise
from compiletui.profiling.records.host.samples import HostActivity, SampledPlace
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.watch.stretches import SampledSite, Stretch

_SAMPLE_US = 100_000
_STANDARD_ERRORS = 3
_WHOLE_STEP = 0.9
"""A line with this share of the step leaves no other to be compared with."""
_MOST_LISTED = 5
_LISTED_SHARE = 0.02
_IN_TORCH = (HostActivity.TORCH, HostActivity.SYNC)
_ADVICE = {
    HostActivity.LOADER: (
        "Look at what changed in the data from that step on, such as larger samples, a slower "
        "disk or a cache that grows. More workers hide a slower loader."
    ),
    HostActivity.GARBAGE: (
        "Python's garbage collector has more objects to walk. Keep fewer, or call gc.freeze() "
        "after the start-up."
    ),
    HostActivity.PYTHON: (
        "Look for what this line does from that step on, or for something that it goes through "
        "and that keeps growing. If it only waits for the GPU, a profile shows the kernels."
    ),
}
_OTHER_ADVICE = (
    "The time is in torch's own work, or in waiting for the GPU or for another rank. A profile "
    "shows which, and comparing it with an earlier one shows the kernels that grew."
)


@dataclass(frozen=True)
class GrownLine:
    """A line's time in each step, before the rise and after it."""

    place: SampledPlace
    activity: HostActivity
    before_us: float
    after_us: float


@dataclass(frozen=True)
class BlamedPart:
    """What explains one rank's rise."""

    rise: StepRise
    words: str
    activity: HostActivity
    lines: Sequence[GrownLine]
    """The one that grew most comes first. A loader's workers may have given none."""

    @property
    def place(self) -> SampledPlace | None:
        return self.lines[0].place if self.lines else None


def slowdowns(rises: Sequence[StepRise]) -> tuple[list[WatchFinding], list[Notice]]:
    """Ranks that wait for a slow one do so inside torch, so a cause outside torch comes first.

    A rank that lacks a core is such a cause too.
    """
    parts = [part for part in map(_blamed, rises) if part]
    starved = [rise for rise in rises if _lacks_a_core(rise)]
    causes = [part for part in parts if part.activity not in _IN_TORCH]
    if not (causes or starved):
        causes = parts
    by_place: dict[SampledPlace | None, list[BlamedPart]] = defaultdict(list)
    for part in causes:
        by_place[part.place].append(part)
    if rises and not causes:
        return [], [_unexplained((starved or rises)[0])]
    return [_finding(same) for same in by_place.values()], []


def _blamed(rise: StepRise) -> BlamedPart | None:
    part = _grown_part(rise)
    if part is None or not _lacks_a_core(rise):
        return part
    is_own_python = part.activity in (HostActivity.PYTHON, HostActivity.GARBAGE)
    first = part.lines[0] if is_own_python else None
    if first and _stands_out(rise, first.before_us, first.after_us):
        return replace(part, words=f"The job also waits longer for a core. {part.words}")
    return None


def _grown_part(rise: StepRise) -> BlamedPart | None:
    lines = _grown_lines(rise, of_workers=False)
    waits_us = _both_sides(rise, lambda each: each.wait_us)
    if _stands_out(rise, *waits_us, is_sampled=False):
        loading = [line for line in lines if line.activity is HostActivity.LOADER]
        loading = _grown_lines(rise, of_workers=True) or loading
        words = f"The wait for data went from {_part_change(rise, *waits_us)}"
        if loading:
            words += f", and in the loader {described(loading[0].place)} grew most"
        return BlamedPart(rise, words, HostActivity.LOADER, loading)
    if not lines:
        return None
    first = lines[0]
    is_whole_step = first.after_us >= _WHOLE_STEP * _mean_us(rise.after)
    if is_whole_step or _stands_out(rise, first.before_us, first.after_us):
        change = _part_change(rise, first.before_us, first.after_us)
        words = f"{described(first.place)} went from {change}"
        return BlamedPart(rise, words, first.activity, lines)
    function = first.place.file, first.place.function
    beside = [line for line in lines if (line.place.file, line.place.function) == function]
    times_us = sum(line.before_us for line in beside), sum(line.after_us for line in beside)
    if _stands_out(rise, *times_us):
        words = f"Several lines together went from {_part_change(rise, *times_us)}"
        words += f", and {described(first.place)} grew most"
        return BlamedPart(rise, words, first.activity, lines)
    return None


def _lacks_a_core(rise: StepRise) -> bool:
    """Whether waiting for a core makes up a third of the growth."""
    before_us, after_us = _both_sides(rise, lambda each: each.queued_us)
    return 3 * (after_us - before_us) > max(_mean_us(rise.after) - _mean_us(rise.before), 0.0)


def _stands_out(rise: StepRise, before_us: float, after_us: float, is_sampled: bool = True) -> bool:
    old_us, new_us = _mean_us(rise.before), _mean_us(rise.after)
    old_share, new_share = before_us / old_us, after_us / new_us
    least = (1 - old_share) * (1 - rise.before_us / max(new_us, rise.now_us)) / 2
    if is_sampled:
        sides = map(calmer_half, (rise.before, rise.after))
        counts = [sum(each.total_us for each in side) / _SAMPLE_US for side in sides]
        share = min((old_share * counts[0] + new_share * counts[1]) / sum(counts), 1.0)
        error = math.sqrt(share * (1 - share) * (1 / counts[0] + 1 / counts[1]))
        least = max(least, _STANDARD_ERRORS * error)
    return new_share - old_share > max(least, 1e-3)


def _both_sides(rise: StepRise, figure: Callable[[Stretch], float]) -> tuple[float, float]:
    return _per_step(rise.before, figure), _per_step(rise.after, figure)


def _per_step(blocks: Sequence[StepBlock], figure: Callable[[Stretch], float]) -> float:
    stretches = calmer_half(blocks)
    return sum(map(figure, stretches)) / sum(each.steps for each in stretches)


def _mean_us(blocks: Sequence[StepBlock]) -> float:
    return _per_step(blocks, lambda each: each.total_us)


def _grown_lines(rise: StepRise, of_workers: bool) -> list[GrownLine]:
    """Every line, by how much it grew. It is empty if none did."""
    before = _sites_us(rise, rise.before, of_workers)
    after = _sites_us(rise, rise.after, of_workers)
    by_place: dict[SampledPlace, list[SampledSite]] = defaultdict(list)
    for site in before | after:
        place = site.own or site.library
        if place:
            by_place[place].append(site)
    lines = []
    for place, sites in by_place.items():
        most_grown = max(sites, key=lambda site: after.get(site, 0) - before.get(site, 0))
        old_us, new_us = (sum(side.get(site, 0.0) for site in sites) for side in (before, after))
        lines.append(GrownLine(place, most_grown.activity, old_us, new_us))
    lines.sort(key=lambda line: line.before_us - line.after_us)
    return lines if lines and lines[0].after_us > lines[0].before_us else []


def _sites_us(
    rise: StepRise, blocks: Sequence[StepBlock], of_workers: bool
) -> dict[SampledSite, float]:
    stretches = calmer_half(blocks)
    steps = sum(each.steps for each in stretches)
    totals_us = rise.pace.rank.history.sampled_us(stretches, of_workers)
    return {site: us / steps for site, us in totals_us.items()}


def _finding(same: Sequence[BlamedPart]) -> WatchFinding:
    part = min(same, key=lambda each: each.rise.step)
    rise, status = part.rise, part.rise.pace.rank.status
    words = part.words
    if status.ranks > 1:
        ranks = ranks_named(each.rise.pace.rank.status.rank for each in same)
        words += f", on {ranks}"
    return WatchFinding(
        "slowdown",
        f"{_how_much(rise)}. {words}.",
        rise.now_us - rise.before_us,
        _ADVICE.get(part.activity, _OTHER_ADVICE),
        location_of(part.place),
        step=rise.step,
        rank=status.rank,
        summary=f"the step has grown by {rise.growth} {rise.since}",
        details=tuple(_listed(rise, part.lines)),
    )


def _listed(rise: StepRise, lines: Sequence[GrownLine]) -> Iterator[str]:
    least_us = _LISTED_SHARE * (rise.now_us - rise.before_us)
    grown = [line for line in lines[:_MOST_LISTED] if line.after_us - line.before_us > least_us]
    if grown:
        yield "The lines that grew, in each step, from samples:"
    for line in grown:
        times = _part_change(rise, line.before_us, line.after_us)
        yield f"  {times}  {described(line.place)}: {line.place.text}".rstrip(": ")


def _unexplained(rise: StepRise) -> Notice:
    cause = "no line grew more than the others, so the machine may be busier or the batches larger"
    if _lacks_a_core(rise):
        status = rise.pace.rank.status
        who = f"rank {status.rank}" if status.ranks > 1 else "the job"
        cause = f"{who} now waits for a core, so the machine is busier"
    return Notice("slower-everywhere", f"{_how_much(rise)}: {cause}.", case="any")


def _how_much(rise: StepRise) -> str:
    verb = "climbed" if rise.is_gradual else "gone"
    change = _change(rise.before_us, rise.now_us)
    return capitalized(f"{rise.since} the step has {verb} from {change}")


def _part_change(rise: StepRise, before_us: float, after_us: float) -> str:
    """A part is measured over many blocks. Scaled to the latest, it agrees with the step shown."""
    times_us = [block.step_us for block in rise.after]
    mean_us = statistics.fmean(times_us, [block.whole.steps for block in rise.after])
    return _change(before_us, after_us * rise.now_us / mean_us)


def _change(before_us: float, after_us: float) -> str:
    return f"{duration(before_us) if before_us else 0} to {duration(after_us)}"
