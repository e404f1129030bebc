"""Marks the profile wherever the running code moves to another phase, module or source line.

`sys.settrace` is the one way to watch that leaves the kernels as they are: hooks and function
modes turn off fast paths and cause recompiles, and dispatch modes change the operators. It also
sees the lines of Inductor's generated code, and so which call site launches each kernel.
"""

import bisect
import contextlib
import functools
import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import frames
from compiletui.profiling.capture.hooks.graph_nodes import TracedNode
from compiletui.profiling.capture.hooks.provenance import CallSite, CompiledGraph, ProvenanceLog
from compiletui.profiling.capture.recorder import phases
from compiletui.profiling.capture.recorder.module_paths import ModulePaths
from compiletui.profiling.records.labels import (
    MARK_PREFIX,
    GraphNode,
    Labels,
    Mark,
    Phase,
    Site,
    SourceLocation,
)

_TraceFunction = Callable[[FrameType, str, Any], Any]
T = TypeVar("T")
_MOST_REPEATS = 1000


@dataclass(frozen=True)
class _FrameContext:
    """Where the program is while one frame runs."""

    place: SourceLocation
    phase: Phase = Phase.FORWARD
    closure: CodeType | None = None
    """Inside an optimizer's step: the code that returns to the forward pass."""
    scope: dict[str, Any] | None = None
    """The variables with which the innermost compiled frame began."""
    graph: CompiledGraph | None = None
    graph_call: int | None = None
    site: int | None = None
    call: CallSite | None = None
    """The call site that is running, and `region` the one whose function this frame runs."""
    region: CallSite | None = None
    unmarked_sites: tuple[int, ...] = ()
    own_place: bool = False
    in_operator: bool = False
    """A custom operator is one node of a graph, so its work belongs to the line that calls it."""


