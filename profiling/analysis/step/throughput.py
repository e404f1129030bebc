"""A side's FLOPs, MFU and samples per second, or why each is unknown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.roofline import data_sheet
from compiletui.profiling.analysis.roofline.model import arithmetic_of
from compiletui.profiling.analysis.step.flops import TOLERANCE, ModelWork
from compiletui.profiling.analysis.step.samples import samples_in
from compiletui.profiling.records.measurements import StepBatch, Timing

_SIZES_VARY = "the batches vary in size"


@dataclass(frozen=True)
class Figure:
    """A number, or why it is unknown. It has neither where it does not apply."""

    value: float | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Throughput:
    """How much one side does in its step's time."""

    flops: Figure
    mfu: Figure
    samples_per_s: Figure


def throughput(
    profile: Profile, work: ModelWork, wall_us: float, batches: Sequence[StepBatch | None]
) -> Throughput:
    """`batches` has one for each rank. FLOPs and MFU are of this profile's rank alone."""
    reason = work.unknown or _why_steps_differ(profile.timing, work.steps)
    samples = _samples_per_s(profile.timing, work, wall_us, batches)
    if samples.reason == reason or not (work.unknown or work.flops):
        # The reason has been given, or this is no model and has no samples to miss.
        samples = Figure(samples.value)
    if reason:
        return Throughput(Figure(reason=reason), Figure(), samples)
    return Throughput(Figure(work.flops), _mfu(profile, work, wall_us), samples)


def _why_steps_differ(timing: Timing | None, counted_steps: int) -> str | None:
    if timing is None:
        return None
    if timing.further_calls_share > TOLERANCE:
        return "some steps make further model calls"
    misses_inputs = _has_unlike_inputs(timing) and (
        sum(shape.inputs for shape in timing.inputs) > counted_steps
    )
    return _SIZES_VARY if misses_inputs or _sizes_vary(timing) else None


def _has_unlike_inputs(timing: Timing) -> bool:
    """Whether shapes differ in a way that the batch's error does not show, as a workload's do."""
    return bool(timing.inputs) and not (timing.batch and timing.batch.error)


def _sizes_vary(timing: Timing) -> bool:
    batch = timing.batch
    if batch is None:
        return False
    deviation = batch.error * math.sqrt(timing.steps_seen)
    return deviation > TOLERANCE * batch.elements


def _mfu(profile: Profile, work: ModelWork, wall_us: float) -> Figure:
    if not (work.flops and work.gpus and profile.device):
        return Figure()
    if profile.backend and profile.backend.backend.foreign_memory:
        return Figure(reason="a runtime outside PyTorch chooses its own arithmetic")
    changed = profile.plan.changed_params if profile.plan else {}
    by_arithmetic: dict[str, float] = {}
    for (family, dtype), flops in work.parts.items():
        arithmetic = arithmetic_of(profile, family, dtype)
        if dtype == "float32" and changed.get("autocast", "off") != "off":
            arithmetic = str(changed["autocast"])
        by_arithmetic[arithmetic] = by_arithmetic.get(arithmetic, 0.0) + flops
    usual = max(by_arithmetic, key=by_arithmetic.__getitem__)
    peak = data_sheet.peak_flops_per_s(profile.device.model, usual)
    if peak is None:
        return Figure(reason=f"no data sheet's peak is known for {usual} on {profile.device.model}")
    return Figure(work.flops / (wall_us / 1e6) / (peak * work.gpus))


def _samples_per_s(
    timing: Timing | None, work: ModelWork, wall_us: float, batches: Sequence[StepBatch | None]
) -> Figure:
    if timing is None or timing.batch is None:
        return Figure()
    if _sizes_vary(timing) or _has_unlike_inputs(timing):
        return Figure(reason=_SIZES_VARY)
    if len(batches) > 1 and not work.batch.is_data_parallel:
        return Figure(reason="the ranks may share their samples")
    total = 0.0
    for batch in batches:
        samples = samples_in(batch, work.batch) if batch else None
        if samples is None:
            return Figure(reason="the profile does not show how many samples the inputs hold")
        total += samples
    return Figure(total / (wall_us / 1e6))
