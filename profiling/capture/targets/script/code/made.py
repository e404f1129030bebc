"""Remembering where a script makes its loaders, its optimizers and its DataParallel."""

import contextlib
import functools
import multiprocessing
import sys
import weakref
from collections.abc import Callable, Container, Iterator
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.targets.script.code import contents, sites, values
from compiletui.profiling.records.patches.code import CodeSite, MadeObject, Number

_OF_A_LOADER = (
    "batch_size",
    "num_workers",
    "pin_memory",
    "persistent_workers",
    "prefetch_factor",
    "drop_last",
)
_origins: "weakref.WeakKeyDictionary[Any, tuple[tuple[CodeSite, ...], bool]]"
_origins = weakref.WeakKeyDictionary()
_loaders: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()
"""By iterator. A loader that has no name of its own lives as long as that."""
_observed: "weakref.WeakKeyDictionary[Any, dict[str, Number]]" = weakref.WeakKeyDictionary()
"""By loader or optimizer: the most that its batches or its gradients showed."""


def watch() -> None:
    """Call it before the script's own code."""
    for kind in (DataLoader, torch.optim.Optimizer, torch.nn.DataParallel):
        kind.__init__ = _noting_origin(kind.__init__)  # type: ignore[method-assign]
    iterate = DataLoader.__iter__

    @functools.wraps(iterate)
    def noting_loader(loader: DataLoader[Any]) -> Any:
        iterator = iterate(loader)
        # A persistent loader holds its iterator, and the two would keep each other alive.
        _loaders[iterator] = weakref.ref(loader) if loader.persistent_workers else lambda: loader
        return iterator

    DataLoader.__iter__ = noting_loader  # type: ignore[method-assign]


def objects(used: Container[int]) -> tuple[MadeObject, ...]:
    """Those that are still alive. `used` has the identities of the ones that a step called."""
    read = [id(loader()) for iterator, loader in _loaders.items() if id(iterator) in used]
    return tuple(
        MadeObject(
            values.describe(made),
            *origin,
            is_used=id(made) in used or id(made) in read,
            settings=_settings(made) | _observed.get(made, {}),
            weights=tuple(map(values.describe, _kinds_of_weight(made))),
            holds=_held_classes(made),
        )
        for made, origin in list(_origins.items())
    )


def note_batch(iterator: object, batch: object) -> None:
    loaders = [loader() for each, loader in _loaders.items() if each is iterator]
    for loader in loaders:
        if loader is None:
            continue
        tensors = contents.tensors(contents.reachable(batch))
        size = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        _observe(loader, batch_bytes=size, gives_device_tensors=contents.any_on_device(tensors))


def note_gradients(optimizer: torch.optim.Optimizer) -> None:
    """Call it as a step begins."""
    gradients = [weight.grad for weight in traversal.optimized_by(optimizer)]
    present = [gradient for gradient in gradients if gradient is not None]
    plain = [each for each in present if type(each) is torch.Tensor and not each.is_sparse]
    _observe(
        optimizer,
        missing_gradient=len(present) < len(gradients),
        zero_gradient=not all(gradient.any() for gradient in plain),
        sparse_gradient=any(gradient.is_sparse for gradient in present),
    )


def _observe(made: object, **seen: Number) -> None:
    with contextlib.suppress(TypeError):  # A subclass may have no hash.
        known = _observed.setdefault(made, {})
        known.update({name: max(value, known.get(name, value)) for name, value in seen.items()})


def _noting_origin(initialize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialize)
    def noting(made: Any, *args: Any, **kwargs: Any) -> None:
        initialize(made, *args, **kwargs)
        caller = sys._getframe(1)
        with contextlib.suppress(TypeError):  # A subclass may have no hash.
            _origins[made] = _origin(made, caller)

    return noting


def _origin(made: object, caller: FrameType) -> tuple[tuple[CodeSite, ...], bool]:
    """A loader that a library copies from another, as Accelerate does, has that one's origin."""
    by_library = _is_made_by_a_library(caller)
    if by_library and isinstance(made, DataLoader):
        for other in _arguments_of_library_calls(caller):
            is_loader = issubclass(type(other), DataLoader)
            if is_loader and other in _origins and other.dataset is made.dataset:
                return _origins[other]
    return sites.sites_of(sites.own_frames(caller)), by_library


def _arguments_of_library_calls(frame: FrameType | None) -> Iterator[Any]:
    """From this frame outwards, up to the user's own code."""
    while frame and not sites.own_path(frame.f_code.co_filename):
        code = frame.f_code
        for name in code.co_varnames[: code.co_argcount]:
            yield frame.f_locals.get(name)
        frame = frame.f_back


def _is_made_by_a_library(frame: FrameType | None) -> bool:
    """A subclass's constructor, or a wrapper that a library put around one, is not its maker."""
    while frame and not sites.own_path(frame.f_code.co_filename):
        code = frame.f_code
        if sources.is_model_code(code.co_filename) and code.co_name not in ("__init__", "wrapper"):
            return True
        frame = frame.f_back
    return frame is None


def _settings(made: Any) -> dict[str, Number | None]:
    if isinstance(made, torch.nn.DataParallel):
        return {"devices": len(made.device_ids)}
    if isinstance(made, torch.optim.Optimizer):
        return {name: values.describe(value).number for name, value in made.defaults.items()}
    found = {name: getattr(made, name) for name in _OF_A_LOADER}
    found["is_iterable"] = isinstance(made.dataset, torch.utils.data.IterableDataset)
    found["forks"] = _start_method(made) == "fork"
    held = _held(made)
    found["has_set_epoch"] = any(hasattr(type(each), "set_epoch") for each in held)
    found["holds_device_tensors"] = contents.any_on_device(held)
    with contextlib.suppress(TypeError, NotImplementedError):
        found["length"] = None if found["is_iterable"] else len(made)
    return {name: values.describe(value).number for name, value in found.items()}


def _start_method(loader: DataLoader[Any]) -> str:
    chosen = (loader.multiprocessing_context or multiprocessing).get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def _held(made: Any) -> list[Any]:
    return contents.reachable(made.dataset, made.collate_fn) if isinstance(made, DataLoader) else []


def _held_classes(made: Any) -> tuple[str, ...]:
    kinds = {base for each in _held(made) for base in type(each).__mro__[:-1]}
    return tuple(sorted(f"{kind.__module__}.{kind.__qualname__}" for kind in kinds))


def _kinds_of_weight(made: Any) -> list[torch.Tensor]:
    if not isinstance(made, torch.optim.Optimizer):
        return []
    weights = traversal.optimized_by(made)
    return list({(type(each), each.dtype, each.device.type): each for each in weights}.values())
