"""The parts of torch that refuse to be pickled, or would arrive broken. Checked on 2.11 to 2.14."""

import inspect
import sys
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from compiletui.profiling.capture.hooks.tensors import uncompiled


def reduce(value: Any) -> tuple[Any, ...] | None:
    """What `__reduce__` should have returned, or None if the value needs no help.

    A compiled module or function is sent without its compiler, which holds this process's state.
    """
    if isinstance(value, nn.Module):
        if uncompiled(value) is not value:
            return same, (uncompiled(value),)
        if parametrize.is_parametrized(value):
            state = {k: v for k, v in vars(value).items() if k != "_compiled_call_impl"}
            return object.__new__, (type(value),), state
    elif inspect.isfunction(value) and _is_dynamos_wrapper(value):
        is_disabled = vars(value).get("_torchdynamo_disable")
        wrap = torch.compiler.disable if is_disabled else same
        return wrap, (vars(value)["_torchdynamo_orig_callable"],)
    elif isinstance(value, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        return operator_named, (str(value),)
    elif isinstance(value, torch._ops._OpNamespace):
        return operator_named, (value.name,)
    elif isinstance(value, torch._library.custom_ops.CustomOpDef):
        return _by_name(value)
    return None


def same(value: Any) -> Any:
    return value


def operator_named(name: str) -> Any:
    found: Any = torch.ops
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _by_name(operator: Any) -> tuple[Any, ...] | None:
    """Only importing its module registers a custom operator in the worker."""
    function = operator._init_fn
    module = sys.modules.get(function.__module__)
    if (
        function.__module__ == "__main__"
        or getattr(module, function.__name__, None) is not operator
    ):
        return None
    return getattr, (module, function.__name__)


def _is_dynamos_wrapper(function: Any) -> bool:
    """`functools.wraps` copies Dynamo's attributes to any decorator around it."""
    is_in_dynamo = function.__globals__.get("__name__") == "torch._dynamo.eval_frame"
    return is_in_dynamo and "_torchdynamo_orig_callable" in vars(function)
