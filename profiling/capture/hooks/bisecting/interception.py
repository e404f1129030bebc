"""Standing between Dynamo and its backend. Checked on torch 2.11 to 2.14."""

import contextlib
import copy
import functools
import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import fx, nn

Compiler = Callable[[fx.GraphModule, list[Any]], Callable[..., Any]]
ModuleFinder = Callable[[fx.Node], nn.Module | None]

_SWITCHES_A_MODE = re.compile(
    r"_(enter|exit)_|_?set_\w*(enabled|allowed)|.*_(in|de)crement_nesting|_saved_tensors_hooks"
)
_ACCESSOR = re.compile(r"\._modules\[['\"](.+?)['\"]\]|\.(\w+)|\[(-?\d+)\]|\[['\"](.+?)['\"]\]")


@contextlib.contextmanager
def intercepting(
    handle: Callable[[fx.GraphModule, Compiler, ModuleFinder], Callable[..., Any] | None],
) -> Iterator[None]:
    """Offers each of Dynamo's graphs to `handle`. If that returns None, the backend gets it."""
    from torch._dynamo.output_graph import OutputGraph

    real = OutputGraph.call_user_compiler

    def call(output: Any, graph: fx.GraphModule, *args: Any) -> Any:
        scopes = {"L": output.local_scope, "G": output.global_scope}
        find = functools.partial(_module_of, scopes, _running_module())
        compiler = output.compiler_fn

        def choose(graph: fx.GraphModule, inputs: list[Any]) -> Any:
            return handle(graph, compiler, find) or compiler(graph, inputs)

        with mock.patch.object(output, "compiler_fn", choose):
            return real(output, graph, *args)

    with mock.patch.object(OutputGraph, "call_user_compiler", call):
        yield


def _running_module() -> nn.Module | None:
    """The innermost module that is being called. Dynamo compiles on its caller's stack."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is nn.Module._wrapped_call_impl.__code__:
            module: nn.Module = frame.f_locals["self"]
            return module
    return None


def _module_of(scopes: dict[str, Any], outer: nn.Module | None, node: fx.Node) -> nn.Module | None:
    """Follows a path such as `L['self'].layers.0` from the frame that is being compiled."""
    for path, _ in reversed((node.meta.get("nn_module_stack") or {}).values()):
        with contextlib.suppress(AttributeError, LookupError, TypeError):
            found = scopes[path[0]]
            for child, attribute, index, key in _ACCESSOR.findall(path[1:]):
                if child or attribute:
                    found = getattr(found, child or attribute)
                else:
                    found = found[int(index) if index else key]
            if isinstance(found, nn.Module):
                return found
    return outer


def switches_a_mode(node: fx.Node) -> bool:
    """Whether a node turns autocast, gradients or the like on or off."""
    name = getattr(node.target, "__name__", "")
    return node.op == "call_function" and _SWITCHES_A_MODE.match(name) is not None


def _unwrapped(compiler: Any) -> Any:
    from torch._dynamo.eval_frame import innermost_backend

    return innermost_backend(compiler)


def is_inductor(compiler: Compiler) -> bool:
    return isinstance(_unwrapped(compiler), torch._TorchCompileInductorWrapper)


def with_inductor_options(compiler: Compiler, options: dict[str, Any]) -> Compiler:
    changed = copy.copy(_unwrapped(compiler))
    changed.config = changed.config | options
    result: Compiler = changed
    return result


def compile_arguments(compiler: Compiler) -> dict[str, Any]:
    """The arguments of `torch.compile` that give this compiler."""
    inner = _unwrapped(compiler)
    if is_inductor(compiler):
        return {"backend": "inductor", "options": dict(inner.config)}
    function = getattr(inner, "compiler_fn", inner)
    name = getattr(inner, "compiler_name", None)
    is_torchs = getattr(function, "__module__", "").startswith("torch.")
    by_name = is_torchs and name in torch.compiler.list_backends(())
    return {"backend": name if by_name else function, **getattr(inner, "kwargs", {})}


def keep_shapes_static(graph: fx.GraphModule) -> None:
    """Edits a graph so that `dynamic=True` makes only its floats symbolic."""
    from torch._dynamo import mark_static

    inputs = graph.graph.find_nodes(op="placeholder")
    for node in inputs:
        if isinstance(node.meta.get("example_value"), torch.Tensor):
            with graph.graph.inserting_after(inputs[-1]):
                graph.graph.call_function(mark_static, (node,))
    graph.recompile()
