"""Apache TVM as AOTAutograd's forward and backward compiler.

Dynamo's own `tvm` backend drops autograd, and before torch 2.14 calls an interface that TVM has
removed. This was checked on torch 2.11 to 2.14, with apache-tvm 0.27.
"""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.dlpack import from_dlpack

from compiletui.profiling.capture.backends.foreign import laid_out
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.hooks import compilers


def require(device: torch.device) -> None:
    tvm = importlib.import_module("tvm")
    if importlib.util.find_spec("tvm.relax") is None:
        raise UnavailableError("this TVM is too old", "pip install --upgrade apache-tvm")
    if not tvm.device(device.type, device.index or 0).exist:
        raise UnavailableError(f"this build of TVM cannot use {device}", "use --device cpu")


def backend(graph: fx.GraphModule, example_inputs: Sequence[Tensor]) -> Callable[..., Any]:
    """A backend for `torch.compile(..., dynamic=False)`."""
    # TVM would drop a training batch norm's running statistics, so that is decomposed first.
    decompositions = compilers.core_and_batch_norm_decompositions()
    decompositions[torch.ops.aten.var_mean.correction] = _var_mean
    compiler = compilers.through_aot_autograd(_compile, decompositions)
    return compiler(graph, example_inputs)


def _var_mean(
    x: Tensor, dim: list[int] | None = None, *, correction: float | None = 1, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    mean = x.mean(dim, keepdim=True)
    count = x.numel() // mean.numel() - (1 if correction is None else correction)
    variance = (x - mean).square().sum(dim, keepdim=keepdim) / count
    return variance, mean.reshape(variance.shape)


def _compile(module: fx.GraphModule, _: Sequence[Tensor]) -> Callable[..., Any]:
    from functorch.compile import make_boxed_func

    return make_boxed_func(_Graph(module))  # type: ignore[no-any-return]


class _Graph:
    """One ATen graph. It is built at its first call: export cannot run inside another trace."""

    def __init__(self, module: fx.GraphModule) -> None:
        output = module.graph.output_node()
        inputs = module.graph.find_nodes(op="placeholder")
        results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
        # Inputs saved for backward and missing gradients need not pass through TVM.
        computed = list(dict.fromkeys(r for r in results if r is not None and r not in inputs))
        self._positions = [None if r is None else [*inputs, *computed].index(r) for r in results]
        self._strides = [node.meta["val"].stride() for node in computed]
        output.args = (tuple(computed),)
        module.recompile()
        self._module = module
        self._main: Callable[..., Any] | None = None

    def __call__(self, *arguments: Tensor) -> list[Tensor | None]:
        values = list(arguments)
        if self._strides:
            values += self._run([tensor.detach().contiguous() for tensor in values])
        return [None if index is None else values[index] for index in self._positions]

    def _run(self, inputs: list[Tensor]) -> list[Tensor]:
        if self._main is None:
            self._main = _build(self._module, inputs)
        with compilers.operator_range("tvm::run"):
            results = self._main(*inputs)
        tensors = (r if isinstance(r, Tensor) else from_dlpack(r) for r in results)
        return [laid_out(t, strides) for t, strides in zip(tensors, self._strides, strict=True)]


def _build(module: fx.GraphModule, inputs: list[Tensor]) -> Callable[..., Any]:
    tvm, relax = importlib.import_module("tvm"), importlib.import_module("tvm.relax")
    frontend = importlib.import_module("tvm.relax.frontend.torch")
    where = inputs[0].device if inputs else torch.device("cpu")
    device = tvm.device(where.type, where.index or 0)
    with torch.no_grad(), torch.autocast(where.type, enabled=False):
        program = torch.export.export(module, tuple(inputs))
        imported = frontend.from_exported_program(program, run_ep_decomposition=False)
    target = tvm.target.Target.from_device(device)
    built = tvm.compile(imported, target, relax_pipeline=relax.get_default_pipeline(target))
    return relax.VirtualMachine(built, device)["main"]  # type: ignore[no-any-return]
