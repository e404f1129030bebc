"""Remembering where a script makes its loaders, its optimizers and its DataParallel."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Container
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.targets.script.code import sites, values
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
            settings=_settings(made),
            weights=tuple(map(values.describe, _kinds_of_weight(made))),
        )
        for made, origin in list(_origins.items())
    )


def _noting_origin(initialize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialize)
    def noting(made: Any, *args: Any, **kwargs: Any) -> None:
        initialize(made, *args, **kwargs)
        caller = sys._getframe(1)
        with contextlib.suppress(TypeError):  # A subclass may have no hash.
            _origins[made] = sites.sites_of(sites.own_frames(caller)), _is_a_librarys(caller)

    return noting


def _is_a_librarys(frame: FrameType | None) -> bool:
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
    with contextlib.suppress(TypeError, NotImplementedError):
        found["length"] = None if found["is_iterable"] else len(made)
    return {name: values.describe(value).number for name, value in found.items()}


def _kinds_of_weight(made: Any) -> list[torch.Tensor]:
    groups = made.param_groups if isinstance(made, torch.optim.Optimizer) else ()
    weights = (weight for group in groups for weight in group["params"])
    return list({(type(each), each.dtype, each.device.type): each for each in weights}.values())
