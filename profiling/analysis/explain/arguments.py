"""What differs between two calls of a matmul, a convolution or attention.

A trace records arguments by position only, so their names are listed here. Arguments that do not
change the work, such as `out` and a bias that Inductor adds elsewhere, are written `_`.
"""

import re
from collections.abc import Hashable, Iterator

from compiletui.profiling.analysis.roofline.work import OperatorCall, Tensor

_CONVOLUTION = "stride padding dilation transposed output_padding groups"
# Attention's operators are listed without their prefix, `_scaled_dot_product_`.
_SIGNATURES = {
    "flash_attention": "query key value dropout_p is_causal",
    "flash_attention_for_cpu": "query key value dropout_p is_causal mask",
    "efficient_attention": "query key value mask _ dropout_p is_causal",
    "cudnn_attention": "query key value mask _ dropout_p is_causal",
    "flash_attention_backward": "_ query key value _ _ _ _ _ _ dropout_p is_causal",
    "flash_attention_for_cpu_backward": "_ query key value _ _ dropout_p is_causal mask",
    "efficient_attention_backward": "_ query key value mask _ _ _ _ dropout_p _ is_causal",
    "cudnn_attention_backward": "_ query key value _ _ _ _ mask _ _ _ _ dropout_p is_causal",
    "convolution": f"input weight _ {_CONVOLUTION}",
    "convolution_backward": f"grad_output input weight _ {_CONVOLUTION}",
}
_ADDS_FIRST = re.compile(r"b?addb?m[mv]|_addmm_activation")
_CHANNELS_LAST = "channels_last"

Argument = Tensor | str


def signature(call: OperatorCall) -> Hashable:
    """The same for two calls that do the same work, such as `addmm` and `mm` with `out`."""
    found: list[Hashable] = [re.sub("^b?add", "", call.name)]
    for name, value in _named(call).items():
        if isinstance(value, Tensor):
            strides = tuple(_strides(value)) if value.strides else ()
            found.append((name, value.shape, value.dtype, strides))
        else:
            found.append((name, value))
    return tuple(found)


def changed_values(before: OperatorCall, after: OperatorCall) -> list[str]:
    """Differences that change what is computed: flags first, then masks, shapes and dtypes."""
    flags, new_tensors, shapes = [], [], {}
    for name, old, new in _pairs(before, after):
        if isinstance(old, Tensor) and isinstance(new, Tensor):
            if old.shape != new.shape and old.elements != new.elements:
                shapes[name] = f"{_list(old.shape)} -> {_list(new.shape)}"
            elif old.dtype != new.dtype:
                shapes[name] = f"{old.dtype} -> {new.dtype}"
        elif isinstance(new, Tensor):
            new_tensors.append(f"a new {name} {_list(new.shape)}")
        elif isinstance(old, Tensor):
            new_tensors.append(f"no {name}")
        elif old and new and old != new:
            flags.append(f"{name} {old} -> {new}")
    return [*flags, *new_tensors, *_joined(shapes)]


def changed_layouts(before: OperatorCall, after: OperatorCall) -> list[str]:
    changes = {
        name: f"{_layout(old)} -> {_layout(new)}" for name, old, new in _restrided(before, after)
    }
    return list(_joined(changes))


def turns_channels_last(before: OperatorCall, after: OperatorCall) -> bool:
    return any(_layout(new) == _CHANNELS_LAST for _, _, new in _restrided(before, after))


def _restrided(before: OperatorCall, after: OperatorCall) -> Iterator[tuple[str, Tensor, Tensor]]:
    """The tensors that have the same shape on both sides, but other strides."""
    for name, old, new in _pairs(before, after):
        if not (isinstance(old, Tensor) and isinstance(new, Tensor) and old.shape == new.shape):
            continue
        if old.strides and new.strides and _strides(old) != _strides(new):
            yield name, old, new


def _pairs(before: OperatorCall, after: OperatorCall) -> Iterator[tuple[str, Argument, Argument]]:
    old, new = _named(before), _named(after)
    for name in {**old, **new}:
        yield name, old.get(name, ""), new.get(name, "")


def _named(call: OperatorCall) -> dict[str, Argument]:
    if signature := _SIGNATURES.get(call.name.removeprefix("_scaled_dot_product_")):
        named = dict(zip(signature.split(), call.arguments, strict=False))
        return {name: value for name, value in named.items() if name != "_"}
    operands = call.tensors[1:] if _ADDS_FIRST.fullmatch(call.name) else call.tensors
    return dict(zip(("the first operand", "the second operand"), operands, strict=False))


def _joined(changes: dict[str, str]) -> Iterator[str]:
    """Names the arguments that changed in the same way together: "key and value A -> B"."""
    for change in dict.fromkeys(changes.values()):
        yield f"{' and '.join(name for name in changes if changes[name] == change)} {change}"


def _strides(tensor: Tensor) -> list[int]:
    """The stride of a dimension of size 1 means nothing."""
    return [stride for size, stride in zip(tensor.shape, tensor.strides, strict=True) if size > 1]


def _layout(tensor: Tensor) -> str:
    dims = list(range(len(tensor.shape)))
    orders = {"contiguous": dims, "transposed": [*dims[:-2], *dims[:-3:-1]]}
    if len(dims) > 3:
        orders = {"contiguous": dims, _CHANNELS_LAST: [0, *dims[2:], 1]} | orders
    for name, order in orders.items():
        step, is_dense = 1, True
        for dim in reversed(order):
            is_dense &= tensor.shape[dim] == 1 or tensor.strides[dim] == step
            step *= tensor.shape[dim]
        if is_dense:
            return name
    return f"strides {_list(tensor.strides)}"


def _list(sizes: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, sizes))}]"