class Labeller:
    """Follows the calling thread with a trace function, and collects `Labels` for what it runs."""

    def __init__(
        self, provenance: ProvenanceLog, modules: ModulePaths, trained: Iterable[Tensor] = ()
    ) -> None:
        """`trained` are tensors that get gradients, other than the modules' own parameters."""
        self._provenance, self._modules, self._trained = provenance, modules, list(trained)
        self._torch = frames.TorchFrames()
        self._places: dict[SourceLocation, int] = {}
        self._sites: dict[Site, int] = {}
        self._marks: list[Mark] = []
        self._captured: set[int] = set()
        self._stack = [_FrameContext(SourceLocation())]
        self._frames: list[int] = []
        """The id of the frame that each context but the first belongs to."""
        self._graph_calls = 0
        self._forward_calls: dict[int, _FrameContext] = {}
        self._checkpoints: dict[int, SourceLocation] = {}
        self._created: list[tuple[int, SourceLocation]] = []
        """Each place that made autograd nodes, with the sequence number of its first one."""
        self._last_marked: tuple[object, ...] = ()
        self._repeats: Counter[tuple[int, int]] = Counter()
        """How often each line has run since the last module call or autograd node."""
        self._repeats_since = 0
        self._gradient_hooks: dict[int, Any] = {}
        self._undo = contextlib.ExitStack()

    def begin_step(self) -> None:
        """Starts to follow the code, including the functions that are already running."""
        self._stack, self._graph_calls, self._last_marked = self._stack[:1], 0, ()
        self._frames.clear()
        self._forward_calls.clear()
        self._created.clear()
        self._repeats.clear()
        with contextlib.ExitStack() as undo:
            # The backward pass must stay on this thread, which is the only one that is traced.
            undo.enter_context(torch.autograd.set_multithreading_enabled(False))
            undo.enter_context(frames.without_recompiles())
            undo.enter_context(frames.without_cuda_graph_replay())
            undo.callback(self._unhook_gradients)
            self._hook_gradients()
            self._mark()
            for frame, _ in reversed(list(traceback.walk_stack(inspect.currentframe()))):
                trace = self._on_call(frame, "call", None)
                if trace:
                    undo.callback(setattr, frame, "f_trace", frame.f_trace)
                    frame.f_trace = trace(frame, "line", None)
            undo.callback(sys.settrace, sys.gettrace())
            self._undo = undo.pop_all()
        sys.settrace(self._on_call)

    def end_step(self) -> None:
        self._undo.close()

    def mark_moment(self) -> int:
        """Repeats the mark in force, and returns the new one's number, which names this moment."""
        if self._marks:
            self._emit(self._marks[-1])
        return max(len(self._marks) - 1, 0)

    def files(self) -> set[str]:
        return {place.file for place in self._places if place.file}

    def labels(self) -> Labels:
        places = tuple(
            SourceLocation(
                self._modules.final(p.module), p.file and sources.public_name(p.file), p.line
            )
            for p in self._places
        )
        marks, sites, captured = tuple(self._marks), tuple(self._sites), sorted(self._captured)
        return Labels(places, marks, sites, tuple(captured), self._modules.classes())

    def _on_call(self, frame: FrameType, _: str, __: Any) -> _TraceFunction | None:
        code, context = frame.f_code, self._stack[-1]
        trace: _TraceFunction = self._on_return
        if code is context.closure:
            context = replace(context, phase=Phase.FORWARD, closure=None)
        if code is self._torch.graph_call:
            context = self._enter_graph(context, id(frame.f_locals["self"]))
        elif context.graph:
            is_generated = code.co_filename == context.graph.file and code.co_name != "<module>"
            if not is_generated or context.graph.cpp_wrapper:
                return None
            if context.call and context.call.inside is not None:
                context = replace(context, region=context.call)
            trace = self._on_generated_line
        elif context.phase is Phase.BACKWARD and not context.own_place:
            place = self._resumed_place(frame)
            if place is None:
                return None
            context = replace(context, place=place, own_place=True)
            if sources.is_model_code(code.co_filename):
                trace = self._on_line
        elif phase := phases.begun_by(frame):
            closure = phases.closure_of(frame) or context.closure
            context = replace(context, phase=phase, closure=closure, own_place=False)
        elif context.phase is Phase.OPTIMIZER or context.in_operator:
            return None
        elif code in self._torch.operator_calls:
            context = replace(context, in_operator=True)
        elif code is self._torch.checkpoint_start:
            self._checkpoints[id(frame.f_locals["self"])] = context.place
            return None
        elif code is self._torch.module_call:
            self._repeats.clear()
            path = self._path_of(frame.f_locals["self"])
            if path is None:
                return None
            context = replace(context, place=replace(context.place, module=path))
        else:
            if self._torch.is_compiled(code):
                context = replace(context, scope=_scope_of(frame))
            if sources.is_model_code(code.co_filename):
                trace = self._on_line
            elif context is self._stack[-1]:
                return None
        self._stack.append(context)
        self._frames.append(id(frame))
        self._mark()
        return trace

    def _resumed_place(self, frame: FrameType) -> SourceLocation | None:
        """If the backward pass returns to the model's code here: where the forward pass was."""
        if checkpoint := frames.recomputed_checkpoint(frame):
            return self._checkpoints.get(id(checkpoint))
        code = frame.f_code
        is_own = sources.is_model_code(code.co_filename) and frames.is_function_backward(frame)
        if not (is_own or frames.is_reentrant_checkpoint(code)):
            return None
        sequence = frames.running_sequence_number() or 0
        position = bisect.bisect_right(self._created, sequence, key=lambda entry: entry[0])
        return self._created[position - 1][1] if position else None

    def _on_return(self, frame: FrameType, event: str, _: Any) -> _TraceFunction:
        # A generator keeps its trace function from an earlier resumption that we followed.
        if event == "return" and self._frames[-1:] == [id(frame)]:
            self._frames.pop()
            self._stack.pop()
            self._mark()
        return self._on_return

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> _TraceFunction:
        if event == "line" and self._is_in_long_loop(frame):
            return self._on_line
        if event == "line" and self._frames[-1:] == [id(frame)]:
            context = self._stack[-1]
            place = SourceLocation(context.place.module, frame.f_code.co_filename, frame.f_lineno)
            self._stack[-1] = replace(context, place=place)
            self._mark()
        self._on_return(frame, event, argument)
        return self._on_line

    def _is_in_long_loop(self, frame: FrameType) -> bool:
        """A loop of plain Python may run millions of lines, and each mark costs 50 us or more.

        So its later rounds get none, and any operators in them count on the last line marked.
        """
        sequence = frames.next_sequence_number()
        if sequence != self._repeats_since:
            self._repeats.clear()
            self._repeats_since = sequence
        line = id(frame.f_code), frame.f_lineno
        self._repeats[line] += 1
        return self._repeats[line] > _MOST_REPEATS

    def _on_generated_line(self, frame: FrameType, event: str, argument: Any) -> _TraceFunction:
        context = self._stack[-1]
        if event == "line" and context.graph:
            region = context.region
            if region is None:
                found = context.graph.sites.get(frame.f_lineno)
            elif region.inside:
                found = region.inside.get(frame.f_lineno)
            else:
                found = region
            site = self._site_number(found, context.graph, context) if found else None
            self._stack[-1] = replace(context, site=site, call=found)
            self._mark()
        self._on_return(frame, event, argument)
        return self._on_generated_line

    def _on_gradient(self, module: str, _: Tensor) -> None:
        self._last_marked = ()
        place = _index(self._places, SourceLocation(module))
        self._emit(Mark(Phase.BACKWARD, place, 0, parameter=True))

    def _hook_gradients(self) -> None:
        """Marks the moment at which each parameter's gradient is stored."""
        owned = [
            (path, parameter)
            for path, module in reversed(self._modules.items())
            for parameter in module.parameters(recurse=False)
        ]
        for path, tensor in (*owned, *(("", tensor) for tensor in self._trained)):
            if tensor.requires_grad and id(tensor) not in self._gradient_hooks:
                hook = functools.partial(self._on_gradient, path)
                self._gradient_hooks[id(tensor)] = tensor.register_hook(hook)

    def _unhook_gradients(self) -> None:
        while self._gradient_hooks:
            self._gradient_hooks.popitem()[1].remove()

    def _path_of(self, module: object) -> str | None:
        known = len(self._modules)
        path = self._modules.path_of(module)
        if len(self._modules) > known:
            self._hook_gradients()
        return path

    def _enter_graph(self, context: _FrameContext, key: int) -> _FrameContext:
        graph = self._provenance.graphs.get(key)
        if graph and graph.backward:
            sequence = frames.running_sequence_number()
            forward = self._forward_calls.get(-1 if sequence is None else sequence, context)
            context = replace(forward, phase=context.phase, own_place=False)
        elif graph:
            # The autograd node of this call is the last one that was created.
            self._forward_calls[frames.next_sequence_number() - 1] = context
            nodes = self._provenance.captured.get(graph.region, ())
            self._captured |= {self._locate(node, context) for node in nodes}
        if graph and graph.cpp_wrapper:
            calls = {call.line: call for call in graph.sites.values()}.values()
            sites = (self._site_number(call, graph, context) for call in calls)
            context = replace(context, unmarked_sites=tuple(sites))
        self._graph_calls += 1
        self._repeats.clear()
        return replace(context, graph=graph, graph_call=self._graph_calls - 1)

    def _site_number(self, call: CallSite, graph: CompiledGraph, context: _FrameContext) -> int:
        origins = (
            GraphNode(n.name, self._locate(n, context), n.phase, n.operator) for n in call.nodes
        )
        site = Site(call.name, graph.name, call.line, call.library, tuple(origins))
        return _index(self._sites, site)

    def _locate(self, node: TracedNode, context: _FrameContext) -> int:
        """One compiled frame serves every instance of a class, so modules are found at run time."""
        module = context.place.module
        for expression in node.modules:
            path = self._path_of(frames.evaluate_source(expression, context.scope or {}))
            module = module if path is None else path
        file, line = node.source or (context.place.file, context.place.line)
        return _index(self._places, SourceLocation(module, file, line))

    def _mark(self) -> None:
        context = self._stack[-1]
        state = context.phase, context.place, context.graph_call, context.site, context.own_place
        if state != self._last_marked:
            self._last_marked = state
            place, sequence = _index(self._places, context.place), frames.next_sequence_number()
            if context.phase is Phase.FORWARD or context.own_place:
                self._created.append((sequence, context.place))
            mark = Mark(context.phase, place, sequence, context.graph_call, context.site)
            self._emit(
                replace(mark, own_place=context.own_place, unmarked_sites=context.unmarked_sites)
            )

    def _emit(self, mark: Mark) -> None:
        frames.emit_instant(f"{MARK_PREFIX}{len(self._marks)}")
        self._marks.append(mark)


def _scope_of(frame: FrameType) -> dict[str, Any]:
    return {"L": _without_tensors(dict(frame.f_locals)), "G": frame.f_globals}


def _without_tensors(value: Any, depth: int = 4) -> Any:
    """A scope is kept for the backward pass, so tensors in it would raise the peak memory."""
    if issubclass(type(value), Tensor):
        return None
    if depth and type(value) in (list, tuple):
        return [_without_tensors(item, depth - 1) for item in value]
    if depth and type(value) is dict:
        return {key: _without_tensors(item, depth - 1) for key, item in value.items()}
    return value


def _index(table: dict[T, int], item: T) -> int:
    return table.setdefault(item, len(table))
