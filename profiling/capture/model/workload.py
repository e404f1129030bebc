"""A workload, built and set up as its parameters ask. Both sides run this one copy of it."""

import copy
import functools
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from compiletui.errors import UsageError
from compiletui.profiling.capture.hooks.tensors import buffer_table, parameter_table
from compiletui.profiling.capture.model import storages, traversal
from compiletui.profiling.capture.model.loss import Loss
from compiletui.workloads.loader import Builder, Call
from compiletui.workloads.parameters import Mode, Value, with_defaults

SEED = 0

_OPTIMIZERS: dict[Value, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd-fused": functools.partial(torch.optim.SGD, fused=True),
    "adam-fused": functools.partial(torch.optim.Adam, fused=True),
    "adamw-fused": functools.partial(torch.optim.AdamW, fused=True),
}
# Small, so that a block of steps on one batch cannot drive the weights to infinity.
_LEARNING_RATE = 1e-6


@dataclass(eq=False)
class BuiltWorkload:
    """A callable with its inputs, and the settings of the step that is made from them."""

    function: Callable[..., Any]
    calls: list[Call]
    device: torch.device
    mode: Mode
    autocast: torch.dtype | None = None
    optimizer: torch.optim.Optimizer | None = None
    cotangents: dict[tuple[str, torch.Size], Tensor] = field(default_factory=dict)
    losses: dict[int, Loss] = field(default_factory=dict)
    """Where backward starts for each call, by the call's id. Eager's first step on it decides."""
    rewind: Callable[[], None] | None = None
    """Runs before every step, to put back a cache or a position that the last step advanced."""
    hook_tables: list[dict[int, Any]] = field(default_factory=list)
    """The hooks of a live script's modules. What they can reach is restored, but not compared."""

    @property
    def named_calls(self) -> dict[str, Call]:
        if len(self.calls) == 1:
            return {"input": self.calls[0]}
        return {f"inputs[{index}]": call for index, call in enumerate(self.calls)}

    def name_in_call(self, name: str, index: int) -> str:
        """An argument of the call that runs is `input[0]`, however many other calls there are."""
        return name.replace(f"inputs[{index}][", "input[") if len(self.calls) > 1 else name

    @functools.cached_property
    def modules(self) -> dict[str, nn.Module]:
        """Every module, by its dotted path. A lone root module's path is ""."""
        found = {id(m): (path, m) for path, m in self._found() if isinstance(m, nn.Module)}
        inside = {id(sub) for _, m in found.values() for sub in m.modules() if sub is not m}
        outer = [root for key, root in found.items() if key not in inside]
        seen: set[nn.Module] = set()
        modules: dict[str, nn.Module] = {}
        for name, root in outer:
            prefix = name if len(outer) > 1 else ""
            modules.update(root.named_modules(seen, prefix))
        return modules

    @property
    def inputs(self) -> dict[str, Tensor]:
        return {path: leaf for path, leaf in self._arguments() if isinstance(leaf, Tensor)}

    @property
    def weights(self) -> dict[str, Tensor]:
        """All the tensors that are not inputs: parameters, buffers and those in closures."""
        found = [(path, t) for path, t in traversal.held_by(self.function) if isinstance(t, Tensor)]
        for path, module in self.modules.items():
            own = vars(module) | parameter_table(module) | buffer_table(module)
            for name, value in own.items():
                if isinstance(value, Tensor):
                    found.append((f"{path}.{name}".lstrip("."), value))
        # A tensor with several names, such as a tied weight, keeps the last.
        by_id = {id(tensor): (name, tensor) for name, tensor in found}
        return dict(by_id.values())

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.weights | self.inputs

    @property
    def trained(self) -> dict[str, Tensor]:
        """The tensors that a backward pass gives a gradient."""
        return {name: t for name, t in self.tensors.items() if t.requires_grad and t.is_leaf}

    @property
    def moments(self) -> list[Tensor]:
        """The tensors in its optimizer's state."""
        states = self.optimizer.state.values() if self.optimizer else ()
        return [item for state in states for item in state.values() if isinstance(item, Tensor)]

    def cotangent(self, path: str, like: Tensor) -> Tensor:
        """The gradient that backward starts from, for an output that is not a loss.

        It is fixed and random. With ones, a final softmax or LayerNorm would pass back nothing.
        """
        key = path, like.shape
        if key not in self.cotangents:
            generator = torch.Generator(like.device).manual_seed(SEED + len(self.cotangents) + 1)
            self.cotangents[key] = torch.empty_like(like).normal_(generator=generator)
        return self.cotangents[key].to(like.dtype)

    def with_inputs(self, new: Mapping[int, Tensor]) -> list[Call]:
        """The calls with tensors replaced by id, in whatever containers they lie."""
        kept = {id(leaf): leaf for _, leaf in self._arguments() if isinstance(leaf, nn.Module)}
        return copy.deepcopy(self.calls, {**kept, **new})

    def _found(self) -> list[tuple[str, Any]]:
        return [*traversal.held_by(self.function), *self._arguments()]

    def _arguments(self) -> list[tuple[str, Any]]:
        found: list[tuple[str, Any]] = []
        for name, call in self.named_calls.items():
            found += [*traversal.leaves(call.args, name), *traversal.leaves(call.kwargs, name)]
        return found


