"""One trial: the step is built in some way, and the check says whether the fault is still there."""

import contextlib
import copy
import functools
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx, nn

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.check import checker
from compiletui.profiling.capture.hooks import switching
from compiletui.profiling.capture.hooks.bisecting import controls, interception
from compiletui.profiling.capture.model.state import random_state, restored
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import SEED, seed
from compiletui.profiling.capture.scopes.variant import EAGER, Variant
from compiletui.profiling.capture.tasks.bisect.graphs import TracedGraph, TracedOperator
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.records.measurements import Check, Outcome, TensorOutcome

Build = Callable[[TracedGraph], Callable[..., Any]]
"""Makes what runs in place of one of Dynamo's graphs."""


@dataclass(frozen=True)
class Suspect:
    """A step that is wrong or fails on a backend, and what it takes to try it in other ways."""

    eager: Step
    choice: BackendSpec
    step_on: Callable[[BackendSpec], Step]
    names: Mapping[nn.Module, str]
    """The path of each module, as `skip` takes it."""
    settings: checker.CheckSettings
    say: Callable[[str], None] = print


@dataclass(frozen=True)
class TrialOutcome:
    """How one build of the step fared."""

    passed: bool = False
    symptom: str | None = None
    """How it failed. A trial that could not be checked neither passes nor has a symptom."""
    phase: Phase = Phase.FORWARD
    error: float | None = None
    allowed: float | None = None
    raised: str | None = None
    """The name of the exception's type."""
    raised_at: tuple[str, int] | None = None

    def repeats(self, fault: "TrialOutcome") -> bool:
        """Whether it shows that fault. Wrong gradients alone do not explain a wrong output."""
        is_same_kind = self.symptom is not None and self.raised == fault.raised
        return is_same_kind and fault.phase in (self.phase, Phase.BACKWARD)


@dataclass
class Trials:
    """Runs trials of one suspect, and counts them."""

    suspect: Suspect
    count: int = 0
    operators: dict[TracedOperator, TracedGraph] = field(default_factory=dict)
    """Every operator that Dynamo has traced for `with_graphs`, in order."""
    has_dynamic_floats: bool = False
    """Whether any of those graphs has."""
    _build: Build | None = None
    _traced: Step | None = None

    @functools.cached_property
    def backend(self) -> Step:
        return self.suspect.step_on(self.suspect.choice)

    def whole(self, what: str, make_step: Callable[[], Step]) -> TrialOutcome:
        """Checks a step exactly as its backend compiles it."""
        self._forget()
        return self._check(what, make_step)

    def with_graphs(self, what: str, build: Build, step: Step | None = None) -> TrialOutcome:
        """Checks the step with `build` in place of the backend."""
        with self.building(build, step):
            return self._check(what, lambda: step or self.backend)

    @contextlib.contextmanager
    def building(self, build: Build, step: Step | None = None) -> Iterator[None]:
        """Dynamo's graphs are kept from one trial to the next, so a step is traced only once."""
        if self._traced is not (step or self.backend):
            self._forget()
        self._traced, self._build = step or self.backend, build
        with interception.intercepting(self._on_graph):
            yield

    def graph_of(self, operators: Sequence[TracedOperator]) -> TracedGraph | None:
        """The graph that holds the last of these operators. With none given, the first graph."""
        chosen = operators[-1] if operators else next(iter(self.operators), None)
        return self.operators[chosen] if chosen else None

    def changed_settings(self) -> dict[str, tuple[Any, Any]]:
        """The value and the default of each setting that the code or the cell's options changed."""
        self.backend.variant.activate()
        changed = controls.changed_settings()
        EAGER.activate()
        return changed

    def _forget(self) -> None:
        torch.compiler.reset()
        self._traced = None

    def _on_graph(
        self,
        graph: fx.GraphModule,
        compiler: interception.Compiler,
        find: interception.ModuleFinder,
    ) -> Callable[..., Any] | None:
        # Even in eager, torch traces `torch.cond` and `flex_attention` with Dynamo.
        if Variant.active is EAGER or LazyPart.is_running:
            return None
        traced = TracedGraph(graph, compiler, find, self.suspect.names)
        self.has_dynamic_floats |= traced.has_dynamic_floats
        for operator in traced.operators.values():
            self.operators.setdefault(operator, traced)
        built = functools.lru_cache(maxsize=1)(lambda build: build(traced))
        return lambda *args: built(self._build)(*args)

    def _check(self, what: str, make_step: Callable[[], Step]) -> TrialOutcome:
        self.count += 1
        self.suspect.say(f"Trial {self.count}: {what}")
        try:
            result = checker.check(self.suspect.eager, make_step(), self.suspect.settings)
            trial = _checked(result.check)
        except Exception as error:
            traceback.print_exception(error, limit=-3, chain=False)
            trial = _raised(error)
        print(f"  {trial.symptom or ('passes' if trial.passed else 'cannot be checked')}")
        return trial


