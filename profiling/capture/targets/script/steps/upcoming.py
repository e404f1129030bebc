"""Reading ahead in a running script, to tell whether it will train.

A Trainer makes its optimizer only when it begins to train. Nothing that has run by then tells
`trainer.evaluate(); trainer.train()` from a script that only evaluates.
"""

import dis
import inspect
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType

import torch
from torch import nn

from compiletui.profiling.capture import sources


class UpcomingTraining:
    """What the user's code on this thread's stack goes on to, from a call of `model`.

    Backward passes may come first and train nothing, as when gradients choose an initialization.
    """

    def __init__(self, model: object) -> None:
        self._model = model
        self._first_sum: float | None = None
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        own = [frame for frame in frames if sources.is_users_code(frame.f_code.co_filename)]
        upcoming = [_upcoming_names(frame) for frame in own]
        self._makes_optimizer = any(map(_goes_on_to_an_optimizer, own, upcoming))
        has_backward = any("backward" in names for names in upcoming)
        self.is_awaited = self._makes_optimizer or (has_backward and not torch.is_grad_enabled())

    def backward_begins(self) -> None:
        if self.is_awaited:
            self.is_awaited = self._makes_optimizer and self._has_same_weights()

    def _has_same_weights(self) -> bool:
        """False for a model that is updated by hand, and where that cannot be seen."""
        weights = self._model.parameters() if isinstance(self._model, nn.Module) else ()
        trained = [each for each in weights if type(each) is nn.Parameter and each.requires_grad]
        if not trained or (trained[-1].is_cuda and torch.cuda.is_current_stream_capturing()):
            return False
        total = trained[-1].detach().abs().sum(dtype=torch.float64).item()
        if self._first_sum is None:
            self._first_sum = total
        return total == self._first_sum


def _goes_on_to_an_optimizer(frame: FrameType, upcoming: set[str]) -> bool:
    everywhere = {*frame.f_code.co_names, *frame.f_globals}
    if any(name.endswith("Trainer") for name in everywhere) and upcoming & {"train", "fit"}:
        return True
    classes = filter(inspect.isclass, map(frame.f_globals.get, upcoming))
    return "optim" in upcoming or any(torch.optim.Optimizer in each.__mro__ for each in classes)


def _upcoming_names(frame: FrameType) -> set[str]:
    """Those in the rest of the frame's code, and in the user's functions that it names."""
    names: set[str] = set()
    unread = list(_names_after(frame.f_code, frame.f_lasti))
    while unread:
        name = unread.pop()
        function = frame.f_globals.get(name)
        is_new_function = name not in names and inspect.isfunction(function)
        if is_new_function and function and sources.is_users_code(function.__code__.co_filename):
            unread += _names_after(function.__code__)
        names.add(name)
    return names


def _names_after(code: CodeType, offset: int = -1) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.offset <= offset:
            continue
        if isinstance(instruction.argval, CodeType):
            yield from _names_after(instruction.argval)
        elif instruction.opcode in dis.hasname:
            yield instruction.argval
