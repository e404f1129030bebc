"""Parameters that only the backend's side has, such as a fused optimizer or channels_last.

Both sides still share one model. The changes are part of the backend's variant, so they are made
when its turn begins and undone when it ends, outside the timed region. Eager therefore stays
exactly as the user set it up, and the check and the timing compare with that.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import torch

from compiletui.profiling.capture.device import precision
from compiletui.profiling.capture.hooks import live
from compiletui.profiling.capture.model import storages
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes.variant import StepCountersOnDevice, Variant, assigned
from compiletui.workloads.parameters import Value


class Overrides:
    """Applies a cell's changed parameters to its backend's side."""

    def __init__(self, params: Mapping[str, Value]) -> None:
        self.params = params
        self._layout: _ChannelsLast | None = None

    @property
    def lower_precision(self) -> torch.dtype | None:
        """The type whose rounding they bring in. TF32 has the mantissa of float16."""
        return self._autocast or (torch.float16 if "matmul" in self.params else None)

    @property
    def spare_bytes(self) -> int:
        """The memory of the copies that the other side uses, which a real job would not have."""
        return self._layout.spare_bytes if self._layout else 0

    def applied_to(self, step: Step) -> Step:
        if not self.params:
            return step
        subject = step.subject
        variant = self.added_to(step.variant, [subject.optimizer] if subject.optimizer else [])
        if self.params.get("channels_last"):
            self._layout = _ChannelsLast(subject)
            variant.changes.insert(0, self._layout)
        changed = step.on(subject.calls)
        changed.variant = variant
        changed.subject.autocast = self._autocast or subject.autocast
        return changed

    def added_to(self, variant: Variant, optimizers: Iterable[torch.optim.Optimizer]) -> Variant:
        """The variant with the changes that a live script can take too."""
        changes = list(variant.changes)
        if "matmul" in self.params:
            changes.append(functools.partial(precision.tf32_matmul_set, True))
        if self.params.get("cudnn_benchmark"):
            changes.append(functools.partial(assigned, torch.backends.cudnn, "benchmark", True))
        if "optimizer" in self.params:
            for each in optimizers:
                if "fused" in each.defaults:
                    changes += [functools.partial(_fused, each), StepCountersOnDevice(each)]
        return replace(variant, changes=changes)

    @property
    def _autocast(self) -> torch.dtype | None:
        return getattr(torch, str(self.params["autocast"])) if "autocast" in self.params else None


@contextlib.contextmanager
def _fused(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Makes the optimizer step as one built with `fused=True` does, on the same moments."""
    groups = list(optimizer.param_groups)
    before = [{name: group[name] for name in ("fused", "foreach")} for group in groups]
    for group in groups:
        group.update(fused=True, foreach=None)
    try:
        # A gradient scaler then leaves it to the kernel to skip a step, and does not wait for it.
        with live.unscaling_by_itself(optimizer):
            yield
    finally:
        for group, settings in zip(groups, before, strict=True):
            group.update(settings)


class _ChannelsLast:
    """Points 4-D weights, inputs and optimizer moments at NHWC copies of themselves.

    The copies are kept between turns, because a CUDA graph needs the same addresses each time.
    """

    def __init__(self, subject: BuiltWorkload) -> None:
        tensors = {id(tensor): tensor for tensor in (*subject.tensors.values(), *subject.moments)}
        self._copies = [
            (tensor, torch.empty_like(tensor, memory_format=torch.channels_last))
            for tensor in tensors.values()
            if tensor.dim() == 4 and storages.is_plain(tensor)
        ]
        self.spare_bytes = storages.size_of(copy for _, copy in self._copies)

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        originals = [tensor.data for tensor, _ in self._copies]
        for tensor, copy in self._copies:
            tensor.data = copy.copy_(tensor.data)
        try:
            yield
        finally:
            for (tensor, copy), original in zip(self._copies, originals, strict=True):
                # An expanded tensor cannot be written to, by the step or by us.
                if 0 not in original.stride():
                    original.copy_(copy)
                tensor.data = original