def seed(value: int, device: torch.device | None = None) -> None:
    """Seeds the global generators. Given a device, it leaves those of other GPUs alone."""
    if device is None:
        torch.manual_seed(value)
    else:
        torch.default_generator.manual_seed(value)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(value)
    random.seed(value)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(value)


def build(builder: Builder, params: Mapping[str, Value], device: torch.device) -> BuiltWorkload:
    # A parameter that the workload's own function declares is left to that function.
    ours = {name: value for name, value in params.items() if not builder.declares(name)}
    options = with_defaults(ours)
    if "matmul" in ours:
        torch.set_float32_matmul_precision(str(ours["matmul"]))
    if options["cudnn_benchmark"]:
        torch.backends.cudnn.benchmark = True
    if threads := options["threads"]:
        torch.set_num_threads(int(str(threads)))
    seed(SEED)
    function, calls = builder.build(params, device)
    mode = Mode(str(params["mode"])) if params.get("mode") in list(Mode) else Mode.INFERENCE
    subject = BuiltWorkload(function, calls, device, mode, _dtype(options["autocast"]))
    target = None if builder.declares("device") else device
    convert(subject, target, _dtype(options["dtype"]))
    if options["channels_last"]:
        _to_channels_last(subject)
    if mode is Mode.INFERENCE:
        for root in roots(subject):
            root.eval()
    else:
        _prepare_training(subject, options["optimizer"])
    return subject


def convert(subject: BuiltWorkload, device: torch.device | None, dtype: torch.dtype | None) -> None:
    """Moves and casts the subject in place."""

    def differs(tensor: Tensor) -> bool:
        cast = dtype is not None and tensor.is_floating_point() and tensor.dtype != dtype
        return cast or (device is not None and tensor.device != device)

    for module in roots(subject):
        module.to(device=device, dtype=dtype)
    for tensor in subject.weights.values():
        if differs(tensor) and tensor.dim():
            tensor.data = storages.converted([tensor], device, dtype, False)[id(tensor)]
    inputs = [t for t in subject.inputs.values() if differs(t) or not t.is_leaf]
    if inputs:
        unchanged = {id(tensor): tensor for tensor in subject.inputs.values()}
        subject.calls = subject.with_inputs(
            unchanged | storages.converted(inputs, device, dtype, False)
        )


def roots(subject: BuiltWorkload) -> list[nn.Module]:
    """The modules that are not inside another."""
    return traversal.outermost(subject.modules.values())


def _dtype(name: Value) -> torch.dtype | None:
    dtype = getattr(torch, str(name), None)
    return dtype if isinstance(dtype, torch.dtype) else None


def _to_channels_last(subject: BuiltWorkload) -> None:
    def nhwc(tensor: Tensor) -> Tensor:
        if tensor.dim() != 4:
            return tensor
        laid_out = tensor.detach().to(memory_format=torch.channels_last)
        return laid_out.requires_grad_(tensor.requires_grad)

    for tensor in subject.weights.values():
        if tensor.dim() == 4:
            tensor.data = nhwc(tensor)
    subject.calls = subject.with_inputs({id(t): nhwc(t) for t in subject.inputs.values()})


def _prepare_training(subject: BuiltWorkload, optimizer: Value) -> None:
    for root in roots(subject):
        # A model in training mode may hold layers that its author froze with eval().
        if not root.training:
            root.train()
    if not subject.trained:
        for tensor in subject.inputs.values():
            tensor.requires_grad_(tensor.is_floating_point() or tensor.is_complex())
    if subject.mode is Mode.TRAIN and not subject.trained:
        raise UsageError("there is nothing to train: no parameter and no floating-point input")
    if subject.mode is Mode.TRAIN and optimizer in _OPTIMIZERS:
        weights = [tensor for tensor in subject.weights.values() if tensor.requires_grad]
        trained = weights or list(subject.trained.values())
        subject.optimizer = _OPTIMIZERS[optimizer](trained, lr=_LEARNING_RATE)
