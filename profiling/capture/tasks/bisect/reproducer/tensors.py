"""The tensors of a reproducer: random ones like the user's, or else the user's own."""

import base64
import io
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from compiletui.profiling.capture.model import storages

_MOST_EMBEDDED_BYTES = 2**18


class UnwritableError(Exception):
    """A value cannot be written as Python source. The message says which."""


@dataclass(frozen=True)
class _Kept:
    original: Tensor
    """It is held so that its id and its address are not used again."""
    copy: Tensor
    """On the CPU. Copies of tensors that share memory share it too."""


class TensorTable:
    """Copies of tensors as they were when they were added, each under a name."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._storages: dict[int, torch.UntypedStorage] = {}

    def add(self, tensor: Tensor, hint: str) -> str:
        for name, kept in self._kept.items():
            if kept.original is tensor:
                return name
        if not storages.is_plain(tensor):
            raise UnwritableError(f"{hint} is not a plain dense tensor")
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._storages:
            flat = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            self._storages[storage.data_ptr()] = flat.to("cpu", copy=True).untyped_storage()
        copy = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(
            self._storages[storage.data_ptr()],
            tensor.storage_offset(),
            tensor.shape,
            tensor.stride(),
        )
        name = re.sub(r"[^\w.]+", "_", hint).strip("_.") or "tensor"
        name = f"{name}_{len(self._kept)}" if name in self._kept else name
        self._kept[name] = _Kept(tensor, copy)
        return name

    def random(self) -> list[str]:
        """Statements that fill the dictionary `t` with tensors of the same layout and range."""
        lines, bases = ["t = {}"], dict[int, str]()
        for name, kept in self._kept.items():
            copy, device = kept.copy, kept.original.device
            storage = copy.untyped_storage()
            layout = f".as_strided({list(copy.shape)}, {[*copy.stride()]}, {copy.storage_offset()})"
            if storage.data_ptr() in bases:
                made = bases[storage.data_ptr()] + layout
            elif copy.is_contiguous() and copy.nbytes == storage.nbytes():
                made = _random_with_same_distribution(copy, list(copy.shape), device)
            else:
                size = storage.nbytes() // copy.itemsize
                made = _random_with_same_distribution(copy, [size], device) + layout
            if copy.numel():
                bases.setdefault(storage.data_ptr(), f't["{name}"].detach()')
            lines.append(f't["{name}"] = {made}')
        return [*lines, *self._marks()]

    def real(self, beside: Path) -> tuple[list[str], str]:
        """Statements that load the user's values, and a constant that they need, if any.

        Values that are too large for the script go into the file `beside`.
        """
        self._clear_unused_bytes()
        saved = io.BytesIO()
        torch.save({name: kept.copy for name, kept in self._kept.items()}, saved)
        if saved.tell() > _MOST_EMBEDDED_BYTES:
            beside.write_bytes(saved.getbuffer())
            source, constant = '__file__.removesuffix(".py") + ".pt"', ""
        else:
            text = "\n".join(textwrap.wrap(base64.b64encode(saved.getvalue()).decode(), 100))
            source, constant = "io.BytesIO(base64.b64decode(DATA))", f'DATA = """\n{text}\n"""'
        devices = {name: kept.original.device for name, kept in self._kept.items()}
        gpu = next((device for device in devices.values() if device.type != "cpu"), None)
        where = f', map_location="{gpu.type}"' if gpu else ""
        back = [f't["{n}"] = t["{n}"].cpu()' for n, at in devices.items() if gpu and at != gpu]
        return [f"t = torch.load({source}{where})", *back, *self._marks()], constant

    def _clear_unused_bytes(self) -> None:
        """A batch may be a slice of the whole data set, which is saved with its storage."""
        for storage in self._storages.values():
            copies = (kept.copy for kept in self._kept.values())
            views = [c for c in copies if c.untyped_storage().data_ptr() == storage.data_ptr()]
            if any(view.is_contiguous() and view.nbytes == storage.nbytes() for view in views):
                continue
            flat = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            unused = torch.ones_like(flat, dtype=torch.bool)
            for view in views:
                size = view.itemsize
                strides = [stride * size for stride in view.stride()]
                offset = int(view.storage_offset()) * size
                unused.as_strided([*view.shape, size], [*strides, 1], offset).fill_(False)
            flat.masked_fill_(unused, 0)

    def _marks(self) -> list[str]:
        marks = []
        for name, kept in self._kept.items():
            tensor, entry = kept.original, f't["{name}"]'
            if isinstance(tensor, nn.Parameter):
                frozen = "" if tensor.requires_grad else ", requires_grad=False"
                marks.append(f"{entry} = torch.nn.Parameter({entry}{frozen})")
            elif tensor.requires_grad:
                marks.append(f"{entry}.requires_grad_()")
        return marks


def _random_with_same_distribution(values: Tensor, shape: list[int], device: torch.device) -> str:
    """A fault may depend on the values. Integers keep their range, and so stay valid indices."""
    flat = values.reshape(-1)
    place = "" if device.type == "cpu" else f'"{device.type}", '
    if values.is_complex() or not len(flat):
        made = f"torch.randn({shape})"
    elif values.dtype is torch.bool:
        made = f"(torch.rand({shape}) < {flat.float().mean():.2g})"
    elif values.is_floating_point():
        made = _random_floats(flat, shape)
    else:
        made = _random_integers(flat, shape)
    is_default = values.dtype in (torch.float32, torch.int64, torch.bool) and len(flat)
    return made if is_default and not place else f"{made}.to({place}{values.dtype})"


def _random_floats(flat: Tensor, shape: list[int]) -> str:
    finite = flat.float().nan_to_num(0.0, 0.0, 0.0)
    least, most = float(finite.min()), float(finite.max())
    if least >= 0:
        return f"torch.empty({shape}).uniform_({least:.2g}, {most:.2g})"
    return f"torch.empty({shape}).normal_({finite.mean():.2g}, {finite.std(correction=0):.2g})"


def _random_integers(flat: Tensor, shape: list[int]) -> str:
    """A run of numbers stays one, and numbers that are all distinct stay so."""
    low, high, count = int(flat.min()), int(flat.max()), torch.Size(shape).numel()
    if torch.equal(flat.long(), torch.arange(low, low + count, device="cpu")):
        return f"torch.arange({low}, {high + 1}).view({shape})"
    if len(flat.unique()) == count and high - low < 2**24:
        return f"(torch.randperm({high - low + 1})[:{count}] + {low}).view({shape})"
    return f"torch.randint({low}, {high + 1}, {shape})"
