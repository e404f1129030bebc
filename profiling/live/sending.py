"""Turning `(callable, inputs)` into a workload that the engine's workers can build."""

import contextlib
import functools
import inspect
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch import Tensor

from compiletui.errors import CompiletuiError, UsageError
from compiletui.profiling.capture.hooks.sending import switches
from compiletui.profiling.capture.hooks.tensors import uncompiled
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.live import copies, libraries, naming, pickling
from compiletui.profiling.masking import text
from compiletui.profiling.records.live.folder import ObjectsFolder, SentObjects, SentWorkload
from compiletui.workloads import live

_LARGE_STORAGE_BYTES = 2**24
_LONGEST_NAME = 60
_LONGEST_REASON = 200


@contextlib.contextmanager
def sent(pairs: Sequence[Any]) -> Iterator[SentObjects]:
    """Copies each `(callable, inputs)`. The copy outlasts the block, as `copies.py` says."""
    for pair in pairs:
        _check(pair)
    names = _names([function for function, _ in pairs])
    gpus = []
    with copies.new_copy() as copy:
        package = Path(cloudpickle.__file__).parent
        shutil.copytree(package, copy.folder.packages / package.name)
        for name, (function, inputs) in zip(names, pairs, strict=True):
            gpus += _write(copy.folder, name, function, inputs)
    try:
        yield SentObjects(names, copy.folder.name, gpus[0] if gpus else None)
    finally:
        copies.keep(copy)


def _check(pair: Any) -> None:
    if len(pair) != 2 or not callable(pair[0]):
        kinds = ", ".join(type(item).__name__ for item in pair)
        raise UsageError(f"a live workload is a pair (callable, inputs), not ({kinds})")
    function, inputs = pair
    if isinstance(function, type):
        raise UsageError(f"{function.__name__} is a class; pass a model that is made from it")
    calls = inputs if isinstance(inputs, list) and inputs else [inputs]
    for call in calls:
        if not isinstance(call, Tensor | tuple | Mapping):
            raise UsageError(
                "the inputs must be a tensor, a tuple of arguments, a dict of keyword arguments, "
                f"or a list of those for several batches, not an object {_of_type(call)}"
            )


def _names(functions: Sequence[Any]) -> tuple[str, ...]:
    names: list[str] = []
    for function in functions:
        title = re.sub(r"\W", "", _title(function))[:_LONGEST_NAME]
        stem = live.PREFIX + (title or "model")
        name, number = stem, 1
        while name in names:
            number += 1
            name = f"{stem}-{number}"
        names.append(name)
    return tuple(names)


def _title(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _title(function.func)
    if isinstance(function, torch.nn.Module):
        return type(uncompiled(function)).__name__
    return str(function.__name__ if inspect.isroutine(function) else type(function).__name__)


def _write(folder: ObjectsFolder, name: str, function: Any, inputs: Any) -> list[str]:
    """Returns the GPU that the objects are on, if any."""
    tensors = [leaf for _, leaf in traversal.leaves(inputs, "") if isinstance(leaf, Tensor)]
    seen = pickling.Pickled({id(tensor) for tensor in tensors if _is_part_of_a_data_set(tensor)})
    try:
        pickling.save(function, inputs, folder.pickle(name), seen)
    except Exception as error:
        if isinstance(error.__context__, OSError | KeyboardInterrupt):
            raise error.__context__ from None  # torch's writer fails again as it closes.
        if isinstance(error, CompiletuiError | OSError):
            raise
        raise _unsendable(error, function, inputs, seen) from error
    libraries.require_unedited(seen.modules)
    gpus = sorted(str(device) for device in seen.devices if device.type == "cuda")
    if len(gpus) > 1:
        raise UsageError(
            f"a workload runs on one device, and {name} has tensors on {' and '.join(gpus)}; "
            "`compiletui record` measures a script that uses several"
        )
    before, after = _own_path()
    main_file = seen.cells.main_file(vars(sys.modules["__main__"]).get("__file__"))
    description = SentWorkload(
        python=tuple(sys.version_info[:2]),
        path_before=before,
        path_after=after,
        sources=seen.cells.texts,
        main_file=main_file,
        settings=switches.read_settings(),
        gpu=gpus[0] if gpus else None,
        is_placed=any(tensor.is_cuda for tensor in tensors) if tensors else bool(gpus),
    )
    folder.description(name).write(description)
    return gpus


def _is_part_of_a_data_set(tensor: Tensor) -> bool:
    """`data[:8]` would take all of `data` to the disk, and into every worker's memory."""
    if type(tensor) is not Tensor or tensor.layout != torch.strided or not tensor.is_contiguous():
        return False
    stored = tensor.untyped_storage().nbytes()
    return stored > max(_LARGE_STORAGE_BYTES, 2 * tensor.nbytes)


def _unsendable(error: Exception, function: Any, inputs: Any, seen: pickling.Pickled) -> UsageError:
    variable = "model" if isinstance(function, torch.nn.Module) else _title(function)
    roots = {variable: function, "inputs": inputs}
    roots |= {f"{owner.__name__}.{name}": value for owner, name, value in seen.assignments}
    place = naming.place_of(seen.last, roots) or "a part of the model or its inputs"
    reason = text.masked(str(error).partition("\n")[0])[:_LONGEST_REASON].rstrip(".! ")
    return UsageError(
        f"{place} is {_of_type(seen.last)}, which cannot be sent to a worker: {reason}. "
        "Remove it for this call, or make it in a file's workload function"
    )


def _of_type(value: object) -> str:
    kind = type(value)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    return f"of type {module}{kind.__qualname__}"


def _own_path() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The folders of `sys.path` before the standard library and after it, less this environment's.

    The workers may have another environment, whose packages must not be mixed with these.
    """
    library = Path(sysconfig.get_path("stdlib"))
    before: list[str] = []
    after: list[str] = []
    side = before
    for entry in sys.path:
        path = Path(entry).absolute()
        if path.is_relative_to(library):
            side = after
        elif path.is_dir() and not {"site-packages", "dist-packages"} & set(path.parts):
            side.append(str(path))
    return tuple(before), tuple(after)
