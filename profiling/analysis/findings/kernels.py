"""Findings about the kernels themselves."""

import json
import math
import re
from collections.abc import Iterator

import numpy as np

from compiletui.nouns import counted
from compiletui.profiling.analysis.findings.finding import (
    WORTH_SAYING,
    Evidence,
    Finding,
    KernelGain,
)
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.kernels.totals import by_kernel
from compiletui.profiling.analysis.roofline.model import CallModel, call_models
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.records.measurements import DevicePeaks
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import Trace

_FLOOR_NS = 4000
"""A kernel this short is all launch latency, however many blocks it has."""
_PLAIN_FLOAT32 = r"sgemm|f32f32_f32f32_f32.*ffma"
_HAS_TF32 = r"\b(A\d{1,3}G?|A\d000|[HB]\d{2,3}|G[HB]\d00|L40?S?|RTX (PRO|[345]0\d0|\d+ Ada))\b"


def layout_copies(evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    if trace is None:
        return
    rows = np.flatnonzero(evidence.profile.families == Family.LAYOUT)
    micros, share = evidence.weigh(rows)
    if share <= WORTH_SAYING:
        return
    message = (
        f"{share:.0%} of the {trace.clock} only changes tensors' memory layout, in "
        f"{counted(len(rows) / trace.step_count, 'kernel')} a step."
    )
    advice = "Keep weights and images in channels_last."
    candidate = None
    if evidence.params["channels_last"]:
        advice = "It is in channels_last already, so look for an operator that lacks that layout."
        if evidence.params["mode"] == "inference":
            candidate = evidence.with_option("freezing", True)
    elif evidence.profile.backend:
        candidate = Candidate(evidence.profile.backend, {"channels_last": True})
    spec = evidence.profile.backend
    if evidence.params["mode"] == "inference" and not (spec and spec.freezes):
        advice += " If the weights never change, freezing converts them only once."
    gain = None
    if trace.on_gpu and not evidence.params["channels_last"]:
        gain = KernelGain("keep weights and images in channels_last", rows, 0.0)
    place = evidence.location_of(rows)
    yield Finding("layout-copies", message, micros, advice, place, candidate, gain)


def underfilled_grid(evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    processors = trace.device.sm_count if trace and trace.device else None
    if trace is None or not processors:
        return
    grids = trace.timed["grid"].cat
    sizes = [math.prod(json.loads(grid)) if grid else processors for grid in grids.categories]
    blocks, durations = np.array(sizes)[grids.codes], trace.timed["dur_ns"].to_numpy()
    is_few = (blocks * 2 <= processors) & (durations > _FLOOR_NS)
    # The user cannot change the grid of a collective, or of a CUDA graph's input copy.
    is_fixed = (evidence.profile.families == Family.COMMUNICATION) | evidence.profile.input_copies
    rows = np.flatnonzero(is_few & ~is_fixed)
    unused = (durations[rows] - _FLOOR_NS) * (1 - blocks[rows] / processors)
    if unused.sum() <= WORTH_SAYING * durations.sum():
        return
    names = trace.timed["name"].to_numpy()[rows]
    worst = rows[names == names[unused.argmax()]]
    message = (
        f"Over half of the GPU's {processors} multiprocessors are empty for "
        f"{counted(len(rows) / trace.step_count, 'kernel')} a step. {_slowest(trace, worst)} has "
        f"{counted(blocks[rows[unused.argmax()]], 'block')}."
    )
    # Autotuning is not advised: on such convolutions and matmuls it chose even slower kernels.
    advice = "Give them more parallel work: a larger batch, or several small operations as one."
    stake, place = trace.step_us(int(unused.sum())), evidence.location_of(worst)
    yield Finding("underfilled-grid", message, stake, advice, place)


def tf32_off(evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    if trace is None or trace.device is None:
        return
    rows = _without_tf32(evidence, trace)
    micros, share = evidence.weigh(rows)
    if share <= WORTH_SAYING:
        return
    peaks = evidence.profile.peaks
    rates = peaks.flops_per_s if peaks else {}
    message = f"Matmuls in full float32 take {share:.0%} of the GPU time."
    gain = None
    if "tf32" in rates and "float32" in rates:
        message += f" This GPU multiplies {rates['tf32'] / rates['float32']:.1f}x as fast in TF32."
        durations = trace.timed["dur_ns"].to_numpy()[rows]
        saved_share = 1 - rates["float32"] / rates["tf32"]
        # A short kernel is mostly latency, which no arithmetic shortens.
        saved_ns = (durations - _FLOOR_NS).clip(min=0).sum() * saved_share
        left = 1 - saved_ns / durations.sum()
        gain = KernelGain("let matmuls use TF32", rows, left, changes_arithmetic=True)
        micros *= saved_share
    advice = 'If 10 bits of mantissa will do, call torch.set_float32_matmul_precision("high").'
    backend = evidence.profile.backend
    candidate = Candidate(backend, {"matmul": "high"}) if backend else None
    yield Finding("tf32-off", message, micros, advice, evidence.location_of(rows), candidate, gain)


def low_precision_unused(evidence: Evidence) -> Iterator[Finding]:
    trace, profile, peaks = evidence.trace, evidence.profile, evidence.profile.peaks
    if not (trace and trace.on_gpu and peaks and evidence.attribution):
        return
    models = _matmul_models(evidence)
    # Beside 16-bit work, float32 is taken to be on purpose.
    is_mixed = any(model.work.dtype != "float32" for model in models.values())
    if is_mixed or evidence.params["autocast"] != "off":
        return
    if any(tf32_off(evidence)):
        for row in _without_tf32(evidence, trace).tolist():
            models.pop(row, None)
    # bfloat16 came to tensor cores together with TF32.
    dtype = "bfloat16" if _has_tf32(evidence, trace) else "float16"
    durations = trace.timed["dur_ns"].to_numpy()
    saved_ns = sum(_saved_ns(model, durations[row], peaks, dtype) for row, model in models.items())
    if saved_ns <= WORTH_SAYING * durations.sum():
        return
    rows = np.array(list(models))
    message = (
        f"Matmuls and convolutions of float32 tensors take {evidence.weigh(rows)[1]:.0%} of the "
        f"GPU time, and none runs in {dtype}."
    )
    advice = f'Run the forward pass and the loss under torch.autocast("cuda", torch.{dtype})'
    if dtype == "float16":
        advice += ", and train with a GradScaler"
    advice += ". This changes the arithmetic, so check that the results still hold."
    # A script's autocast can only be changed by editing it.
    candidate = None
    if profile.backend and profile.plan and not profile.plan.in_script:
        candidate = Candidate(profile.backend, {"autocast": dtype})
    stake, place = trace.step_us(saved_ns), evidence.location_of(rows)
    left = 1 - saved_ns / durations[rows].sum()
    gain = KernelGain(f"run under {dtype} autocast", rows, left, changes_arithmetic=True)
    yield Finding("low-precision-unused", message, stake, advice, place, candidate, gain)


def _matmul_models(evidence: Evidence) -> dict[int, CallModel]:
    """By row of `timed`, the model's matmuls and convolutions. Autocast leaves the optimizer be."""
    attribution, families = evidence.profile.attribution, evidence.profile.families
    rows = np.flatnonzero(families.isin((Family.MATMUL, Family.CONVOLUTION)))
    models = call_models(evidence.profile) if len(rows) else {}
    found = {}
    for row in rows.tolist():
        model = models.get(int(attribution.labelled_row[row]))
        keys = attribution.units[attribution.unit[row]].keys
        optimizes = any(key.phase is Phase.OPTIMIZER for key in keys)
        if model and model.work.tensor_cores and not optimizes:
            found[row] = model
    return found


def _saved_ns(model: CallModel, duration_ns: int, peaks: DevicePeaks, dtype: str) -> float:
    """The kernel is taken to come as near to its roofline in 16 bits as it does now."""
    rate, faster = (peaks.flops_per_s.get(name) for name in (model.arithmetic, dtype))
    if model.arithmetic == "tf32":
        # A GPU without TF32 ignores the flag.
        rate = rate or peaks.flops_per_s.get("float32")
    if not (rate and faster and model.work.flops):
        return 0.0
    moving_s = model.work.bytes / peaks.bytes_per_s
    floor_s = max(moving_s, model.work.flops / rate)
    new_floor_s = max(moving_s / 2, model.work.flops / faster)
    saved_ns = (duration_ns - _FLOOR_NS) * max(1 - new_floor_s / floor_s, 0.0)
    return max(min(saved_ns, duration_ns - new_floor_s * 1e9), 0.0)


def _without_tf32(evidence: Evidence, trace: Trace) -> Array:
    """The rows of `timed` that are matmuls in full float32, though they could use TF32."""
    compilation = evidence.profile.compilation
    could = _has_tf32(evidence, trace) and not (compilation and compilation.tf32_matmul)
    is_matmul = (evidence.profile.families == Family.MATMUL).to_numpy()
    is_plain = trace.timed["name"].str.contains(_PLAIN_FLOAT32).to_numpy(bool)
    return np.flatnonzero(is_matmul & is_plain & could)


def _has_tf32(evidence: Evidence, trace: Trace) -> bool:
    device = evidence.profile.device
    if device and device.capability:
        return float(device.capability) >= 8
    return bool(trace.device and re.search(_HAS_TF32, trace.device.name))


def _slowest(trace: Trace, rows: Array) -> str:
    return str(by_kernel(trace, rows)["short_name"].iloc[0])
