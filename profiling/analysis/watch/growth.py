"""Memory that keeps growing, when it will run out, and which line holds it.

Only the *floor* counts: at each step, the least that the job has held from then on. So whatever is
given back, after an evaluation or an epoch, is no growth. The floor must have

- gained a tenth of what was held at the onset, or of what is free now if that is less,
- on the host, gained more than its allocator comes to keep by itself,
- gained half of that above what the job usually reached before, which a sawtooth never does,
- risen in many moves, and not have levelled off,
- a rate at which the memory runs out within a week.

A cache that is still filling cannot be told from a leak. Its finding goes once it levels off.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis.text import elapsed, size
from compiletui.profiling.analysis.watch.finding import (
    WatchFinding,
    described,
    location_of,
    ranks_named,
)
from compiletui.profiling.analysis.watch.onset import onsets
from compiletui.profiling.records.host.samples import SampledPlace
from compiletui.profiling.records.watch.events import STACKS_S, GrowthTrace, MemoryPlace
from compiletui.profiling.records.watch.stretches import MemoryReading, Stretch
from compiletui.profiling.records.watch.watched import WatchedJob, WatchedRank
from compiletui.profiling.trace.kinds import Array

MEMORY_NAMES = {
    MemoryPlace.GPU: "GPU memory",
    MemoryPlace.HOST: "host memory",
    MemoryPlace.WORKERS: "the loader workers' memory",
}
_LEAST_STRETCHES = 8
_LEAST_SHARE = 0.1
_HOST_DRIFT = 64 * 2**20
_WEEK_S = 7 * 86_400
_ADVICE = {
    MemoryPlace.GPU: (
        "Keep numbers and not tensors, as with loss.item(). A tensor that is not detached also "
        "keeps its graph. Move what must stay to the CPU, or bound it."
    ),
    MemoryPlace.HOST: (
        "Keep less of each step, or bound what keeps it, as with deque(maxlen=...). A tensor that "
        "is not detached also keeps its graph."
    ),
    MemoryPlace.WORKERS: (
        "Bound any cache in the dataset. Workers also copy each page of Python objects that they "
        "read, so keep large lists as NumPy arrays."
    ),
}


@dataclass(frozen=True)
class MemoryGrowth:
    """One kind of one rank's memory, which is growing."""

    rank: WatchedRank
    memory: MemoryPlace
    step: int
    before: int
    now: int
    per_step: float
    per_second: float
    free: int

    @property
    def rate(self) -> str:
        if self.per_step < 1:
            return f"{size(self.per_second * 3600)} an hour"
        return f"{size(self.per_step)} a step"


def held(reading: MemoryReading, memory: MemoryPlace) -> int | None:
    figures = {
        MemoryPlace.GPU: reading.allocated,
        MemoryPlace.HOST: reading.host,
        MemoryPlace.WORKERS: reading.workers,
    }
    return figures[memory]


def read_stretches(rank: WatchedRank, memory: MemoryPlace) -> list[Stretch]:
    """Those with a reading. The one taken at exit is left out: the script may have freed all."""
    stretches = rank.history.stretches
    if rank.status.ended and stretches[1:]:
        stretches = stretches[:-1]
    return [each for each in stretches if held(each.memory, memory)]


def growths_of(rank: WatchedRank) -> list[MemoryGrowth]:
    found = (_growth(rank, memory) for memory in MemoryPlace)
    return [growth for growth in found if growth]


def memory_growth(job: WatchedJob, growths: Sequence[MemoryGrowth]) -> Iterator[WatchFinding]:
    """One finding for each kind of memory, about the rank that grows fastest."""
    for memory in MemoryPlace:
        same = [growth for growth in growths if growth.memory is memory]
        if same:
            yield _finding(job, max(same, key=lambda each: each.per_second), growths)


def _growth(rank: WatchedRank, memory: MemoryPlace) -> MemoryGrowth | None:
    stretches = read_stretches(rank, memory)
    free = _free(stretches[-1].memory, memory) if stretches else None
    if free is None:
        return None
    values = np.array([held(each.least_memory, memory) for each in stretches], float)
    floor = np.minimum.accumulate(values[::-1])[::-1]
    # The lowest reading of a joined stretch that grows is near its start.
    steps = np.array([each.last_step if each.each_us else each.first_step for each in stretches])
    drift = 0 if memory is MemoryPlace.GPU else _HOST_DRIFT
    for onset in onsets(steps, floor, 0, _LEAST_STRETCHES):
        first = onset.index
        gain = floor[-1] - floor[first]
        is_much = gain > max(_LEAST_SHARE * min(floor[first], free), drift)
        is_new = floor[-1] - np.quantile(values[: first + 1], 0.9) > gain / 2
        if not (is_much and is_new and _is_steady(steps[first:], floor[first:])):
            continue
        middle = min(int(np.searchsorted(steps, (steps[first] + steps[-1]) / 2)), len(steps) - 2)
        per_step = (floor[-1] - floor[middle]) / (steps[-1] - steps[middle])
        since = stretches[first + 1 :]
        step_s = sum(each.total_us for each in since) / sum(each.steps for each in since) / 1e6
        if per_step / step_s * _WEEK_S > free:
            step, before, now = int(steps[first]), int(floor[first]), int(floor[-1])
            return MemoryGrowth(rank, memory, step, before, now, per_step, per_step / step_s, free)
    return None


