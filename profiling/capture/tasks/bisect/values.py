"""Finding the line at which Dynamo's graph stops computing what eager does.

Such a fault is in the graph already, so compiling less of the graph cannot show where. But a graph
that no backend has touched runs eager's own kernels, and watching it changes nothing. So eager's
values are collected, and the graph is run one operator at a time. A value that eager never had is
blamed on the operator that made it, unless an input was such a value too, which then passes its
blame on. A value that eager did have carries no blame: code that takes another route to the same
result when it is compiled is therefore not accused.
"""

import contextlib
import functools
import inspect
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.check import judge, sketch
from compiletui.profiling.capture.hooks.bisecting import contents
from compiletui.profiling.capture.hooks.tensors import version
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import SEED
from compiletui.profiling.capture.tasks.bisect.graphs import TracedGraph
from compiletui.profiling.capture.tasks.bisect.trials import Trials, run_once
from compiletui.profiling.records.jobs.bisection import CodePlace
from compiletui.profiling.records.labels import Phase

_NUMBERS_KEPT = 32
_Blame = tuple[int, CodePlace]
"""A place, after the number of the blame, so that the earliest can be chosen."""


class EagerValues:
    """A few numbers for each tensor that eager made, and the lines that it ran inside a module."""

    def __init__(self) -> None:
        self._by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        self.lines: list[tuple[str, int]] = []
        self.is_inside = False

    def add(self, result: Any) -> None:
        for tensor in traversal.tensors_in(result):
            self._by_shape[tensor.shape].append(_fingerprint(tensor))
        if self.is_inside:
            self._note_running_line()

    def _note_running_line(self) -> None:
        for frame, number in traceback.walk_stack(inspect.currentframe()):
            if sources.is_model_code(frame.f_code.co_filename):
                line = frame.f_code.co_filename, number
                if self.lines[-1:] != [line]:
                    self.lines.append(line)
                return

    def holds(self, result: Any) -> bool:
        return all(map(self._holds, traversal.tensors_in(result)))

    def _holds(self, tensor: Tensor) -> bool:
        if not (known := self._by_shape.get(tensor.shape)):
            return False
        ours = _fingerprint(tensor)
        allowed = judge.tolerance(tensor.dtype) if tensor.is_floating_point() else 0.0
        return bool((torch.stack(known) - ours).norm(dim=1).min() <= allowed * ours.norm())


def _fingerprint(tensor: Tensor) -> Tensor:
    kept = sketch.of(tensor)
    buckets = (kept.buckets if kept.specials is None else kept.buckets + kept.specials).double()
    return _projection()[:, : len(buckets)] @ buckets[: sketch.BUCKETS]


@functools.cache
def _projection() -> Tensor:
    shape, generator = (_NUMBERS_KEPT, sketch.BUCKETS), torch.Generator().manual_seed(SEED)
    return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")


class BlameTracker:
    """Follows values that eager never had, through the graphs of one step."""

    def __init__(self, eager: EagerValues, phase: Phase) -> None:
        self._eager, self._phase, self._count = eager, phase, 0
        self._escaped: list[_Blame] = []
        self._awaiting: dict[Any, _Blame] = {}
        """For autograd's nodes that have yet to run, the blame of the gradient sent to them."""
        self._seen: set[Any] = set()
        self.places: list[CodePlace] = []

    @property
    def culprit(self) -> CodePlace | None:
        """The earliest place whose error left the graphs."""
        blames = [*self._escaped, *self._awaiting.values()]
        return min(blames, key=lambda blame: blame[0])[1] if blames else None

    def build(self, graph: TracedGraph) -> Callable[..., Any]:
        return lambda *args: _Stepper(graph, self).run(*args)

    def after(self, place: CodePlace, result: Any, inherited: list[_Blame]) -> _Blame | None:
        """The blame of an operator's result."""
        self.places.append(place)
        if self._phase is Phase.FORWARD:
            return None if self._eager.holds(result) else self._blame(place, inherited)
        new = [tensor.grad_fn for tensor in traversal.tensors_in(result)]
        while new:
            node = new.pop()
            if node is not None and node not in self._seen and node.next_functions:
                self._seen.add(node)
                node.register_hook(functools.partial(self._after_backward, node, place))
                new += [earlier for earlier, _ in node.next_functions]
        return None

    def note_inputs(self, inputs: Any) -> None:
        self._seen.update(tensor.grad_fn for tensor in traversal.tensors_in(inputs))

    def escape(self, blames: list[_Blame]) -> None:
        self._escaped += blames

    def _after_backward(self, node: Any, place: CodePlace, made: Any, received: Any) -> None:
        inherited = self._awaiting.pop(node, None)
        blames = [inherited] if inherited and not self._eager.holds(received) else []
        for (earlier, _), gradient in zip(node.next_functions, made, strict=True):
            if earlier is not None and not self._eager.holds(gradient):
                others = [self._awaiting[earlier]] if earlier in self._awaiting else []
                self._awaiting[earlier] = self._blame(place, [*blames, *others])

    def _blame(self, place: CodePlace, inherited: list[_Blame]) -> _Blame:
        self._count += 1
        return min([*inherited, (self._count, place)], key=lambda blame: blame[0])