def run_once(step: Step, index: int, backward: bool = True) -> bool:
    """Runs one seeded step and undoes it. Returns whether it drew random numbers."""
    subject = step.subject
    with restored(subject), step.grad_mode():
        seed(SEED, subject.device)
        before = random_state(subject.device)
        try:
            output = step.forward(subject.calls[index])
            if backward:
                step.backward(output)
        finally:
            EAGER.activate()
        return random_state(subject.device) != before


def _checked(check: Check) -> TrialOutcome:
    failed = [row for row in check.rows if row.outcome is TensorOutcome.FAILED]
    if check.outcome is not Outcome.FAILED:
        return TrialOutcome(check.outcome is Outcome.PASSED, error=check.max_error)
    in_forward = [row for row in failed if not row.role.is_gradient]
    worst = max(in_forward or failed, key=lambda row: row.error or 0.0)
    phase = Phase.FORWARD if in_forward else Phase.BACKWARD
    return TrialOutcome(False, check.reason, phase, worst.error, worst.allowed)


def _raised(error: Exception) -> TrialOutcome:
    codes = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    return TrialOutcome(
        symptom=failures.cause(error),
        phase=Phase.BACKWARD if Step.backward.__code__ in codes else Phase.FORWARD,
        raised=type(failures.innermost(error)).__name__,
        raised_at=failures.user_line(error),
    )


class LazyPart:
    """A part of a graph that is compiled when it is called, for the tensors that it then gets."""

    is_running = False

    def __init__(
        self, part: fx.GraphModule, compiler: interception.Compiler, whole: TracedGraph
    ) -> None:
        self._part, self._compiler, self._whole = part, compiler, whole
        self._builds: dict[object, Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        key = None if self._whole.is_dynamic else _signature(args)
        LazyPart.is_running = True
        try:
            if key not in self._builds:
                self._builds[key] = self._compiled(list(args))
            return self._builds[key](*args)
        finally:
            LazyPart.is_running = False

    def _compiled(self, args: list[Any]) -> Callable[..., Any]:
        part = fx.GraphModule(self._part, copy.deepcopy(self._part.graph))
        if not self._whole.is_dynamic:
            return self._compiler(part, args)
        if not self._whole.has_dynamic_shapes:
            interception.keep_shapes_static(part)

        # Only Dynamo can give a backend symbolic values, so it traces the part again.
        def backend(graph: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
            return self._compiler(graph, inputs)

        return switching.compile_ours(part.forward, backend=backend, dynamic=True)


def _signature(args: Iterable[Any]) -> tuple[object, ...]:
    """All about a call's arguments that compiled code may take for granted."""
    return tuple(
        (arg.shape, arg.dtype, arg.requires_grad, arg.layout is torch.strided and arg.stride())
        if isinstance(arg, Tensor)
        else repr(arg)
        for arg in args
    )


def compiling(
    operators: Iterable[TracedOperator],
    swap: Callable[[interception.Compiler], interception.Compiler] = lambda compiler: compiler,
) -> Build:
    """Compiles only these operators, with the step's own backend or what `swap` makes of it."""
    chosen = frozenset(operators)

    def build(graph: TracedGraph) -> Callable[..., Any]:
        return graph.with_compiled(chosen, lambda part: LazyPart(part, swap(graph.compiler), graph))

    return build


def compiling_floats_as_tensors(graph: TracedGraph) -> Callable[..., Any]:
    """Compiles the whole graph, as if the code had kept each float that changes in a tensor."""

    def build(part: fx.GraphModule) -> Callable[..., Any]:
        compiled = LazyPart(part, graph.compiler, graph)
        return lambda *args: compiled(*map(_in_a_tensor, args))

    return graph.with_compiled(frozenset(graph.operators.values()), build)


def _in_a_tensor(value: Any) -> Any:
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, float) else value
