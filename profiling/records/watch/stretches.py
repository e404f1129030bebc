"""A rank's history, as stretches of consecutive steps.

Steps are numbered from 0, as a script's own loop numbers them. A step lasts from the end of the
one before, so it includes the wait for data and any evaluation or checkpoint in between. Times are
the host's. The first two steps or so go to finding the step, and are in no stretch.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TypeVar

from compiletui.profiling.records.host.samples import HostActivity, SampledPlace

_BIN_RATIO = 1.02
_LONGEST_KEPT = 6
_SITES_KEPT = 40
OTHER_SITES = ""
"""In a stretch's samples, the key of all the sites that took too little time to be kept."""
_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True)
class SampledSite:
    """Where a stack sample found the job. Stretches refer to it by a key."""

    own: SampledPlace | None
    """The innermost line of the user's own code."""
    library: SampledPlace | None = None
    """The innermost line of a library that it called, other than torch."""
    activity: HostActivity = HostActivity.PYTHON


@dataclass(frozen=True)
class MemoryReading:
    """Memory between two steps, in bytes. A figure is None where there is no such thing to read."""

    allocated: int | None = None
    """The tensors on the rank's GPU. Activations are gone by then, unless something holds them."""
    reserved: int | None = None
    peak_allocated: int | None = None
    """The most since the job began, or since the script last reset torch's peaks."""
    gpu_limit: int | None = None
    """What torch could reserve: its share and all that is free, or its fraction if that is less."""
    host: int | None = None
    """The resident memory of the rank's process, without files that it has mapped."""
    workers: int | None = None
    """The same for its loader's workers, in all. A page that they share counts once."""
    host_available: int | None = None
    """What is left on the machine, or under the cgroup's limit if that is less. Ranks share it."""


@dataclass(frozen=True)
class TimedStep:
    """One step. A stretch keeps only its longest ones in this form."""

    step: int
    us: float
    wait_us: float = 0.0
    calls: int = 1
    """Its outermost model calls. An evaluation shows as more of them than a usual step has."""
    site: str | None = None
    """The key of the site at which most of its samples were taken, if any was."""


@dataclass(frozen=True)
class Stretch:
    """At least one whole step. A new stretch lasts about a second, and old ones are joined."""

    first_step: int
    steps: int
    ended: float
    """In seconds since the epoch."""
    total_us: float
    wait_us: float
    """The part of `total_us` that was spent waiting for a DataLoader."""
    calls: int
    histogram: dict[str, int]
    """How many steps took each time, in bins 2% wide. Use `times`."""
    longest: tuple[TimedStep, ...]
    """The longest first. Evaluations and checkpoints are found here, with their lines."""
    each_us: tuple[int, ...] = ()
    """The time of every step, in order. An old stretch may lack it."""
    memory: MemoryReading = field(default_factory=MemoryReading)
    """After its last step. A stretch that a standstill has cut short lacks most figures."""
    least_memory: MemoryReading = field(default_factory=MemoryReading)
    """The lowest of each figure in the stretches that were joined into it."""
    recompiles: int = 0
    compile_us: float = 0.0
    """The part of `total_us` that went to compiling, for the first time or again."""
    queued_us: float = 0.0
    """The part in which the stepping thread was ready to run but had no core, where Linux tells."""
    main_us: dict[str, float] = field(default_factory=dict)
    """The stepping thread's time at each site, from about ten samples a second."""
    workers_us: dict[str, float] = field(default_factory=dict)
    """The same for all the loader's workers while they load. They run ahead of the steps."""
    disturbed: bool = False
    """Whether we slowed any of its steps, by a profile or by tracing memory."""
    series: int = 0
    """It rises, and steps count from 0 again, when the rank's process is started anew or its step
    turns out to be another, as when training follows an evaluation."""

    @property
    def last_step(self) -> int:
        return self.first_step + self.steps - 1

    @property
    def mean_us(self) -> float:
        return self.total_us / self.steps

    @cached_property
    def times(self) -> list[tuple[float, int]]:
        """Each step time in microseconds, to within 1%, with its count. The shortest first."""
        return sorted((_BIN_RATIO ** int(key), count) for key, count in self.histogram.items())

    @cached_property
    def median_us(self) -> float:
        seen = 0
        for us, count in self.times:
            seen += count
            if 2 * seen >= self.steps:
                return us
        return self.mean_us


def stretch_of(
    first_step: int,
    ended: float,
    times_us: Sequence[float],
    waits_us: Sequence[float],
    calls: Sequence[int],
    sites: Mapping[int, str] | None = None,
) -> Stretch:
    """The timings of consecutive steps. `sites` has `TimedStep.site` by the step's number."""
    bins = Counter(round(math.log(max(us, 1.0), _BIN_RATIO)) for us in times_us)
    by_time = sorted(range(len(times_us)), key=times_us.__getitem__, reverse=True)
    longest = []
    for index in by_time[:_LONGEST_KEPT]:
        step, us, wait_us = first_step + index, round(times_us[index]), round(waits_us[index])
        longest.append(TimedStep(step, us, wait_us, calls[index], (sites or {}).get(step)))
    return Stretch(
        first_step,
        len(times_us),
        ended,
        sum(times_us),
        sum(waits_us),
        sum(calls),
        {str(key): count for key, count in bins.items()},
        tuple(longest),
        tuple(map(round, times_us)),
    )


def joined(first: Stretch, second: Stretch) -> Stretch:
    """Two neighbours of one series as one stretch. Every total is kept."""
    longest = sorted(first.longest + second.longest, key=lambda step: -step.us)
    return replace(
        second,
        first_step=first.first_step,
        steps=first.steps + second.steps,
        total_us=first.total_us + second.total_us,
        wait_us=first.wait_us + second.wait_us,
        calls=first.calls + second.calls,
        histogram=_added(first.histogram, second.histogram),
        longest=tuple(longest[:_LONGEST_KEPT]),
        each_us=(),
        least_memory=_lowest(first.least_memory, second.least_memory),
        recompiles=first.recompiles + second.recompiles,
        compile_us=first.compile_us + second.compile_us,
        queued_us=first.queued_us + second.queued_us,
        main_us=_largest_sites(_added(first.main_us, second.main_us)),
        workers_us=_largest_sites(_added(first.workers_us, second.workers_us)),
        disturbed=first.disturbed or second.disturbed,
    )


def _added(first: dict[str, _Number], second: dict[str, _Number]) -> dict[str, _Number]:
    total = dict(first)
    for key, value in second.items():
        total[key] = total.get(key, 0) + value
    return total


def _largest_sites(times_us: dict[str, float]) -> dict[str, float]:
    for key in sorted(times_us, key=times_us.__getitem__)[:-_SITES_KEPT]:
        us = times_us.pop(key)
        times_us[OTHER_SITES] = times_us.get(OTHER_SITES, 0.0) + us
    return times_us


def _lowest(first: MemoryReading, second: MemoryReading) -> MemoryReading:
    lowest = {}
    for each in fields(MemoryReading):
        values = (getattr(first, each.name), getattr(second, each.name))
        lowest[each.name] = min((value for value in values if value is not None), default=None)
    return MemoryReading(**lowest)
