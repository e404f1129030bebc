"""Sorting kernels into families by what they compute."""

import json
import re
from enum import StrEnum
from functools import lru_cache

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.kernels.counters import without_counters
from compiletui.profiling.analysis.kernels.fused_names import FusedName, parse_fusion
from compiletui.profiling.analysis.kernels.names import namespaces, short_name
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, Trace, WorkKind
from compiletui.profiling.trace.nesting import look_up

KNOWN = "known_family"
"""An optional column of `Trace.work` to override the rules: an index into `Family`, or `NONE`."""


class Family(StrEnum):
    """The kind of work that a kernel does."""

    CONVOLUTION = "convolution"
    MATMUL = "matrix product"
    ATTENTION = "attention"
    LAYOUT = "layout conversion"
    NORM = "norm"
    SOFTMAX = "softmax"
    POINTWISE = "pointwise"
    REDUCTION = "reduction"
    POOLING = "pooling"
    INDEXING = "indexing"
    COPY = "copy and cast"
    TRANSFER = "transfer"
    COMMUNICATION = "communication"
    BOOKKEEPING = "view and allocation"
    OTHER = "other"


def _rules(patterns: dict[Family, str]) -> list[tuple[Family, re.Pattern[str]]]:
    return [(family, re.compile(pattern, re.IGNORECASE)) for family, pattern in patterns.items()]


# In each list the first match wins. These kernel names decide, whichever operator launched them.
_CERTAIN = _rules(
    {
        Family.COMMUNICATION: r"\b([nr]|ms)ccl|c10d|gloo|(nv|roc)shmem|reduce_?scatter|deep_ep"
        r"|((?<![a-z])|(?-i:(?=A))|(?<=shot))all_?(reduce|gather|(to|2)_?all)|cross_device_reduce"
        r"|^(multimem_|(one|two)_shot_|(put|wait)_signal|tile_reduce)|moe_?a2_?a",
        Family.LAYOUT: r"nc[dhw]+_?(to|2)_?n[dhw]+c|n[dhw]+c_?(to|2)_?nc[dhw]+|nhwc_?add_?padding"
        r"|tensor_?transform|convert_?tensor|batched_transpose|mkldnn_reorder",
        Family.TRANSFER: r"^mem(cpy|set)|rocclr_(copy|fill)Buffer",
    }
)
# Kernels called `dispatch`, `combine` or `barrier_kernel` are collectives only in these namespaces.
_COMMUNICATION_NAMESPACE = re.compile(
    r"\w*(deep|hybrid)_?ep\w*|ep|(inter|intra)node\w*|pplx\w*|mori|uccl|mscclpp|nccl\w*"
    r"|symmetric_memory|(nv|roc)shmem\w*"
)
_LOCAL_TO_A_RANK = "get_dispatch_layout"
# Libraries run a convolution or attention as any mixture of matmuls, transforms and helpers.
_BY_OPERATOR = _rules(
    {
        Family.CONVOLUTION: r"convolution|conv(_\w+)?[123]d|conv_transpose",
        Family.ATTENTION: r"^aten::\w*attention|^FlexAttention",
        Family.MATMUL: r"^(aten|mkldnn|mkl|onednn)::_?(\w*(mm|matmul|mv)|v?dot|\w*linear|addr)"
        r"(_activation|_pointwise)?_?$|^aoti_torch_\w*mm_out$",
    }
)
_FUSIBLE = {
    Family.NORM: r"(batch|layer|group|instance|rms|weight)_?norm|gamma_?beta|rowwise_?moments",
    Family.SOFTMAX: r"soft_?max",
    Family.POOLING: r"pool|upsample",
    Family.INDEXING: r"index|indices|gather|scatter|embedding|sort|top_?k|nonzero|unique"
    r"|masked_select|kv_?cache|and_cache",
    Family.REDUCTION: r"reduce|scan|cumsum|cumprod|nll|welford|(?<![a-z])(sum|mean|var|std|prod"
    r"|(a|arg)(max|min)|all|any|logsumexp|vector_norm)(?![a-z])|::(max|min|norm)$",
}
_BY_NAME = _rules(
    {
        Family.ATTENTION: r"attention|attn|fmha|flash_(fwd|bwd)|sdpa|dot_do_o|convert_dq",
        Family.CONVOLUTION: r"conv(?!ert)|winograd|wgrad|dgrad|fprop|im2col|col2im|fft2d_[rc]2[rc]"
        r"|(device_workspace|compute_\w*offsets|reduce_splitk).*cudnn",
        Family.MATMUL: r"(?<!fb)gemm|gemv|matmul|(?<![a-z])(add|b)?mm(?![a-z])|split_?k|cublas",
        Family.POINTWISE: r"rotary|dropout|quant(?!ile)(?<!norm_quant)|act_and_mul",
        **_FUSIBLE,
        Family.COPY: r"copy|::to$"
        r"|(?<![a-z])(cat|stack|clone|contiguous|repeat|permute|pad)(?![a-z])",
    }
)
# On the CPU a whole layer or algorithm is one operator. Any other of ATen's is taken as pointwise.
_WHOLE_OPERATORS = _rules(
    {
        Family.MATMUL: r"rnn_layer|_trilinear",
        Family.OTHER: r"fft|linalg|cholesky|_solve|ctc_loss|[cp]dist|grid_sampler|multinomial"
        r"|coalesce|to_(sparse|dense)|histc|histogram|bincount|median|kthvalue",
    }
)
_LONGEST_OPERATOR = 200
_REDUCING_STYLES = ("red", "per", "spl", "mix")
_FUSIBLE_RULES = _rules(_FUSIBLE)
_BOOKKEEPING = re.compile(
    r"::_?(empty\w*|new_empty\w*|(unsafe_)?view\w*|reshape\w*|as_strided_?|t|transpose_?|permute"
    r"|expand(_as)?|(un)?squeeze_?|select|slice|narrow|split\w*|chunk|unbind|(un)?flatten|detach_?"
    r"|alias|resize_|resolve_\w+|result_type|item|local_scalar_dense|lift_fresh|set_|is_\w+"
    r"|reinterpret_tensor|alloc_from_pool)$|^detach_?$"
)
_CHEAP = re.compile(
    r"(?<![a-z])(add|sub|mul|div|neg|pow|r?sqrt|exp|log|sin|cos|tanh|sigmoid|\w{1,2}lu|threshold"
    r"|hard[a-z]+|clamp|where|masked_fill|dropout)(?![a-z])"
)
_COPIES = re.compile(r"(?<![a-z])(clone|copy|cat|stack|pad)(?![a-z])")
_ONLY_COPIES = re.compile(r"((clone|copy|to|cat|stack|slice|select|split)(_|$))*")


