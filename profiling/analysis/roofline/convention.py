"""The FLOPs of one operator by the convention of MFU, which asks what the model needs.

That differs from what a kernel does: causal attention is not halved, and the scores that its
backward pass computes again are left out.
"""

import math
import re
from dataclasses import dataclass

from compiletui.profiling.analysis.attribution.model import library_of
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.roofline import operators
from compiletui.profiling.analysis.roofline.work import OperatorCall

_RECURRENT = re.compile(r"(_cudnn_rnn|mkldnn_rnn_layer)(_backward)?")
_GATES = (1, 1, 4, 3)
"""By cuDNN's mode: ReLU, tanh, LSTM and GRU."""


@dataclass(frozen=True)
class CountedCall:
    """The FLOPs of one call, and what decides the arithmetic in which it runs."""

    flops: float
    family: Family
    dtype: str


def counted_family(operator: str) -> Family | None:
    """None if it does not count. An RNN is a convolution here, since both follow cuDNN's flags."""
    namespace, _, name = operator.rpartition("::")
    if namespace not in ("aten", ""):
        return None
    if name == "_convolution" or _RECURRENT.fullmatch(name):
        return Family.CONVOLUTION
    return library_of(name.removesuffix("_"))


def count(call: OperatorCall) -> CountedCall | None:
    """None if the recorded arguments do not fix its work."""
    family = counted_family(call.name)
    try:
        if _RECURRENT.fullmatch(call.name):
            return CountedCall(_recurrent(call), Family.CONVOLUTION, call.tensors[0].dtype)
        if family is Family.ATTENTION:
            return CountedCall(_attention(call), family, call.tensors[0].dtype)
    except (ValueError, IndexError, TypeError):
        return None
    if family is Family.MATMUL and not _is_dense(call):
        return None
    name = "convolution" if call.name == "_convolution" else call.name.removesuffix("_")
    work = operators.of_library(OperatorCall(name, call.arguments))
    return CountedCall(work.flops, family, work.dtype) if work and family else None


def _is_dense(call: OperatorCall) -> bool:
    """The profiler gives a sparse matrix its full shape, and no strides."""
    return all(tensor.strides for tensor in call.tensors if tensor.shape)


def _attention(call: OperatorCall) -> int:
    query, key, value = operators.attention_operands(call)
    scores = math.prod(query.shape[:-1]) * key.shape[-2]
    passes = 2 if call.name.endswith("backward") else 1
    return 2 * passes * scores * (query.shape[-1] + value.shape[-1])


def _recurrent(call: OperatorCall) -> int:
    """Each weight is used once for each position of each sequence."""
    positions = math.prod(call.tensors[0].shape[:-1])
    is_backward = call.name.endswith("backward")
    if call.name.startswith("mkldnn"):
        weights = sum(math.prod(tensor.shape) for tensor in call.tensors[1:3])
        return 2 * positions * weights * (2 if is_backward else 1)
    if not is_backward:
        return 2 * positions * _cudnn_weights(call, mode_at=6)
    trains_weights = call.value(21)[3]
    return 2 * positions * _cudnn_weights(call, mode_at=10) * (2 if trains_weights else 1)


def _cudnn_weights(call: OperatorCall, mode_at: int) -> int:
    """The elements in the matrices of all layers, from the settings that follow the mode."""
    mode, hidden, projected, layers = (int(call.value(mode_at + n)) for n in range(4))
    directions = 2 if call.value(mode_at + 7) else 1
    output = projected or hidden
    widths = [call.tensors[0].shape[-1], *[directions * output] * (layers - 1)]
    gates = _GATES[mode] * hidden
    return directions * sum(gates * (width + output) + projected * hidden for width in widths)
