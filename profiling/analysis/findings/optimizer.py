"""The finding that the optimizer's step would gain from being fused."""

import re
from collections.abc import Iterator

import numpy as np

from compiletui.profiling.analysis.events.operators import host_text
from compiletui.profiling.analysis.events.ranges import named, of_kind, outermost
from compiletui.profiling.analysis.explain.passes import Pass, by_pass, kernel_passes
from compiletui.profiling.analysis.findings.finding import (
    CPU_BOUND,
    WORTH_SAYING,
    Evidence,
    Finding,
    KernelGain,
)
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.trace.kinds import COMPILED_REGION, OPTIMIZER_STEP
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.workloads.parameters import UNIVERSAL

_HAS_FUSED = ("Adam", "AdamW", "SGD", "Adagrad")
_CANNOT_COMPILE = ("LBFGS", "SparseAdam")
"""Dynamo captures neither a step that branches on its loss nor one on sparse tensors."""
_ARITHMETIC = re.compile(r"aten::(_foreach_)?(add|mul|div|lerp|sqrt|addcmul|addcdiv|sub|pow)_?$")
_FEWEST_OPERATORS = 3
"""An update of fewer different operators, such as plain SGD's, leaves little to fuse."""
_SAVED = 0.65
"""Unfused AdamW reads or writes a parameter's worth of memory 20 times, and fused AdamW 7 times."""


def slow_optimizer(evidence: Evidence) -> Iterator[Finding]:
    profile, trace = evidence.profile, evidence.trace
    if trace is None or not (name := optimizer_name(trace)):
        return
    advice = _advice(evidence, trace, name)
    if advice is None:
        return
    rows = np.flatnonzero(kernel_passes(profile) == Pass.OPTIMIZER)
    launches = trace.timed["launch"].to_numpy()[rows]
    called = outermost(trace, of_kind(trace, HostKind.OPERATOR), launches)
    operators = set(map(str, host_text(trace, "name", called).unique()))
    if profile.is_fused[rows].any() or any("_fused_" in operator for operator in operators):
        return
    if sum(bool(_ARITHMETIC.match(operator)) for operator in operators) < _FEWEST_OPERATORS:
        return
    kernel_us, share = evidence.weigh(rows)
    cost_us, host_us = kernel_us, 0.0
    idle_us = (evidence.idle_us or 0.0) if trace.on_gpu else 0.0
    if idle_us > CPU_BOUND * (evidence.wall_us or 0.0):
        # In a CPU-bound step, the time to launch the optimizer's kernels counts, not their own.
        host_us = by_pass(profile)["host_us"][Pass.OPTIMIZER]
        host_us *= host.unprofiled_scale(trace, evidence.wall_us)
        cost_us = max(kernel_us, min(host_us, idle_us))
    if cost_us <= WORTH_SAYING * (evidence.wall_us or profile.totals.busy_us):
        return
    noun = "kernels" if trace.on_gpu else "operator calls"
    message = (
        f"{name} updates the weights in {len(rows) / trace.step_count:,.0f} unfused {noun}, which "
        f"take {duration(kernel_us)}: {share:.0%} of the {trace.clock}."
    )
    if cost_us > 1.5 * kernel_us:
        message += f" Launching them takes the host {duration(host_us)}."
    fused = f"{evidence.params['optimizer']}-fused"
    candidate = evidence.with_option("optimizer", True)
    if profile.backend and fused in UNIVERSAL["optimizer"].choices:
        candidate = Candidate(profile.backend, {"optimizer": fused})
    action = f"pass fused=True to {name}" if name in _HAS_FUSED else f"compile {name}'s step"
    gain = KernelGain(action, rows, 1 - _SAVED, has_fewer_launches=True)
    place = evidence.location_of(rows)
    yield Finding("slow-optimizer", message, _SAVED * cost_us, advice, place, candidate, gain)


def _advice(evidence: Evidence, trace: Trace, name: str) -> str | None:
    """None if the optimizer has no fused form, and compiling it was tried or cannot work."""
    steps = np.flatnonzero(named(trace, OPTIMIZER_STEP))
    in_region = (outermost(trace, named(trace, COMPILED_REGION), steps) != NONE).any()
    spec = evidence.profile.backend
    was_tried = in_region or (spec is not None and spec.compiles_optimizer)
    can_compile = not was_tried and name not in _CANNOT_COMPILE
    if name not in _HAS_FUSED:
        return "Compile the optimizer's step." if can_compile else None
    if can_compile:
        return f"Pass fused=True to torch.optim.{name}, or compile its step."
    return f"Pass fused=True to torch.optim.{name}."


def optimizer_name(trace: Trace) -> str | None:
    """PyTorch names the range of a step `Optimizer.step#AdamW.step`."""
    ranges = trace.host[named(trace, OPTIMIZER_STEP)].sort_values("dur_ns")
    if ranges.empty:
        return None
    return str(ranges["name"].iloc[-1]).removeprefix(OPTIMIZER_STEP).removesuffix(".step")