def classify(trace: Trace, rows: Array | slice = slice(None)) -> "pd.Series[str]":
    """The family of each of those rows of `trace.timed`."""
    timed, host = trace.timed.iloc[rows], trace.host
    operator = timed["operator"].to_numpy()
    columns = {name: timed[name].cat for name in ("kind", "name", "grid")}
    codes = {name: column.codes.to_numpy() for name, column in columns.items()}
    for name in ("name", "shapes", "strides"):
        columns[f"operator_{name}"] = host[name].cat
        codes[f"operator_{name}"] = look_up(host[name].cat.codes.to_numpy(), operator)
    texts = {name: column.categories.to_numpy(object) for name, column in columns.items()}
    for name in ("name", "operator_name"):
        patterns = np.array([without_counters(text)[0] for text in texts[name]], object)
        pattern, texts[name] = pd.factorize(patterns)
        codes[name] = look_up(pattern, codes[name])
    # Only Inductor's kernels need more than names, and a trace may hold millions of shapes.
    fused = np.array([parse_fusion(name) is not None for name in texts["name"]], bool)
    for name in ("grid", "operator_shapes", "operator_strides"):
        codes[name] = np.where(fused[codes["name"]], codes[name], NONE)

    cases = pd.DataFrame(codes).groupby(list(codes), sort=False).ngroup().to_numpy()
    first = np.unique(cases, return_index=True)[1]
    distinct = [look_up(texts[name], codes[name][first], "") for name in codes]
    order = {family: code for code, family in enumerate(Family)}
    found = np.array([order[family_of(*case)] for case in zip(*distinct, strict=True)], np.int8)
    found = found[cases]
    if KNOWN in timed:
        found = np.where(timed[KNOWN] == NONE, found, timed[KNOWN])
    return pd.Series(pd.Categorical.from_codes(found, pd.Index(map(str, order))))


