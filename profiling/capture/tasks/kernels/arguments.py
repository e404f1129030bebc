"""The arguments of one call of a kernel, as lines of Python that make them again.

Tensors keep their shapes, strides, alignment and aliasing. Their values are random, unless the
user asks for the real ones. Random integers stay within the real range, so that indices are valid.
"""

import base64
import ctypes
import textwrap
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from compiletui.errors import UsageError
from compiletui.profiling.capture.model import storages

_ALIGNMENT = 64
_MOST_DATA_BYTES = 64 * 2**20
_WIDEST_RANGE = 2**26
_SLICE = 4
"""A storage that is this many times larger than its tensors need is cut down to them."""
_INTEGER_TYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_WRITTEN_ONLY = ("out_ptr", "ws_ptr")
_WRITTEN_AND_READ = ("in_out_ptr", "ws_ptr")


@dataclass
class Arguments:
    """Python for a call's arguments."""

    lines: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    """The buffers that the kernel reads and also writes."""
    data: dict[str, str] = field(default_factory=dict)
    """Real values, compressed and as text, by buffer."""
    carries: list[str] = field(default_factory=list)


def size_of(values: Sequence[Any]) -> int:
    return sum(value.numel() for value in values if isinstance(value, Tensor))


def describe(names: Sequence[str], values: Sequence[Any], real_data: bool) -> Arguments:
    """`names` are the kernel's parameters. Inductor's names say which are only written."""
    found = Arguments(names=list(names[: len(values)]))
    sharing: dict[int, dict[str, Tensor]] = {}
    for name, value in zip(names, values, strict=False):
        if isinstance(value, Tensor):
            sharing.setdefault(value.untyped_storage().data_ptr(), {})[name] = value
        elif value is None or isinstance(value, int):
            found.lines.append(f"{name} = {value!r}")
        elif isinstance(value, float):
            found.lines.append(f"{name} = float('{value!r}')")
        else:
            raise UsageError(f"its argument {name} is a {type(value).__name__}, which is not known")
    for number, tensors in enumerate(sharing.values()):
        _add_buffer(found, f"buffer{number}", tensors, real_data)
    return found


def _add_buffer(found: Arguments, buffer: str, tensors: dict[str, Tensor], real_data: bool) -> None:
    read = {name: t for name, t in tensors.items() if not name.startswith(_WRITTEN_ONLY)}
    first = next(iter((read or tensors).values()))
    used, whole = _bytes_used(list(tensors.values())), first.untyped_storage().nbytes()
    start, end = 0, whole
    if whole > _SLICE * len(used):  # A batch may be a slice of a whole data set.
        start, end = used.start // _ALIGNMENT * _ALIGNMENT, used.stop
    flat = torch.empty(0, dtype=first.dtype, device=first.device)
    count = (end - start) // first.itemsize
    flat.set_(first.untyped_storage(), start // first.itemsize, (count,), (1,))
    if not (read and count):
        filling = f"torch.zeros({count}, dtype={first.dtype}, device=DEVICE)"
    elif real_data and flat.nbytes <= _MOST_DATA_BYTES:
        found.data[buffer] = _data_of(flat, range(used.start - start, used.stop - start))
        found.carries += [f"{n} ({str(t.dtype)[6:]} {list(t.shape)})" for n, t in read.items()]
        filling = f"real({buffer!r}, {first.dtype})"
    else:
        filling = _random_for_timing(flat)
    found.lines.append(f"{buffer} = {filling}")
    for name, tensor in tensors.items():
        typed = buffer if tensor.dtype == first.dtype else f"{buffer}.view({tensor.dtype})"
        offset = int(tensor.storage_offset()) - start // tensor.itemsize
        layout = f"{tuple(tensor.shape)}, {tensor.stride()}, {offset}"
        found.lines.append(f"{name} = {typed}.as_strided({layout})")
    if any(name.startswith(_WRITTEN_AND_READ) for name in tensors) or 0 < len(read) < len(tensors):
        found.changed.append(buffer)


def _bytes_used(tensors: Sequence[Tensor]) -> range:
    """From the first to the last byte of their storage that any of them holds."""
    starts = [int(t.storage_offset()) * t.itemsize for t in tensors]
    ends = [(int(t.storage_offset()) + storages.span(t)) * t.itemsize for t in tensors]
    return range(min(starts), max(ends))


def _data_of(flat: Tensor, used: range) -> str:
    """Bytes outside `used` are none of the kernel's business, and become zeros."""
    on_cpu = flat.cpu()
    raw = ctypes.string_at(on_cpu.data_ptr(), on_cpu.nbytes)[used.start : used.stop]
    packed = zlib.compress((bytes(used.start) + raw).ljust(on_cpu.nbytes, b"\0"))
    text = base64.b64encode(packed).decode()
    return textwrap.indent("\n".join(text[n : n + 92] for n in range(0, len(text), 92)), " " * 8)


def _random_for_timing(flat: Tensor) -> str:
    """Values that make the kernel as fast as the real ones do, whatever it then computes."""
    count, kind = len(flat), flat.dtype
    if kind is torch.bool:
        share = int(flat.count_nonzero()) / count
        return f"torch.rand({count}, device=DEVICE) < {share:.3f}"
    if flat.is_floating_point() or flat.is_complex():
        # Positive, so that roots and logarithms stay finite.
        return f"torch.rand({count}, device=DEVICE).to({kind})"
    if kind not in _INTEGER_TYPES:
        return f"torch.zeros({count}, dtype={kind}, device=DEVICE)"
    low, high = int(flat.min()), min(int(flat.max()) + 1, torch.iinfo(torch.int64).max)
    if high - low > _WIDEST_RANGE:
        return f"torch.randint({low}, {high}, ({count},), device=DEVICE).to({kind})"
    # An index that comes twice finds its row in the cache, so as many are distinct as really were.
    picks = f"torch.randperm({count}) % {len(flat.unique())}"
    return f"(torch.randperm({high - low})[{picks}] + {low}).to(DEVICE, {kind})"
