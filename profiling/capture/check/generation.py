"""Checks a loop that makes discrete choices, such as `generate`, by teacher forcing.

When two tokens are nearly tied, rounding picks one, and every later token differs. So the model's
own outputs are compared, call by call, and are then overwritten with eager's. Every run therefore
follows eager's tokens, and each decoding step is checked on the same input.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from compiletui.profiling.capture.check import sketch
from compiletui.profiling.capture.check.observer import Observer
from compiletui.profiling.capture.check.randomness import Verdicts
from compiletui.profiling.capture.check.rounding import SensitivityTest
from compiletui.profiling.capture.hooks import rebuild
from compiletui.profiling.capture.model import storages, traversal, workload
from compiletui.profiling.records.measurements import TensorKey, TensorRole

_FORCED = "the outputs of each call of the model, with both sides on eager's own tokens"
_HOST_SHARE = 1 / 8


class _Teacher:
    """Keeps the outputs of eager's first run, and writes them over those of every later run."""

    def __init__(self, modules: list[nn.Module]) -> None:
        self._modules = modules
        self._kept: dict[str, Tensor] = {}
        self._room = _HOST_SHARE * storages.free_bytes(torch.device("cpu"))
        self._runs = self._calls = 0
        self.has_seen_output = False

    @contextlib.contextmanager
    def __call__(self, _: object, values: dict[TensorKey, Any]) -> Iterator[None]:
        self._runs, self._calls = self._runs + 1, 0
        with contextlib.ExitStack() as stack:
            for module in self._modules:
                on_output = functools.partial(self._on_output, values)
                stack.enter_context(rebuild.watching_output(module, on_output))
            yield

    def _on_output(self, values: dict[TensorKey, Any], output: Any) -> None:
        self._calls += 1
        # One level reaches the logits, and leaves a KV cache alone.
        for path, leaf in traversal.leaves(output, "output", deepest=0):
            if not (isinstance(leaf, Tensor) and leaf.is_floating_point()):
                continue
            name = f"{path} of model call {self._calls}"
            values[TensorKey(name, TensorRole.OUTPUT)] = sketch.of(leaf)
            self.has_seen_output = True
            if self._runs == 1 and leaf.nbytes <= self._room:
                self._room -= leaf.nbytes
                self._kept[name] = leaf.detach().to("cpu", copy=True)
            elif name in self._kept and self._kept[name].shape == leaf.shape:
                leaf.data.copy_(self._kept[name])


def compare(observer: Observer, sensitivity: SensitivityTest) -> Verdicts | None:
    """None if the timed build's calls of the model cannot be watched."""
    subject = observer.eager.subject
    if isinstance(subject.function, nn.Module) or observer.eager.trains or not subject.modules:
        return None
    teacher = _Teacher(workload.roots(subject))
    forced = observer.under(teacher)
    expected = forced.run(observer.eager)
    was_called = teacher.has_seen_output
    with rebuild.refusing_to_compile():
        try:
            got = forced.run(observer.backend)
        except Exception as error:
            print(f"The model's calls cannot be watched: {type(error).__name__}: {error}")
            return None
    saw_the_same = got.values.keys() == expected.values.keys()
    if not (was_called and saw_the_same and expected.generators == got.generators):
        return None
    return Verdicts(sensitivity.compare(forced, expected, got).rows(), _FORCED)