@lru_cache(maxsize=1 << 14)
def family_of(
    kind: str, name: str, grid: str = "", operator: str = "", shapes: str = "", strides: str = ""
) -> Family:
    if kind != WorkKind.KERNEL:
        return Family.TRANSFER
    if fusion := parse_fusion(name):
        if _changes_layout(fusion, grid, shapes, strides):
            return Family.LAYOUT
        return _fused(fusion.style, fusion.operators)[0]
    operator = operator[:_LONGEST_OPERATOR]
    if _BOOKKEEPING.search(name):
        return Family.BOOKKEEPING
    # The short name leaves out argument types, which are full of words like `Index` and `Reduce`.
    short = short_name(name)
    if any(map(_COMMUNICATION_NAMESPACE.fullmatch, namespaces(name))):
        return Family.INDEXING if _LOCAL_TO_A_RANK in short else Family.COMMUNICATION
    family = _first(_CERTAIN, short) or _first(_BY_OPERATOR, operator) or _first(_BY_NAME, short)
    if family:
        return family
    if "::reduce_kernel<" in name:
        return Family.REDUCTION
    if name.startswith("aten::"):
        return _first(_WHOLE_OPERATORS, name) or Family.POINTWISE
    if "elementwise" in name or short.startswith("foreach"):
        return Family.POINTWISE
    return _first(_CERTAIN, operator) or _first(_BY_NAME, operator) or Family.OTHER


def families_fused_in(name: str) -> list[Family]:
    """Every family whose work an Inductor kernel fuses. Empty for any other kernel."""
    fusion = parse_fusion(without_counters(name)[0])
    if fusion is None or fusion.style == "tem":
        return []
    found = list(_fused(fusion.style, fusion.operators))
    if _CHEAP.search(fusion.operators):
        found.append(Family.POINTWISE)
    if _COPIES.search(fusion.operators):
        found.append(Family.COPY)
    return list(dict.fromkeys(found))


@lru_cache(maxsize=1 << 14)
def _fused(style: str, operators: str) -> tuple[Family, ...]:
    """The families in a fused kernel. The first is the one that it is listed under."""
    if style == "tem" or (style == "cpp" and "flex_attention" in operators):
        return (_first(_BY_NAME[:3], operators) or Family.MATMUL,)
    found = [family for family, pattern in _FUSIBLE_RULES if pattern.search(operators)]
    if style == "poi":
        found = [family for family in found if family != Family.REDUCTION]
    if found:
        return tuple(found)
    if style in _REDUCING_STYLES:
        return (Family.REDUCTION,)
    return (Family.COPY if operators and _ONLY_COPIES.fullmatch(operators) else Family.POINTWISE,)


def _changes_layout(fusion: FusedName, grid: str, shapes: str, strides: str) -> bool:
    """Inductor names its layout copies after whatever comes next, or after nothing."""
    if fusion.style not in ("poi", "cpp") or (fusion.operators and not fusion.serves):
        return False
    if tensors := _tensors(shapes, strides):
        return len(tensors) == 2 and tensors[0][0] == tensors[1][0] and tensors[0] != tensors[1]
    # A CUDA graph's kernels have no shapes. A copy between layouts is tiled in two dimensions.
    if re.fullmatch(r"\[\d+,(?!1,)\d+,\d+\]", grid):
        return not fusion.operators or fusion.serves.startswith("convolution")
    return not fusion.operators and (fusion.style == "cpp" or not fusion.serves)


def _tensors(shapes: str, strides: str) -> list[tuple[object, object]]:
    sizes, steps = json.loads(shapes or "[]"), json.loads(strides or "[]")
    if not (isinstance(sizes, list) and isinstance(steps, list)):
        return []
    return [(size, step) for size, step in zip(sizes, steps, strict=False) if size]


def _first(rules: list[tuple[Family, re.Pattern[str]]], text: str) -> Family | None:
    return next((family for family, pattern in rules if pattern.search(text)), None)