def _is_steady(steps: Array, floor: Array) -> bool:
    """No tenth of the gain took a third of the steps, nor the last twice as long as any other."""
    tenths = np.linspace(floor[0], floor[-1], 11)[1:-1]
    *earlier, last = np.diff([steps[0], *steps[np.searchsorted(floor, tenths)], steps[-1]])
    return bool(3 * max(*earlier, last) < steps[-1] - steps[0] and last <= 2 * max(earlier))


def _free(reading: MemoryReading, memory: MemoryPlace) -> int | None:
    """On a GPU, the step's activations need their room too."""
    if memory is not MemoryPlace.GPU:
        return reading.host_available
    if reading.gpu_limit is None:
        return None
    return max(reading.gpu_limit - max(reading.peak_allocated or 0, reading.allocated or 0), 0)


def _finding(job: WatchedJob, growth: MemoryGrowth, every: Sequence[MemoryGrowth]) -> WatchFinding:
    name, status = MEMORY_NAMES[growth.memory], growth.rank.status
    whose = ""
    if status.ranks > 1:
        ranks = [each.rank.status.rank for each in every if each.memory is growth.memory]
        whose = f" on {ranks_named(ranks)}"
    summary = f"{name} has grown by {growth.rate} since about step {growth.step:,}"
    sentences = [
        f"{capitalized(summary)}{whose}, from {size(growth.before)} to {size(growth.now)}."
    ]
    left_s = growth.free / sum(each.per_second for each in every if _shares(growth, each))
    steps_left = counted(max(left_s * growth.per_second / growth.per_step, 1), "step")
    verb = "runs out in" if job.is_running else "would have run out after another"
    sentences.append(f"At this rate it {verb} {elapsed(left_s)}, or {steps_left}.")
    trace = next((t for t in reversed(growth.rank.events.growth) if _explains(t, growth)), None)
    place, words = _holder(trace, growth.per_second / growth.per_step)
    return WatchFinding(
        "memory-growth",
        " ".join([*sentences, words]),
        None,
        f"{_ADVICE[growth.memory]} If it is a cache, check that it fits when full.",
        location_of(place),
        step=growth.step,
        rank=status.rank,
        summary=summary,
        details=tuple(_listed(trace)) if trace else (),
    )


def _shares(growth: MemoryGrowth, other: MemoryGrowth) -> bool:
    """Whether both use up the same memory, as all the ranks and workers of a machine do."""
    if MemoryPlace.GPU in (growth.memory, other.memory):
        return other is growth
    return other.rank.status.node == growth.rank.status.node


def _explains(trace: GrowthTrace, growth: MemoryGrowth) -> bool:
    """A trace from before the onset saw something else, such as a cache that has filled since."""
    return trace.memory is growth.memory and trace.first_step + trace.steps > growth.step


def _holder(trace: GrowthTrace | None, steps_per_s: float) -> tuple[SampledPlace | None, str]:
    """A line is named only if it accounts for a third of what grew while memory was traced."""
    if trace is None:
        return None, "Which line holds it is not known."
    least = max(trace.grown, 0) / 3
    container = next((each for each in trace.containers if each.size > least), None)
    share_with_stacks = min(STACKS_S * steps_per_s / max(trace.steps, 1), 1.0)
    line = next((each for each in trace.lines if each.size > share_with_stacks * least), None)
    if container and container.place:
        holder = f"`{container.name}`" if container.name else "A container"
        return container.place, f"{holder} holds it, and {described(container.place)} adds to that."
    holds = f"`{container.name}` holds it. " if container and container.name else ""
    if line:
        return line.place, f"{holds}It is allocated at {described(line.place)}."
    return None, holds.strip() or "No Python line accounts for it, so native code may hold it."


def _listed(trace: GrowthTrace) -> Iterator[str]:
    if trace.containers:
        yield f"Left over from {counted(trace.steps, 'step')}, from step {trace.first_step:,}:"
    for container in trace.containers:
        items = counted(container.added_items, "new item")
        yield f"  {size(container.size)} in {items} of {container.name or 'a container'}"
    if trace.lines:
        yield f"Left over from about {STACKS_S:g} s, from step {trace.first_step:,}:"
    for line in trace.lines:
        yield f"  {size(line.size)} from {described(line.place)}: {line.place.text}".rstrip(": ")
