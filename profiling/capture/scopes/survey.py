"""Watching one eager step, to learn which modules it calls and what computes its loss."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any, Self

import torch
from torch import Tensor, nn

from compiletui.profiling.capture import python_profiler, sources
from compiletui.profiling.capture.hooks import frames
from compiletui.profiling.capture.hooks.tensors import uncompiled
from compiletui.profiling.capture.scopes.references import FunctionReference, reference_to

_FUNCTIONAL = torch.nn.functional.__file__

Loss = nn.Module | FunctionReference


@dataclass(frozen=True)
class _ScalarCall:
    """A call that returned a loss. It lasted from event `first` to event `last`."""

    callee: Loss
    first: int
    last: int


class Survey:
    """Follows this thread's calls. Use it in a `with` block, or call `start` and `stop`."""

    def __init__(self) -> None:
        self.outermost: dict[nn.Module, None] = {}
        """The modules that were called from outside any module, in order."""
        self._module_call = frames.TorchFrames().module_call
        self._began: dict[FrameType, int] = {}
        self._module_calls: list[tuple[int, nn.Module]] = []
        self._scalar_calls: list[_ScalarCall] = []
        self._events = self._depth = 0
        self._previous: Any = None

    def start(self) -> None:
        self._previous = sys.getprofile()
        sys.setprofile(self._on_event)

    def stop(self) -> None:
        python_profiler.resume(self._previous)
        self._began.clear()
        self._depth = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def losses(self, blocks: Collection[nn.Module]) -> list[Loss]:
        """The outermost calls that returned a loss, and neither ran a block nor ran inside one.

        In a Hugging Face model, `forward` runs the blocks and then calls `ForCausalLMLoss`, which
        calls `cross_entropy`. All three return the loss, and `ForCausalLMLoss` is chosen.
        """
        in_blocks = {module for block in blocks for module in block.modules()}
        block_events = [event for event, module in self._module_calls if module in in_blocks]
        chosen: dict[object, Loss] = {}
        covered_until = -1
        for call in sorted(self._scalar_calls, key=lambda call: call.first):
            runs_block = any(call.first <= event <= call.last for event in block_events)
            if call.first > covered_until and not runs_block and not self._within(call, blocks):
                covered_until, callee = call.last, call.callee
                chosen[callee if isinstance(callee, nn.Module) else callee.key] = callee
        return list(chosen.values())

    def _within(self, call: _ScalarCall, blocks: Collection[nn.Module]) -> bool:
        """A module's call and its return are both logged, so an odd count means it is running."""
        before = [m for event, m in self._module_calls if event < call.first and m in blocks]
        return len(before) % 2 == 1

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and self._is_followed(frame):
            self._on_call(frame)
            self._events += 1
        elif event == "return" and frame in self._began:
            self._on_return(frame, result)
            self._events += 1

    def _is_followed(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        is_function = file == _FUNCTIONAL or sources.is_model_code(file)
        if not (is_function or frame.f_code is self._module_call):
            return False
        # A checkpoint calls modules again during the backward pass.
        return frames.running_sequence_number() is None

    def _on_call(self, frame: FrameType) -> None:
        self._began[frame] = self._events
        if frame.f_code is self._module_call:
            module = self._log_module(frame)
            if not self._depth:
                self.outermost[module] = None
            self._depth += 1

    def _on_return(self, frame: FrameType, result: object) -> None:
        first = self._began.pop(frame)
        module = None
        if frame.f_code is self._module_call:
            module = self._log_module(frame)
            self._depth -= 1
        if not _is_loss(result):
            return
        callee = reference_to(frame) if module is None else module
        if callee is not None:
            self._scalar_calls.append(_ScalarCall(callee, first, self._events))

    def _log_module(self, frame: FrameType) -> nn.Module:
        """Returns the module. A compiled one's wrapper is not logged, since it calls the module."""
        called = frame.f_locals["self"]
        module = uncompiled(called)
        if module is called:
            self._module_calls.append((self._events, module))
        return module


def _is_loss(result: object) -> bool:
    """Whether it is a scalar that can be trained on, or a tuple or dict that holds one."""
    if isinstance(result, Mapping):
        result = tuple(result.values())
    values = result if isinstance(result, tuple) else (result,)
    return any(map(_is_trainable_scalar, values))


def _is_trainable_scalar(value: object) -> bool:
    if not isinstance(value, Tensor) or value.dim() or not value.is_floating_point():
        return False
    return value.requires_grad or not torch.is_grad_enabled()
