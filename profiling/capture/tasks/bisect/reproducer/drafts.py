"""What a reproducer might hold, from the least to the most: operators, a module, or the step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, fx, nn

from compiletui.nouns import counted
from compiletui.profiling.capture.hooks.bisecting import interception
from compiletui.profiling.capture.hooks.tensors import version
from compiletui.profiling.capture.tasks.bisect.graphs import TracedGraph
from compiletui.profiling.capture.tasks.bisect.locate import Located
from compiletui.profiling.capture.tasks.bisect.reproducer.needs import Needs, names_in_running
from compiletui.profiling.capture.tasks.bisect.reproducer.script import Draft
from compiletui.profiling.capture.tasks.bisect.reproducer.source import SourceWriter
from compiletui.profiling.capture.tasks.bisect.reproducer.tensors import UnwritableError
from compiletui.profiling.capture.tasks.bisect.trials import Trials, run_once

_MOST_CALLS = 3


def each(trials: Trials, found: Located) -> Iterator[Callable[[], Draft]]:
    """A module or a step is tried first with only what its code names, then with all settings."""
    eager = trials.suspect.eager
    names = frozenset(names_in_running(lambda: run_once(eager, 0)))
    if found.operators:
        yield lambda: _of_operators(trials, found)
    makers: list[Callable[[Needs], Draft]] = [partial(_of_step, trials, found)]
    module = _module_around(trials, found)
    if module is not None and module is not eager.subject.function:
        makers.insert(0, partial(_of_module, trials, found, module))
    for keeps_settings in (False, True):
        for make in makers:
            yield partial(_with_all_it_names, make, Needs(names, keeps_settings))


def _with_all_it_names(make: Callable[[Needs], Draft], needs: Needs) -> Draft:
    """Code that is copied may name more than was known to be needed, and that may be code again."""
    while True:
        draft = make(needs)
        writer = draft.writer
        new = writer.named - needs.names
        if not needs.keeps_settings:
            new &= writer.left_out
        if not new:
            return draft
        needs = replace(needs, names=needs.names | writer.named)


def _of_operators(trials: Trials, found: Located) -> Draft:
    holds = f"{counted(len(found.operators), 'operator')} of the traced graph"
    draft = Draft(holds, SourceWriter(Needs()))
    subject, chosen = trials.backend.subject, frozenset(found.operators)
    first_code: str | None = None
    names: list[str] = []

    def recording(graph: TracedGraph, part: fx.GraphModule) -> Callable[..., Any]:
        def record(*args: Any) -> Any:
            nonlocal first_code, names
            if len(draft.calls) == _MOST_CALLS or first_code not in (None, part.code):
                return part(*args)
            if first_code is None:
                first_code = part.code
                draft.function, names = draft.writer.graph(part)
                draft.arguments = _arguments(trials, found)
                if graph.is_dynamic:
                    draft.arguments["dynamic"] = True
                draft.note_modes(subject.device)
            given = list(map(draft.writer.expression, args, names))
            versions = list(map(version, args))
            result = part(*args)
            for index, arg in enumerate(args):
                # Autograd forbids writing to a leaf, which is what the script makes of it.
                if isinstance(arg, Tensor) and arg.requires_grad and version(arg) > versions[index]:
                    given[index] += ".clone()"
            draft.calls.append(f"([{', '.join(given)}], {{}})")
            return result

        return record

    def build(graph: TracedGraph) -> Callable[..., Any]:
        return graph.with_compiled(chosen, partial(recording, graph))

    with trials.building(build):
        for index in range(min(len(subject.calls), _MOST_CALLS)):
            run_once(trials.backend, index, backward=False)
    return draft


def _of_module(trials: Trials, found: Located, module: nn.Module, needs: Needs) -> Draft:
    eager, name = trials.suspect.eager, trials.suspect.names[module]
    holds = f"the source of module {name or 'the model'} ({type(module).__name__})"
    draft = Draft(holds, SourceWriter(needs))
    draft.function = draft.writer.expression(module, "")
    draft.arguments = _arguments(trials, found)

    def record(_: nn.Module, args: Any, kwargs: Any) -> None:
        draft.note_modes(eager.subject.device)
        if len(draft.calls) < _MOST_CALLS:
            draft.calls.append(_call(draft, args, kwargs))

    with module.register_forward_pre_hook(record, with_kwargs=True):
        for index in range(min(len(eager.subject.calls), _MOST_CALLS)):
            run_once(eager, index, backward=False)
    if not draft.calls:
        raise UnwritableError(f"module {name} is not called as a module")
    return draft


def _of_step(trials: Trials, found: Located, needs: Needs) -> Draft:
    eager = trials.suspect.eager
    subject, draft = eager.subject, Draft("the source of the whole step", SourceWriter(needs))
    draft.function = draft.writer.expression(subject.function, "")
    draft.arguments = _arguments(trials, found)
    draft.calls = [_call(draft, call.args, call.kwargs) for call in subject.calls[:_MOST_CALLS]]
    with eager.grad_mode():
        draft.note_modes(subject.device)
    if subject.autocast and "autocast" not in draft.modes:
        draft.modes += f', torch.autocast("{subject.device.type}", {subject.autocast})'
    return draft


def _call(draft: Draft, args: Any, kwargs: Any) -> str:
    writer = draft.writer
    return f"({writer.expression(list(args), 'input')}, {writer.keywords(kwargs, 'input')})"


def _arguments(trials: Trials, found: Located) -> dict[str, Any]:
    """Those of `torch.compile`. Dynamo's own faults need no backend behind it."""
    graph = trials.graph_of(found.operators)
    arguments: dict[str, Any] = {"backend": "eager"}
    if graph and not found.is_dynamos:
        arguments = interception.compile_arguments(graph.compiler)
    return {k: v for k, v in arguments.items() if v} | trials.suspect.choice.dynamo_options


def _module_around(trials: Trials, found: Located) -> nn.Module | None:
    """The innermost module that holds all of the failing part."""
    places = [found.culprit, *(operator.place for operator in found.operators)]
    paths = {place.module if place else None for place in places}
    names = trials.suspect.names
    inside = [module for module, path in names.items() if path in paths]
    if None in paths or not inside:
        return None
    around = [module for module in names if set(inside) <= set(module.modules())]
    called = [module for module in around if not isinstance(module, nn.ModuleList | nn.ModuleDict)]
    return called[-1] if called else None
