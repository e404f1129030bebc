"""Noting an out-of-memory error while all that was alive still is."""

import re
import sys
import threading
import time
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.engine.steps import shapes_text
from compiletui.profiling.capture.hooks.watching import memory, training
from compiletui.profiling.capture.tasks.watch import alive, places, readings
from compiletui.profiling.capture.tasks.watch.rank import LiveRank
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.records.watch.events import (
    AllocatorFigures,
    MemoryFailure,
    MemoryPlace,
    ThreadStack,
)

_FIRST_PAUSE_S = 60.0
"""Finding what is alive takes up to a second, and some scripts catch the error in many steps."""
_REQUESTED = re.compile(r"ried to allocate ([\d.]+) (bytes|KiB|MiB|GiB)")
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_MARK = "_compiletui_failure"
_Frames = list[tuple[FrameType, int]]


class FailureLog:
    """Hears of each model call, of each error in a step, and of the one that ends the script."""

    def __init__(self, rank: LiveRank) -> None:
        self._rank = rank
        self._callee = 0
        """The id of the model that was last called."""
        self._shapes: dict[int, list[torch.Size]] = {}
        """Of each model's last call since the last stretch ended."""
        self._usual_shapes: dict[int, list[torch.Size]] = {}
        self._modes: tuple[bool, bool | None, bool] = (True, None, False)
        self._next_search, self._search_pause_s = 0.0, _FIRST_PAUSE_S
        self._observes = False
        self._observed: tuple[torch.device, MemoryFailure] | None = None
        """The allocator's latest failure. cuDNN meets some in passing, which never get out."""

    def note_call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        values = args[0].values() if args and type(args[0]) is dict else (*args, *kwargs.values())
        self._callee = id(callee)
        shapes = self._shapes[self._callee] = []
        for value in values:
            if type(value) is Tensor and not value.is_nested:
                shapes.append(value.shape)
        is_training = vars(callee).get("training")
        self._modes = torch.is_grad_enabled(), is_training, torch.is_autocast_enabled()

    def note_good_step(self) -> None:
        self._usual_shapes, self._shapes, self._observed = self._shapes, {}, None
        self.observe_allocator()

    def observe_allocator(self) -> None:
        """By the time that the error reaches Python, temporary tensors have been freed."""
        if not self._observes and torch.cuda.is_initialized():
            self._observes = True
            with self._rank.log.guarded("allocator failures"):
                # An allocation can fail between two graphs of compiled code.
                memory.on_failed_allocation(training.uncompiled(self._on_failed_allocation))

    def note_error(self, error: BaseException, is_fatal: bool) -> bool:
        """Whether it is a lack of memory. One error may come here several times."""
        if not failures.is_out_of_memory(error):
            return False
        earlier = vars(error).get(_MARK)
        device, failure = earlier or self._failure_of(error)
        failure = self._with_held(device, failure, is_fatal)
        vars(error)[_MARK] = device, failure
        self._rank.log.add("memory_failures", failure, replaces_last=earlier is not None)
        return True

    def note_exit(self) -> None:
        """The script may have caught an error that we never saw, only to exit."""
        if self._observed and self._observed[1].step == self._rank.steps:
            self._rank.log.add("memory_failures", self._observed[1])

    def _on_failed_allocation(self, index: int, size: int) -> None:
        with self._rank.log.guarded("allocator failures"):
            device = torch.device("cuda", index)
            failure = self._failure(device, size, places.frames_to(sys._getframe()))
            self._observed = device, self._with_held(device, failure)

    def _with_held(
        self, device: torch.device, failure: MemoryFailure, is_fatal: bool = False
    ) -> MemoryFailure:
        if failure.held or not (is_fatal or time.monotonic() > self._next_search):
            return failure
        self._next_search = time.monotonic() + self._search_pause_s
        self._search_pause_s *= 2
        allocated = failure.allocator.allocated if failure.allocator else None
        held = failure.held
        with self._rank.log.guarded("live tensors"):
            held = alive.held_on(device, allocated)
        return replace(failure, held=held)

    def _failure_of(self, error: BaseException) -> tuple[torch.device, MemoryFailure]:
        message, frames = str(failures.innermost(error)), places.frames_of(error)
        observed, self._observed = self._observed, None
        is_on_gpu = torch.cuda.is_initialized() and re.search("CUDA|CUBLAS|CUDNN", message)
        if is_on_gpu and observed:
            device, failure = observed
            if failure.step == self._rank.steps:
                # A backward pass fails in another thread, which has no Python stack.
                return device, replace(failure, where=self._where(frames), phase=_phase(frames))
        device = torch.device("cpu")
        if is_on_gpu:
            device = torch.device("cuda", torch.cuda.current_device())
        found = _REQUESTED.search(message)
        requested = int(float(found[1]) * _UNITS[found[2]]) if found else None
        return device, self._failure(device, requested, frames)

    def _failure(self, device: torch.device, size: int | None, frames: _Frames) -> MemoryFailure:
        on_gpu, figures = device.type == "cuda", None
        if on_gpu:
            with self._rank.log.guarded("allocator figures"):
                figures = _figures(device)
        grad_enabled, training, autocast = self._modes
        shapes = self._shapes.get(self._callee, [])
        usual = self._usual_shapes.get(self._callee, [])
        return MemoryFailure(
            MemoryPlace.GPU if on_gpu else MemoryPlace.HOST,
            self._rank.steps,
            time.time(),
            size,
            self._where(frames),
            allocator=figures,
            phase=_phase(frames),
            grad_enabled=grad_enabled,
            training=training,
            autocast=autocast,
            shapes=shapes_text(shapes),
            usual_shapes=shapes_text(usual),
            has_larger_inputs=_elements(shapes) > _elements(usual) > 0,
        )

    def _where(self, frames: _Frames) -> ThreadStack:
        return ThreadStack(threading.current_thread().name, self._rank.places.stack(frames))


def _figures(device: torch.device) -> AllocatorFigures:
    segments = memory.segments(device)
    blocks = [block for segment in segments for block in segment["blocks"]]
    free, total = torch.cuda.mem_get_info(device)
    return AllocatorFigures(
        torch.cuda.memory_allocated(device),
        torch.cuda.memory_reserved(device),
        max((block["size"] for block in blocks if block["state"] == "inactive"), default=0),
        free,
        total,
        readings.allowed_bytes(device, total),
        any(segment.get("is_expandable") for segment in segments),
    )


def _phase(frames: _Frames) -> Phase | None:
    """An optimizer's closure runs the other two passes, and a backward pass may run a module."""
    codes = [frame.f_code for frame, _ in frames]
    if any(code.co_name == "backward" and "/torch/" in code.co_filename for code in codes):
        return Phase.BACKWARD
    if any(code.co_name == "_call_impl" for code in codes):
        return Phase.FORWARD
    return Phase.OPTIMIZER if any("/torch/optim/" in code.co_filename for code in codes) else None


def _elements(shapes: list[torch.Size]) -> int:
    return sum(shape.numel() for shape in shapes)
