"""What a script has set that shapes its training: hyperparameters, arithmetic and safeguards."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from compiletui.profiling.capture.device import precision
from compiletui.profiling.capture.model import instances
from compiletui.profiling.records.versions.trajectory import ROUNDING

_NOT_HYPERPARAMETERS = {
    "params",
    "param_names",
    "foreach",
    "fused",
    "capturable",
    "differentiable",
    "initial_lr",
    "step",
}
_SCHEDULER_PROGRESS = {"last_epoch", "best", "num_bad_epochs", "cooldown_counter", "T_cur", "T_i"}
_SUBTLE_SETTINGS = {"approximate", "eps", "max_norm", "min_val", "max_val", "threshold"}
_CONVOLVING = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.RNNBase)
_HALF_TYPES = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


def hyperparameters(group: Mapping[str, Any]) -> Iterator[tuple[str, float | Tensor]]:
    """A tensor is copied on its device, so that a CUDA graph reads it anew in each replay."""
    for name, value in group.items():
        if name in _NOT_HYPERPARAMETERS:
            continue
        if name == "decoupled_weight_decay" and not group.get("weight_decay"):
            continue
        parts = {name: value}
        if isinstance(value, tuple | list):
            parts = {f"{name}[{index}]": item for index, item in enumerate(value)}
        for key, item in parts.items():
            if isinstance(item, Tensor) and item.numel() == 1:
                yield key, item.detach().clone()
            elif isinstance(item, int | float):
                yield key, float(item)


def layer_settings(modules: Iterable[nn.Module]) -> dict[str, str]:
    """The values that torch's own layers have of settings whose effect can begin very small."""
    values: dict[str, set[str]] = defaultdict(set)
    for module in modules:
        if type(module).__module__.startswith("torch.nn."):
            for name in _SUBTLE_SETTINGS & vars(module).keys():
                values[f"{type(module).__name__}'s {name}"].add(str(vars(module)[name]))
    return {name: " or ".join(sorted(found)) for name, found in values.items()}


def schedulers() -> list[str]:
    """Each that is alive, with its settings."""
    return [_with_settings(scheduler) for scheduler in instances.alive(LRScheduler)]


def _with_settings(scheduler: LRScheduler) -> str:
    settings = []
    for name, value in vars(scheduler).items():
        is_setting = not name.startswith("_") and name not in _SCHEDULER_PROGRESS
        if is_setting and (type(value) in (int, float) or name == "milestones"):
            shown = sorted(value) if isinstance(value, dict) else value
            settings.append(f"{name}={shown}")
    return f"{type(scheduler).__name__}({', '.join(settings)})"


class Arithmetic:
    """The coarsest arithmetic that has been seen, with gradients and without."""

    def __init__(self, in_float32: bool) -> None:
        """With `in_float32`, it turns autocast and TF32 off."""
        self._in_float32 = in_float32
        self._seen: dict[bool, set[str]] = {True: {"float32"}, False: {"float32"}}

    def coarsest(self, trains: bool) -> str:
        """An evaluation's does not count for a job that trains."""
        seen = self._seen[True] if trains else self._seen[True] | self._seen[False]
        return max(sorted(seen), key=ROUNDING.__getitem__)

    def note_type(self, dtype: torch.dtype) -> None:
        if dtype in _HALF_TYPES:
            self._seen[torch.is_grad_enabled()].add(_HALF_TYPES[dtype])

    def allows_autocast(self, dtype: torch.dtype) -> bool:
        if not self._in_float32:
            self.note_type(dtype)
        return not self._in_float32

    def before_call(self, modules: Iterator[nn.Module]) -> None:
        """`modules` are those that may run. They are only looked at if that matters."""
        if self._in_float32:
            precision.turn_tf32_off()
        seen = self._seen[torch.is_grad_enabled()]
        if "tf32" in seen or not torch.cuda.is_initialized():
            return
        convolving = (each for each in modules if isinstance(each, _CONVOLVING))
        if precision.tf32_matmul() or (precision.tf32_convolution() and any(convolving)):
            seen.add("tf32")
