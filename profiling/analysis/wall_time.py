"""Wall times and speed-ups from a profile's raw samples, and the reasons to distrust them."""

import contextlib
import math
import statistics
from collections.abc import Sequence

from compiletui.errors import InputError
from compiletui.nouns import counted
from compiletui.profiling import speedup
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.measurements import RareStep, Samples, SideLayout, Timing
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import Speedup, Verdict

_DRIFT = 1.25
_OFF_PACE = 2
CPU_NOISE = 1.25
"""On a CPU, the same call differs by this ratio between two profiles, and at times by far more."""
_SLOW_PROFILE = 1.5
_NOTABLE_SHARE = 0.1
"""From this share of a step, a wait for a core, or calls that the profile lacks, are reported."""
_PROFILER_US = 10  # More than the profiler itself adds to one kernel or operator.
_DISTURBANCES = ("gpu-shared", "throttled", "compiled-while-timing", "unpaired")


def notices(profile: Profile) -> tuple[Notice, ...]:
    """The warnings that go with any view of this profile."""
    found = [*profile.state.warnings, *timing_warnings(profile)]
    with contextlib.suppress(InputError):  # A view that needs a damaged trace says so itself.
        found += profile_warnings(profile)
    if profile.state.status is Status.WRONG:
        baseline = _side_names(profile)[0]
        message = (
            f"its results differ from {baseline}'s, so no time here is a win: {profile.state.error}"
        )
        if not profile.version:
            message += "; `compiletui bisect` finds the line"
        found.insert(0, Notice("wrong", message))
    return tuple(dict.fromkeys(found))


def timing_warnings(profile: Profile) -> list[Notice]:
    """Why its timing may be off: noise, and what a script's mean step leaves out."""
    timing = profile.timing
    own = [*_shared_cpu_warnings(timing), *_coverage_warnings(timing)] if timing else []
    return noise_warnings(profile) + own


def waited_for_cores(timing: Timing | None) -> bool:
    return timing is not None and timing.queued_share >= _NOTABLE_SHARE


def _shared_cpu_warnings(timing: Timing) -> list[Notice]:
    """A steady load shows in no sample's spread, and stretches whichever operator it falls on."""
    if not waited_for_cores(timing):
        return []
    message = (
        f"the script waited for a free core for {timing.queued_share:.0%} of its timed steps, "
        "so the step may be shorter with more cores free, and its parts and the plan are rough"
    )
    return [Notice("cpu-shared", message, case="share")]


def noise_warnings(profile: Profile) -> list[Notice]:
    """What disturbed the timing: what the worker saw, and what the samples show."""
    found = [notice for notice in profile.state.warnings if notice.code in _DISTURBANCES]
    if profile.timing is None:
        return found
    gain = speedup.of(profile.timing)
    width = gain.half_width
    if width > speedup.WIDE and profile.state.status is not Status.WRONG:
        message = f"the speed-up is known only to within {width:.0%}"
        usual = speedup.of_usual_steps(profile.timing)
        if gain.verdict is Verdict.NOISE and usual and usual.verdict is not Verdict.NOISE:
            ratio = max(usual.value, 1 / usual.value)
            message += (
                f"; the median step, which ignores long ones, is {ratio:.2f}x {usual.verdict}"
            )
        found.append(Notice("wide-interval", message, case="width"))
    is_control = profile.plan is not None and profile.plan.is_control
    if is_control and gain.verdict is not Verdict.NOISE:
        message = f"eager against itself gave {gain.value:.2f}x, so distrust this run's speed-ups"
        found.append(Notice("control-failed", message, case="ratio"))
    return found + _drift_warnings(profile.timing, is_control, _side_names(profile))