class _Stepper(fx.Interpreter):
    def __init__(self, graph: TracedGraph, tracker: BlameTracker) -> None:
        super().__init__(graph.module)
        self._operators, self._tracker = graph.operators, tracker
        self._blames: dict[fx.Node, _Blame | None] = {}

    def run_node(self, n: fx.Node) -> Any:
        inputs = {arg: self.env[arg] for arg in n.all_input_nodes}
        inherited = [blame for arg in inputs if (blame := self._blames.get(arg))]
        versions = {arg: version(t) for arg, t in inputs.items() if isinstance(t, Tensor)}
        self._tracker.note_inputs(list(inputs.values()))
        result = super().run_node(n)
        if n.op == "output":
            changed = (b for node, b in self._blames.items() if b and node.op == "placeholder")
            self._tracker.escape([*inherited, *changed])
        elif n not in self._operators:
            self._blames[n] = inherited[0] if inherited else None
        else:
            written = [arg for arg, before in versions.items() if version(inputs[arg]) != before]
            made = [result, *(inputs[arg] for arg in written)]
            blame = self._tracker.after(self._operators[n].place, made, inherited)
            self._blames |= dict.fromkeys([n, *written], blame)
        return result


def departure(
    trials: Trials, step: Step, module: nn.Module | None, phase: Phase
) -> CodePlace | tuple[str, int] | None:
    """Where `step`, whose graphs lie inside `module`, departs from eager on any of its inputs."""
    try:
        for index in range(len(step.subject.calls)):
            eager = EagerValues()
            with _marking(module, eager), contents.watching_operators(eager.add):
                run_once(trials.suspect.eager, index)
            tracker = BlameTracker(eager, phase)
            with trials.building(tracker.build, step):
                run_once(step, index)
            if found := _one_sided_line(tracker, eager.lines) or tracker.culprit:
                return found
    finally:
        sketch.release()
    return None


def _one_sided_line(
    tracker: BlameTracker, lines: list[tuple[str, int]]
) -> CodePlace | tuple[str, int] | None:
    """A line that only one side runs. Leaving an operator out makes no new value to blame."""
    named = [(sources.public_name(file), line) for file, line in lines]
    traced = {(place.file, place.line) for place in tracker.places}
    skipped = [index for index, line in enumerate(named) if line not in traced]
    blamed = tracker.culprit
    if blamed:
        # Its input may have been wrong, because the line just before it was skipped.
        for index in skipped:
            if named[index + 1 : index + 2] == [(blamed.file, blamed.line)]:
                return lines[index]
        return None
    for place in tracker.places:
        if (place.file, place.line) not in named:
            return place
    return lines[skipped[-1]] if skipped else None


@contextlib.contextmanager
def _marking(module: nn.Module | None, eager: EagerValues) -> Iterator[None]:
    eager.is_inside = module is None
    with contextlib.ExitStack() as hooks:
        if module is not None:
            mark = functools.partial(setattr, eager, "is_inside")
            hooks.enter_context(module.register_forward_pre_hook(lambda *_: mark(True)))
            hooks.enter_context(module.register_forward_hook(lambda *_: mark(False)))
        yield
