"""Copying tensors by their storage, which keeps strides and aliasing."""

import os
import tempfile
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from compiletui import machine
from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.hooks.tensors import version

_Key = tuple[torch.device, int, torch.dtype]

CHUNK = 2**22
"""Large tensors are worked on this many elements at a time, so that temporaries stay small."""
_GPU_SHARE = 1 / 16
_HOST_SHARE = 1 / 4
"""The largest shares of free memory that copies may take."""


def is_plain(tensor: Tensor) -> bool:
    """Whether it is an ordinary strided view of one storage."""
    ordinary = type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided
    return ordinary and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)


def key(tensor: Tensor) -> _Key:
    return tensor.device, tensor.untyped_storage().data_ptr(), tensor.dtype


def whole(tensor: Tensor) -> Tensor:
    """The tensor's entire storage, as a flat tensor that autograd knows nothing of."""
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def stamp(tensor: Tensor) -> tuple[int, int]:
    """Its version and address, one of which changes when it is written to or given other data."""
    changes = 0 if tensor.is_inference() else version(tensor)
    if tensor.layout is not torch.strided:
        return changes, 0
    local = tensor if is_plain(tensor) else local_part(tensor)
    return changes, local.data_ptr()


def span(tensor: Tensor) -> int:
    """How many elements of its storage lie from its first to its last."""
    if not tensor.numel():
        return 0
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps)


def size_of(tensors: Iterable[Tensor]) -> int:
    return sum({key(t): t.untyped_storage().nbytes() for t in tensors if is_plain(t)}.values())


def converted(
    tensors: Iterable[Tensor], device: torch.device | None, dtype: torch.dtype | None, copy: bool
) -> dict[int, Tensor]:
    """New leaves by the id of the old. Only floating-point tensors take `dtype`."""
    flats: dict[_Key, Tensor] = {}
    result = {}
    for tensor in tensors:
        target = {"device": device, "dtype": dtype if tensor.is_floating_point() else None}
        if is_plain(tensor) and tensor.numel() and not (tensor.is_conj() or tensor.is_neg()):
            if key(tensor) not in flats:
                flats[key(tensor)] = whole(tensor).to(**target, copy=copy)  # type: ignore[call-overload]
            flat = flats[key(tensor)]
            new = flat.new_empty(0).set_(
                flat.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
            )
        else:
            new = tensor.detach().to(**target, copy=copy)  # type: ignore[call-overload]
        # Attributes such as `mark_dynamic`'s live on the Python object.
        if is_plain(tensor):
            vars(new).update(vars(tensor))
        result[id(tensor)] = new.requires_grad_(tensor.requires_grad)
    return result


def local_part(tensor: Tensor) -> Tensor:
    """This rank's shard of a distributed tensor, or else the tensor itself, without autograd."""
    with torch.no_grad():
        local: Tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return local.data


def chunks(tensor: Tensor) -> Iterator[Tensor]:
    """Views that cover the tensor in order. Where they are cut depends only on its shape."""
    if tensor.numel() <= CHUNK:
        yield tensor
    elif (row := tensor.numel() // len(tensor)) <= CHUNK:
        yield from tensor.split(CHUNK // row)
    else:
        for part in tensor:
            yield from chunks(part)


def free_bytes(device: torch.device) -> int:
    """The memory that this process could still take on a device."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return machine.free_memory()


class StorageSnapshot:
    """The contents of some tensors, which can be put back in place.

    The copies must not crowd out the step. They stay on the GPU only if they are small beside its
    free memory. Otherwise they go to host memory or, if that is short too, to a temporary file.
    Writing through the storage leaves the tensors' version counters alone.
    """

    def __init__(self, tensors: Iterable[Tensor], device: torch.device) -> None:
        self._live = {key(tensor): whole(tensor) for tensor in _ordinary(tensors)}
        if device.type == "cuda" and size_of(self._live.values()) < _GPU_SHARE * free_bytes(device):
            self._saved = {at: flat.clone() for at, flat in self._live.items()}
        else:
            self._saved = _off_device(self._live)

    def __contains__(self, tensor: Tensor) -> bool:
        return any(key(local) in self._saved for local in _ordinary([tensor]))

    def restore(self) -> None:
        for at, saved in self._saved.items():
            storage = self._live[at].untyped_storage()
            # Sharding and offloading free a storage by resizing it to nothing.
            if storage.nbytes() < saved.nbytes:
                storage.resize_(saved.nbytes)
            self._live[at].copy_(saved)

    def has_changed(self, tensor: Tensor) -> bool:
        """Whether the tensor's storage differs, bit for bit, from what was saved."""
        if tensor not in self:
            return False
        at = key(local_part(tensor))
        live, saved = (flat[at].view(torch.uint8) for flat in (self._live, self._saved))
        pairs = zip(live.split(16 * CHUNK), saved.split(16 * CHUNK), strict=True)
        return not all(torch.equal(now, before.to(now.device)) for now, before in pairs)

    def keep_only(self, tensors: Iterable[Tensor]) -> None:
        kept = {key(tensor) for tensor in _ordinary(tensors)} & self._saved.keys()
        self._live = {at: self._live[at] for at in kept}
        self._saved = {at: self._saved[at] for at in kept}

    def leave_gpu(self) -> None:
        """Moves the copies off the GPU, for a step that turns out to need all of it."""
        self._saved |= _off_device({at: flat for at, flat in self._saved.items() if flat.is_cuda})

    def bytes_on(self, device: torch.device) -> int:
        return size_of(saved for saved in self._saved.values() if saved.device == device)


def _ordinary(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    for tensor in tensors:
        if not nn.parameter.is_lazy(tensor):
            local = local_part(tensor)
            if is_plain(local) and local.numel() and local.untyped_storage().nbytes():
                yield local


def _off_device(flats: dict[_Key, Tensor]) -> dict[_Key, Tensor]:
    if size_of(flats.values()) < _HOST_SHARE * free_bytes(torch.device("cpu")):
        return {at: flat.to("cpu", copy=True) for at, flat in flats.items()}
    return {at: _in_file(flat) for at, flat in flats.items()}


def _in_file(flat: Tensor) -> Tensor:
    with tempfile.NamedTemporaryFile() as file:
        try:
            # Writing to a mapped page that the disk has no room for would end the process.
            os.posix_fallocate(file.fileno(), 0, flat.nbytes)
        except OSError as error:
            raise CompiletuiError(
                f"copies of the model's tensors fit neither in memory nor in "
                f"{tempfile.gettempdir()}: {error.strerror}"
            ) from error
        return torch.from_file(file.name, True, flat.numel(), dtype=flat.dtype).copy_(flat)
