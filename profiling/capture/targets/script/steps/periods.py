"""What recurs in a loop, and what came too rarely to be measured.

Say steps take 10 ms, every fifth takes 30 ms, and one took 2 s to save a checkpoint. The period is
5, so any five steps in a row have the same mean, 14 ms. The checkpoint is rare: nobody can say how
often it comes, so it is listed and left out.
"""

import itertools
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence

from compiletui.profiling import speedup
from compiletui.profiling.capture.engine import samples
from compiletui.profiling.capture.engine.steps import StepTime
from compiletui.profiling.capture.targets.script.steps import pairing
from compiletui.profiling.records.measurements import StepBatch

NOTABLE_US = 50_000
"""A shorter delay may well be the host's, and not the script's."""
_NEARLY_ALL = 0.75
"""The share of steps that must agree, in their calls or in the gap between two, to be a rule."""


def delays_us(steps: Sequence[StepTime]) -> list[float]:
    """How much longer each took than its side's usual step of that size."""
    usual = usual_kind(steps)
    expected = {}
    for side in {step.compiled for step in steps}:
        own = [step for step in steps if step.compiled == side]
        alike = [step for step in own if _kind(step) == usual] or own
        growth = pairing.growth_of(alike)
        cost = statistics.median(step.us / step.size**growth for step in alike)
        size = statistics.median(step.size for step in alike)
        for step in own:
            # The inputs of further calls, as in an evaluation, are no part of a usual step.
            own_size = step.size if _kind(step) == usual else size
            expected[step.number] = cost * own_size**growth
    return [step.us - expected[step.number] for step in steps]


def rare_steps(steps: Sequence[StepTime], delays: Sequence[float]) -> dict[int, float]:
    """The delay of each step that has too few like it to give a mean, by its number."""
    return {steps[index].number: delays[index] for index in samples.too_rare(delays)}


def further_calls_share(steps: Sequence[StepTime], delays: Sequence[float]) -> float:
    """The share of the time by which unusual steps that recur take longer than the usual one."""
    usual, rare = usual_kind(steps), samples.too_rare(delays)
    recurring = [n for n in range(len(steps)) if n not in rare]
    further_us = sum(delays[n] for n in recurring if is_unusual(steps[n], usual))
    return max(further_us, 0.0) / (sum(steps[n].us for n in recurring) or 1.0)


def period_of(steps: Sequence[StepTime], delays: Sequence[float]) -> int:
    """After how many steps the longest delay that recurs comes again. 1 if there is none."""
    rare, typical_us = samples.too_rare(delays), samples.longest_recurring(delays)
    slow = [n for n, delay in enumerate(delays) if delay > typical_us / 2 and n not in rare]
    total_us = sum(step.us for step in steps)
    if sum(delays[n] for n in slow) < speedup.NOISE_FLOOR * total_us:
        return 1
    return _usual_gap(steps, _alike_in_calls(steps, slow)) or _usual_gap(steps, slow) or 1


def _alike_in_calls(steps: Sequence[StepTime], slow: Sequence[int]) -> list[int]:
    """The positions of the steps that make the same further calls as a slow one.

    A busy host can double a step's time, but it cannot change the step's calls.
    """
    kinds = {_kind(steps[n]) for n in slow} - {usual_kind(steps)}
    return [n for n, step in enumerate(steps) if _kind(step) in kinds]


def _usual_gap(steps: Sequence[StepTime], positions: Sequence[int]) -> int | None:
    """The number of steps from each of these to the next, if it is nearly always the same.

    Steps that compiled or were checked are missing, and one of these may have been among them.
    So a multiple of the gap does not count against it where steps are missing.
    """
    gaps, broken_gaps = Counter[int](), []
    for earlier, later in itertools.pairwise(positions):
        gap = steps[later].number - steps[earlier].number
        gaps[gap] += 1
        if gap > later - earlier:
            broken_gaps.append(gap)
    for gap, count in gaps.most_common():
        excused = sum(each > gap and each % gap == 0 for each in broken_gaps)
        if count >= max(2, _NEARLY_ALL * (gaps.total() - excused)):
            return gap
    return None


def are_typical(steps: Sequence[StepTime], timed: Sequence[StepTime]) -> bool:
    """Whether these few steps did what the `timed` ones usually did, and took about as long.

    When a gradient scaler skips the optimizer, two iterations run into one step. That shows in its
    number of calls, unless this varies anyway.
    """
    calls = Counter(step.calls for step in timed).most_common(1)[0][0]
    count, seen = Counter(step.call_count for step in timed).most_common(1)[0]
    if any(step.calls != calls for step in steps):
        return False
    if seen >= _NEARLY_ALL * len(timed) and any(step.call_count != count for step in steps):
        return False
    busy_us = [step.us - step.wait_us for step in steps]
    usual_us = statistics.median(busy_us)
    return max(busy_us) <= max(samples.MUCH_LONGER * usual_us, usual_us + NOTABLE_US)


def usual_batch(steps: Sequence[StepTime]) -> StepBatch | None:
    usual = usual_kind(steps)
    fed = [step for step in steps if step.fed and not is_unusual(step, usual)]
    if not fed:
        return None
    shapes = Counter(step.shapes for step in fed).most_common(1)[0][0]
    sizes = [step.fed for step in fed]
    error = statistics.pstdev(sizes) / len(sizes) ** 0.5
    loaded = statistics.mode(step.batches for step in fed)
    shape_count = len({(step.shapes, step.fed) for step in fed})
    return StepBatch(shapes, statistics.fmean(sizes), error, loaded, shape_count)


def usual_kind(steps: Sequence[StepTime]) -> Hashable:
    return Counter(map(_kind, steps)).most_common(1)[0][0] if steps else None


def is_unusual(step: StepTime, usual: Hashable) -> bool:
    return _kind(step) != usual


def _kind(step: StepTime) -> Hashable:
    return step.calls, step.call_count
