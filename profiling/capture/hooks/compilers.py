"""Private names that single backends need. Checked on torch 2.11 to 2.14.

They are imported on use, so that a name that has moved costs only the backend that needs it.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import fx


def eliminate_common_subexpressions(graph: fx.Graph) -> fx.Graph:
    from torch._functorch.compile_utils import fx_graph_cse

    return fx_graph_cse(graph)


def through_aot_autograd(
    compiler: Callable[..., Any], decompositions: dict[Any, Any]
) -> Callable[..., Callable[..., Any]]:
    """A Dynamo backend that hands `compiler` graphs of ATen operators."""
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(fw_compiler=compiler, decompositions=decompositions)


def core_and_batch_norm_decompositions() -> dict[Any, Any]:
    from torch._decomp import core_aten_decompositions, get_decompositions

    batch_norm = get_decompositions([torch.ops.aten._native_batch_norm_legit_functional])
    return {**core_aten_decompositions(), **batch_norm}


def registered_backend(name: str) -> Callable[..., Any]:
    from torch._dynamo import lookup_backend

    return lookup_backend(name)


def disable_torchscript_fuser() -> None:
    with contextlib.suppress(AttributeError):
        torch._C._jit_set_texpr_fuser_enabled(False)


def operator_range(name: str) -> contextlib.AbstractContextManager[Any]:
    """A range that a trace shows as an operator, for a call into another runtime.

    Without it a CPU trace would show no work. It costs almost nothing without a profiler.
    """
    record = getattr(torch._C._profiler, "_RecordFunctionFast", None)
    return record(name) if record else contextlib.nullcontext()
