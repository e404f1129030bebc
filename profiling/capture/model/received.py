"""A worker's side of live objects: it makes their workload from the caller's copy.

`profiling/live/` is the caller's side. Its pickles call the public functions here.
"""

import functools
import importlib
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from compiletui.errors import UsageError
from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.sending import switches
from compiletui.profiling.records.live.folder import ObjectsFolder, require_objects
from compiletui.workloads import live
from compiletui.workloads.loader import Builder, Built


def builder_of(workload: str, objects: str | None, cache: Path) -> Builder:
    """The builder of any workload. `objects` is the copy that the run's plan names."""
    if not live.is_live(workload):
        return Builder(workload)
    folder = require_objects(cache, objects)
    sent = folder.description(workload).read()
    if sent is None:
        raise UsageError(f"{workload} is not among the objects that were sent")
    if sent.python != sys.version_info[:2]:
        theirs, ours = (".".join(map(str, each[:2])) for each in (sent.python, sys.version_info))
        raise UsageError(
            f"objects from Python {theirs} cannot be loaded in Python {ours}; choose an "
            f"environment with Python {theirs}, or define the workload in a file"
        )
    sys.path[:] = [*sent.path_before, *sys.path, *sent.path_after]
    sources.remember(sent.sources)
    # Dynamo looks a function's globals up through its module, so they must be a real one's.
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.modules["__main__"].__file__ = sent.main_file
    switches.write_settings(sent.settings)

    def keeping_places(device: torch.device) -> Built:
        return _load(folder, workload, sent.gpu, device)

    def to_be_moved() -> Built:
        return _load(folder, workload, sent.gpu, torch.device("cpu"))

    return Builder(workload, keeping_places if sent.is_placed else to_be_moved)


def _load(folder: ObjectsFolder, workload: str, gpu: str | None, device: torch.device) -> Built:
    """What was on the caller's `gpu` is put on `device`."""
    places = {gpu: str(device)} if gpu else {}
    sys.path.insert(0, str(folder.packages))
    importlib.import_module("cloudpickle")
    sys.path.remove(str(folder.packages))
    try:
        function, inputs, _ = torch.load(folder.pickle(workload), places, weights_only=False)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{workload} needs the module {error.name}, which {sys.executable} cannot import"
        ) from error
    return function, inputs


def namespace_of(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


def assign(assignments: Sequence[tuple[Any, str, Any]]) -> None:
    for owner, name, value in assignments:
        setattr(owner, name, value)


def with_lru_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def as_triton_kernel(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    jit = importlib.import_module("triton").jit
    known = inspect.signature(jit).parameters
    return jit(function, **{name: value for name, value in options.items() if name in known})
