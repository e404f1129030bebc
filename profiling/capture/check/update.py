"""Does a fused or compiled optimizer make the update that eager's makes?

The main check stops before the optimizer. Here both sides step once from the same weights, moments
and gradients. Only a few weights are compared, since copies of all the moments might not fit.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.optim import Optimizer

from compiletui.profiling.capture.check.judge import GROSS_ERROR, MARGIN, tolerance
from compiletui.profiling.capture.check.report import CheckReport
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.model.state import random_state_kept, restored
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import SEED
from compiletui.profiling.records.measurements import (
    Check,
    Outcome,
    TensorCheck,
    TensorKey,
    TensorOutcome,
    TensorRole,
)

_MOST_WEIGHTS = 8
_MOST_ELEMENTS = 2**24
_MOMENT_TOLERANCE = 1e-3
"""A kernel that computes 1 - beta in float32 is off by far more than one rounding error."""


def with_update_checked(check: Check, eager: Step, backend: Step) -> Check:
    """Adds the optimizer's rows to a check. The caller must restore the weights afterwards."""
    if check.outcome is Outcome.FAILED:
        return check
    try:
        with random_state_kept(eager.subject.device):
            rows = _compare(eager, backend)
    except torch.OutOfMemoryError:
        reason = "the check of the optimizer's update ran out of GPU memory"
        return replace(check, outcome=Outcome.SKIPPED, reason=reason)
    finally:
        eager.variant.activate()
    check = replace(check, rows=(*check.rows, *rows), tensors=check.tensors + len(rows))
    for row in rows:
        if row.outcome is TensorOutcome.FAILED:
            return replace(check, outcome=Outcome.FAILED, reason=f"{row.name} {row.reason}")
    return check


def check_alone(
    eager: Step, backend: Step, optimizer: Optimizer, weights: Mapping[str, Tensor]
) -> Check:
    """For a step that is only `optimizer.step()`. It leaves everything as it was found."""
    chosen = _chosen(weights)
    tensors = _tensors(optimizer, chosen)
    before = {key: tensor.detach().clone() for key, tensor in tensors.items()}

    def after_one_step(step: Step) -> dict[TensorKey, Tensor]:
        with restored(eager.subject):
            _give_gradients(optimizer, weights.values())
            try:
                step.run(1)
            finally:
                eager.variant.activate()
            now = _tensors(optimizer, chosen)
            return {key: now[key].detach().clone() for key in tensors}

    report = CheckReport()
    report.add(_rows(before, after_one_step(eager), after_one_step(backend)), None, "")
    return report.check(None, None)


def _give_gradients(optimizer: Optimizer, weights: Collection[Tensor]) -> None:
    """If the script has already cleared them, random ones stand in."""
    if any(weight.grad is not None for weight in weights):
        return
    generators: dict[torch.device, torch.Generator] = {}
    for weight in weights:
        if weight in optimizer.state or not optimizer.state:
            if weight.device not in generators:
                generators[weight.device] = torch.Generator(weight.device).manual_seed(SEED)
            weight.grad = torch.empty_like(weight).normal_(generator=generators[weight.device])


def _chosen(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A few that are small enough to copy, spread over the model."""
    small = [item for item in weights.items() if 0 < item[1].numel() <= _MOST_ELEMENTS]
    stride = max(math.ceil(len(small) / _MOST_WEIGHTS), 1)
    return dict(small[::stride])


def _tensors(optimizer: Optimizer, weights: Mapping[str, Tensor]) -> dict[TensorKey, Tensor]:
    tensors = {
        TensorKey(f"update of {name}", TensorRole.UPDATE, name): weight
        for name, weight in weights.items()
    }
    for name, weight in weights.items():
        for entry, value in optimizer.state.get(weight, {}).items():
            if isinstance(value, Tensor):
                tensors[TensorKey(f"{entry} of {name}", TensorRole.OPTIMIZER_STATE, name)] = value
    return tensors


def _compare(eager: Step, backend: Step) -> list[TensorCheck]:
    eager.variant.activate()
    optimizer = eager.subject.optimizer
    assert optimizer is not None
    updated = set(map(id, traversal.optimized_by(optimizer)))
    trained = eager.subject.trained.items()
    weights = _chosen({name: weight for name, weight in trained if id(weight) in updated})
    tensors = _tensors(optimizer, weights)
    before = {key: tensor.detach().clone() for key, tensor in tensors.items()}
    gradients: dict[str, Tensor] = {}

    def after_one_step(step: Step) -> dict[TensorKey, Tensor]:
        with step.grad_mode():
            step.backward(step.forward(step.subject.calls[0]))
            for name, weight in weights.items():
                if weight.grad is not None:
                    weight.grad.copy_(gradients.setdefault(name, weight.grad.clone()))
            step.update()
        eager.variant.activate()
        after = {key: tensor.detach().clone() for key, tensor in tensors.items()}
        for key, tensor in tensors.items():
            tensor.data.copy_(before[key])
        return after

    return _rows(before, after_one_step(eager), after_one_step(backend))


def _rows(
    before: Mapping[TensorKey, Tensor],
    expected: Mapping[TensorKey, Tensor],
    got: Mapping[TensorKey, Tensor],
) -> list[TensorCheck]:
    return [
        _row(key, before[key], expected[key], got[key])
        for key in before
        if expected[key].is_floating_point() and expected[key].isfinite().all()
    ]


def _row(key: TensorKey, before: Tensor, expected: Tensor, got: Tensor) -> TensorCheck:
    """A weight's error is measured against its update, which is far smaller than the weight."""
    distance = float((got.double() - expected.double()).norm())
    scale = float(expected.double().norm())
    allowed = max(MARGIN * tolerance(expected.dtype), _MOMENT_TOLERANCE) * scale
    if key.role is TensorRole.UPDATE:
        rounding = torch.finfo(expected.dtype).eps * scale
        scale = max(float((expected.double() - before.double()).norm()), rounding)
        allowed = GROSS_ERROR * scale + rounding
    error, limit = (distance / scale, allowed / scale) if scale else (None, None)
    if distance <= allowed:
        return TensorCheck.of(key, TensorOutcome.PASSED, error or 0.0, limit)
    if error is None or not got.isfinite().all():
        return TensorCheck.of(key, TensorOutcome.FAILED, reason="differs from eager's")
    reason = f"differs from eager's by {error:.2g} of its norm"
    return TensorCheck.of(key, TensorOutcome.FAILED, error, limit, reason)
