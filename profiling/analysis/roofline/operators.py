"""The work of ATen's operators. Each input is read once, and each output written once."""

import math
import re

import numpy as np

from compiletui.profiling.analysis.attribution.model import library_of
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.roofline.work import OperatorCall, Tensor, Work, traffic

_BINARY = re.compile(r"(add|r?sub|mul|div|pow|maximum|minimum|eq|ne|lt|le|gt|ge|\w+_backward)_?")
_COMPARES = re.compile(r"eq|ne|lt|le|gt|ge|isnan|isinf|logical_\w+")
# Their second tensor gives only a shape or indices, or they touch part of their first.
_IRREGULAR = re.compile(
    r".*(index|embedding|scatter|gather|nll|pool|upsample|foreach|slice|select)"
)


def of_library(call: OperatorCall) -> Work | None:
    models = {
        Family.MATMUL: _matmul,
        Family.CONVOLUTION: _convolution,
        Family.ATTENTION: _attention,
    }
    family = library_of(call.name)
    try:
        return models[family](call) if family else None
    except (ValueError, IndexError, TypeError, ZeroDivisionError):
        # An overload with other arguments, or values that the profiler did not record.
        return None


def of_simple(call: OperatorCall, family: Family) -> Work | None:
    """An operator that is one pointwise, copying or reducing kernel."""
    tensors = [tensor for tensor in call.tensors if tensor.shape]
    if not tensors or _IRREGULAR.match(call.name):
        return None
    first = tensors[0]
    if call.name == "copy_" and len(tensors) == 2:
        return _work([(t.elements, t.itemsize) for t in tensors], 0, "", first)
    if call.name in ("fill_", "zero_"):
        return _work([(first.elements, first.itemsize)], 0, "", first)
    if family is Family.REDUCTION:
        return _work([(first.elements, first.itemsize)], first.elements, "1 a value", first)
    if family is not Family.POINTWISE:
        return None
    inputs = tensors[:2] if _BINARY.fullmatch(call.name) else tensors
    try:
        count = math.prod(np.broadcast_shapes(*(tensor.shape for tensor in inputs)))
    except ValueError:
        return None
    width = 1 if _COMPARES.fullmatch(call.name) else max(tensor.itemsize for tensor in inputs)
    sizes = [*((tensor.elements, tensor.itemsize) for tensor in inputs), (count, width)]
    return _work(sizes, count, "1 a value", first)


def _work(
    sizes: list[tuple[int, int]], flops: float, how: str, like: Tensor, tensor_cores: bool = False
) -> Work:
    count, written = traffic(sizes)
    formula = f"{written}; FLOPs: {how}" if how else written
    return Work(count, flops, formula, like.dtype, tensor_cores)


def _matmul(call: OperatorCall) -> Work:
    a, b = call.tensors[1:3] if "add" in call.name else call.tensors[:2]
    k, rows = a.shape[-1], math.prod(a.shape[:-1])
    # A batched matmul has a matrix of its own for each entry.
    n = b.shape[-1] if len(b.shape) == 3 else math.prod(b.shape) // k
    sizes = [(a.elements, a.itemsize), (b.elements, b.itemsize), (rows * n, a.itemsize)]
    return _work(sizes, 2 * rows * n * k, f"2 x {rows} x {n} x {k}", a, tensor_cores=True)


def _convolution(call: OperatorCall) -> Work:
    passes = 1
    if call.name == "convolution_backward":
        gradient, image, weight = call.tensors[:3]
        outputs, transposed = math.prod(gradient.shape), call.value(7)
        # One convolution for the input's gradient and one for the weight's, if each is wanted.
        passes = sum(call.value(10)[:2])
    elif call.name == "convolution":
        image, weight = call.tensors[:2]
        transposed = call.value(6)
        outputs = _convolution_outputs(call, image, weight)
    else:
        raise ValueError(call.name)
    positions = math.prod(image.shape) if transposed else outputs
    window = math.prod(weight.shape[1:])
    sizes = [(count, image.itemsize) for count in (image.elements, weight.elements, outputs)]
    how = f"{2 * passes} x {positions} values x {window} weights each"
    return _work(sizes * passes, 2 * passes * positions * window, how, image, tensor_cores=True)


def _convolution_outputs(call: OperatorCall, image: Tensor, weight: Tensor) -> int:
    sides = image.shape[2:]
    stride, padding, dilation, extra = (
        np.broadcast_to(call.value(position), len(sides)) for position in (3, 4, 5, 7)
    )
    reach = dilation * (np.array(weight.shape[2:]) - 1) + 1
    if call.value(6):
        channels = weight.shape[1] * call.value(8)
        out = (np.array(sides) - 1) * stride - 2 * padding + reach + extra
    else:
        channels, out = weight.shape[0], (np.array(sides) + 2 * padding - reach) // stride + 1
    return int(image.shape[0] * channels * out.prod())


def attention_operands(call: OperatorCall) -> list[Tensor]:
    """The query, the key and the value. Raises ValueError if they do not fix its work."""
    if "flex" in call.name.lower():
        raise ValueError("its work depends on the block mask, which the trace does not hold")
    return call.tensors[1:4] if call.name.endswith("backward") else call.tensors[:3]


def _attention(call: OperatorCall) -> Work:
    backward = call.name.endswith("backward")
    query, key, value = attention_operands(call)
    heads, queries, keys = math.prod(query.shape[:-2]), query.shape[-2], key.shape[-2]
    depth, width = query.shape[-1], value.shape[-1]
    causal = _is_causal(call)
    # Forward has two matmuls. Backward has five, since it computes the scores again.
    inner = 3 * depth + 2 * width if backward else depth + width
    flops = 2 * heads * queries * keys * inner / (2 if causal else 1)
    sizes = [(t.elements, t.itemsize) for t in (query, key, value)]
    sizes.append((heads * queries * width, query.itemsize))
    how = f"2 x {heads} x {queries} x {keys} x {inner}" + (" / 2 (causal)" if causal else "")
    return _work(sizes * (2 if backward else 1), flops, how, query, tensor_cores=True)


def _is_causal(call: OperatorCall) -> bool:
    """`is_causal` is the first flag after `dropout_p`, which is the first float."""
    is_after_dropout = False
    for argument in call.arguments:
        if not isinstance(argument, str):
            continue
        if is_after_dropout and argument in ("True", "False"):
            return argument == "True"
        is_after_dropout |= "." in argument
    return False