def _coverage_warnings(timing: Timing) -> list[Notice]:
    """What a script's mean step leaves out."""
    found = []
    if timing.rare_steps:
        message = (
            f"the step time leaves out what came too seldom in {timing.steps_seen} steps to be "
            f"measured: {' and '.join(map(_describe_rare, timing.rare_steps))}"
        )
        found.append(Notice("rare-steps", message))
    if timing.ends_with_first_epoch:
        message = (
            "timing stopped before the loader's first epoch ended, since the script may end there, "
            "so the step time leaves out whatever it does between epochs"
        )
        found.append(Notice("first-epoch", message))
    if not timing.has_whole_periods:
        cure = "give it a longer epoch"
        if not timing.ends_with_first_epoch:
            cure = "let the script run longer"
        message = (
            f"the loop repeats itself every {counted(timing.period, 'step')}, and too few were "
            f"left to time whole periods, so the step time is uncertain; {cure}"
        )
        found.append(Notice("part-periods", message))
    timed_us, pace_us = statistics.fmean(timing.eager.blocks_us), timing.pace_us
    if pace_us and not 1 / _OFF_PACE < timed_us / pace_us < _OFF_PACE:
        message = (
            f"eager's timed steps took {timed_us / 1000:,.1f} ms, but the loop as a whole took "
            f"{pace_us / 1000:,.1f} ms a step, so they do not stand for it; --step-at can name "
            "the function that does one iteration"
        )
        found.append(Notice("off-pace", message))
    return found + _page_fault_warnings(timing)


def _page_fault_warnings(timing: Timing) -> list[Notice]:
    faults = timing.page_faults
    if faults is None:
        return []
    spared_us = (faults.at_first - faults.while_timed) * faults.cost_us
    share = spared_us / statistics.fmean(timing.eager.blocks_us)
    if abs(share) < speedup.NOISE_FLOOR:
        return []
    message = (
        f"eager had {faults.at_first:,.0f} page faults a step at first and "
        f"{faults.while_timed:,.0f} while timed, since recording changes the heap; a plain run's "
        f"step may be about {abs(spared_us) / 1000:,.1f} ms ({abs(share):.0%}) "
        f"{'longer' if share > 0 else 'shorter'}"
    )
    return [Notice("page-faults", message)]


def _describe_rare(step: RareStep) -> str:
    cause = ""
    if step.makes_other_calls:
        cause = " with further model calls, as in an evaluation"
    elif step.waits_for_data:
        cause = " waiting for data, as when an epoch begins"
    return f"one step took {step.delay_us / 1000:,.0f} ms longer{cause}"


def _side_names(profile: Profile) -> tuple[str, str]:
    """What messages call the two sides of its timing."""
    if profile.version:
        return "the before version", "the after version"
    return "eager", "the backend"


def _drift_warnings(timing: Timing, is_control: bool, names: tuple[str, str]) -> list[Notice]:
    """Alternation cancels drift only if both sides have it.

    A CUDA graph does not wait for the host, so when eager slows down, the graph's time stays and
    its speed-up grows.
    """
    eager, backend = _drift(timing.eager.blocks_us), _drift(timing.backend.blocks_us)
    has_ratio_moved = not is_control and _has_moved(eager / backend)
    if not (_has_moved(eager) or has_ratio_moved):
        return []
    if timing.eager == timing.backend:  # A watched job has one side, and so no ratio.
        return [Notice("drift", f"the step moved {eager - 1:+.0%} during timing", case="one side")]
    message = f"{names[0]}'s own time moved {eager - 1:+.0%} during timing"
    if not is_control and abs(math.log(backend)) < abs(math.log(eager / backend)):
        advice = f"so trust {names[1]}'s time more than the speed-up"
        message += f" and {names[1]}'s {backend - 1:+.0%}, {advice}"
        return [Notice("drift", message, case="eager alone")]
    if has_ratio_moved:
        message += f" and {names[1]}'s {backend - 1:+.0%}, so the speed-up did not hold still"
        return [Notice("drift", message, case="the ratio")]
    return [Notice("drift", f"{message}, so trust only the ratio", case="both sides")]


def _has_moved(ratio: float) -> bool:
    return max(ratio, 1 / ratio) > _DRIFT


