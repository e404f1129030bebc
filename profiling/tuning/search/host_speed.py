"""Makes candidates comparable when eager waits for the host and the host's speed drifts.

Timing a candidate in alternation with eager cancels the drift only if both depend on the host. A
CUDA graph does not: one took 335 us in a process where eager took 3140 us, and 331 us in another
where eager took 3560 us. Its speed-ups of 9.4x and 10.8x would rank it 15% above itself. So such
candidates are all compared with one time for eager, the median over every process of the tuning.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from compiletui.profiling import speedup
from compiletui.profiling.speedup import Verdict
from compiletui.profiling.tuning.search.facts import Measurement, Result

_WAITS_FOR_HOST = 0.1
"""The idle share from which eager's time moves with the host's speed.

It need not be high: a ConvNeXt that was 22% idle took from 30 to 36 ms in different processes.
"""


def waits_for_host(result: Result) -> bool:
    return result.idle_share is not None and result.idle_share > _WAITS_FOR_HOST


def evened_out(results: Sequence[Result], idle_shares: Sequence[float | None]) -> list[Result]:
    """Eager's result comes first. `idle_shares` has the GPU's idle share of each one's step."""
    eager_idle = idle_shares[0] if results else None
    times_us = _eager_times_us(results)
    if eager_idle is None or eager_idle <= _WAITS_FOR_HOST or not times_us:
        return list(results)
    # Of two times the shorter counts, since a disturbed eager must not add to a speed-up.
    eager_us = statistics.median_low(times_us)
    eager, *others = results
    return [
        replace(eager, first=replace(eager.first, eager_us=eager_us)),
        *(
            _over(eager_us, result) if idle is not None and idle < eager_idle / 2 else result
            for result, idle in zip(others, idle_shares[1:], strict=True)
        ),
    ]


def by_step_time(results: Sequence[Result], idle_shares: Sequence[float | None]) -> list[Result]:
    """Compares every GPU-bound candidate with eager's median time, even if eager is GPU-bound.

    An eager that is only 7% idle can still become CPU-bound when the host slows down. But its
    time also moves with the GPU's clock, which only the paired figures cancel. So this does not
    choose the winner. It shows where the choice depends on which of the two drifted.
    """
    times_us = _eager_times_us(results)
    if not times_us:
        return list(results)
    eager_us = statistics.median(times_us)
    return [
        _over(eager_us, result) if idle is not None and idle <= _WAITS_FOR_HOST else result
        for result, idle in zip(results, idle_shares, strict=True)
    ]


def _eager_times_us(results: Sequence[Result]) -> list[float]:
    measurements = (each for result in results for each in (result.first, *result.repeats))
    return [each.eager_us for each in measurements if each.eager_us]


def _over(eager_us: float, result: Result) -> Result:
    def rescaled(own: Measurement) -> Measurement:
        # Only timing in alternation can show that it beats eager at all.
        if not (own.speedup and own.timing) or own.speedup.verdict is not Verdict.FASTER:
            return own
        gain = speedup.over_fixed(eager_us, own.timing)
        return replace(own, speedup=gain, eager_us=eager_us, paired=own.speedup)

    repeats = tuple(map(rescaled, result.repeats))
    return replace(result, first=rescaled(result.first), repeats=repeats)