def _drift(blocks_us: Sequence[float]) -> float:
    """The last third of the samples over the first third."""
    third = max(len(blocks_us) // 3, 1)
    return statistics.median(blocks_us[-third:]) / statistics.median(blocks_us[:third])


def eager_shift(profile: Profile, other: Profile) -> float:
    """The ratio of the eager times that two profiles measured, or 1 if either is unknown."""
    if profile.timing is None or other.timing is None:
        return 1.0
    ours = statistics.median(profile.timing.eager.blocks_us)
    theirs = statistics.median(other.timing.eager.blocks_us)
    return ours / theirs if ours and theirs else 1.0


def host_shift(profile: Profile, baseline: Profile) -> list[Notice]:
    """Warns if eager's time differs between two cells, which means that the machine changed."""
    shift = eager_shift(profile, baseline)
    if not _has_moved(shift):
        return []
    message = (
        f"eager took {shift:.2f}x as long beside it as in the {baseline.name} "
        "cell, so compare speed-ups and not wall times, unless only eager is CPU-bound"
    )
    return [Notice("drift-between-cells", message, case=baseline.name)]


def profile_warnings(profile: Profile) -> list[Notice]:
    """What the trace shows to be wrong with the measurement."""
    wall = wall_us(profile)
    if not (wall and profile.has_trace):
        return []
    busy, clock = profile.totals.busy_us, profile.totals.clock
    if profile.plan and profile.plan.device != "cpu" and not profile.totals.on_gpu:
        message = (
            f"it ran nothing on {profile.plan.device}, so its times are the CPU's; a workload that "
            "takes `device` must put its modules and inputs there"
        )
        return [Notice("gpu-unused", message)]
    found = _part_profile(profile)
    # Kernel time cannot exceed wall time, unless the two were taken in different conditions.
    if busy <= _SLOW_PROFILE * wall + _PROFILER_US * profile.totals.kernels:
        return found
    message = (
        f"under the profiler its {clock} was {busy / wall:.1f}x its wall time without it, "
        "so kernel times are too high; something else may have been running"
    )
    return [*found, Notice("slow-profile", message, case=clock)]


def unprofiled_share(timing: Timing) -> float:
    """The share of the step that goes to recurring model calls which the profile lacks."""
    is_missed = timing.period > 1 and timing.further_calls_share >= _NOTABLE_SHARE
    return timing.further_calls_share if is_missed else 0.0


def _part_profile(profile: Profile) -> list[Notice]:
    timing = profile.timing
    if timing is None or not unprofiled_share(timing):
        return []
    message = (
        f"{timing.further_calls_share:.0%} of the step time goes to further model calls that come "
        f"every {timing.period} steps; the profile is of a few steps, and does not show that share"
    )
    return [Notice("part-profile", message)]


def wall_us(profile: Profile) -> float | None:
    return speedup.wall_us(profile.timing) if profile.timing else None


def eager_wall_us(profile: Profile) -> float | None:
    """Eager's step, timed in turn with this side's. The speed-up is the ratio of the two."""
    return speedup.eager_wall_us(profile.timing) if profile.timing else None


def data_wait_us(samples: Samples) -> float:
    """How long a step waited for its DataLoader. On a GPU, only while the GPU was idle."""
    return statistics.fmean(samples.data_waits_us) if samples.data_waits_us else 0.0


def data_wait_share(profile: Profile) -> float:
    """The part of its step that goes to waiting for its DataLoader."""
    timing = profile.timing
    if timing is None or timing.loader is None:
        return 0.0
    return min(data_wait_us(timing.backend) / statistics.fmean(timing.backend.blocks_us), 1.0)


def mostly_waits_for_data(profile: Profile) -> bool:
    return data_wait_share(profile) > 0.5


def latency_us(profile: Profile) -> float | None:
    samples = profile.timing.backend.latencies_us if profile.timing else ()
    return statistics.median(samples) if samples else None


def speedup_of(profile: Profile, baseline: Profile | None = None) -> Speedup | None:
    """The speed-up over eager or, as a ratio of two such speed-ups, over `baseline`.

    A cell that gave wrong results has none. One that is still being profiled already has one.
    """
    if profile.timing is None or not speedup.is_valid(profile.state.status, profile.check):
        return None
    own = speedup.of(profile.timing)
    is_against_a_version = profile.timing.layout is not SideLayout.ONE_PROCESS
    if baseline is None or baseline.is_eager or is_against_a_version:
        return own
    if baseline.plan == profile.plan:
        return Speedup(1.0, 1.0, 1.0)
    baseline_gain = speedup_of(baseline)
    return own.over(baseline_gain) if baseline_gain else None


def break_even_steps(profile: Profile) -> int | None:
    """After how many steps the time saved has paid for compiling."""
    gain, wall = speedup_of(profile), wall_us(profile)
    compile_s = profile.compilation.compile_s if profile.compilation else None
    if gain is None or gain.verdict is not Verdict.FASTER or wall is None or compile_s is None:
        return None
    return math.ceil(compile_s * 1e6 / (wall * (gain.value - 1)))
