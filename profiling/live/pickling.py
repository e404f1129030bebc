"""cloudpickle, taught to keep source lines and to leave a function's globals in a real module."""

import functools
import importlib
import marshal
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch
from torch import Tensor

from compiletui.profiling.capture.hooks.sending import reducers
from compiletui.profiling.capture.model import received
from compiletui.profiling.live import libraries
from compiletui.profiling.live.cells import CellSources

_LRU_CACHE = type(functools.cache(print))
_TRITON_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


@dataclass
class Pickled:
    """What was seen on the way. It is filled in as the objects are saved."""

    compact: set[int]
    """The ids of the tensors to send without the rest of their storage."""
    cells: CellSources = field(default_factory=CellSources)
    modules: set[str] = field(default_factory=set)
    """The names of the modules that the objects refer to."""
    definitions: dict[str, Any] = field(default_factory=dict)
    """The caller's own top-level classes and functions."""
    assignments: list[libraries.Assignment] = field(default_factory=list)
    devices: set[torch.device] = field(default_factory=set)
    last: Any = None
    """The object that was being saved last, and so the cause of any error."""


def save(function: Any, inputs: Any, path: Path, seen: Pickled) -> None:
    """`torch.save` keeps tensors that share memory so, and copies from a GPU one at a time."""

    class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            seen.last = value
            return _reduce(value, self, seen) or super().reducer_override(value)

    module: Any = SimpleNamespace(__name__=cloudpickle.__name__, Pickler=_Pickler)
    assignments = _Later(lambda: (received.assign, (_assignments(seen),)))
    with path.open("wb") as file:
        torch.save((function, inputs, assignments), file, module, cloudpickle.DEFAULT_PROTOCOL)


class _Later:
    """Is pickled as whatever `reduce` returns when its turn comes."""

    def __init__(self, reduce: Callable[[], tuple[Any, ...]]) -> None:
        self._reduce = reduce

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce()


def _assignments(seen: Pickled) -> list[libraries.Assignment]:
    main = sys.modules["__main__"]
    seen.assignments = [*libraries.switches(seen.modules), *libraries.patches(seen.modules)]
    return [*seen.assignments, *((main, *each) for each in seen.definitions.items())]


def _reduce(value: Any, pickler: Any, seen: Pickled) -> tuple[Any, ...] | None:
    """None leaves the value to cloudpickle."""
    reduced = reducers.reduce(value)
    if reduced:
        return reduced
    if isinstance(value, Tensor):
        seen.devices.add(value.device)
        if id(value) in seen.compact:
            return reducers.same, (value.detach().clone().requires_grad_(value.requires_grad),)
    elif isinstance(value, CodeType):
        return marshal.loads, (marshal.dumps(seen.cells.relocated(value)),)
    elif isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value:
        seen.modules.add(value.__name__)
        return importlib.import_module, (value.__name__,)
    elif isinstance(value, type):
        _note_class(value, seen)
    elif isinstance(value, FunctionType):
        return _reduce_function(value, pickler, seen)
    else:
        return _reduce_decorated(value)
    return None


def _note_class(kind: type, seen: Pickled) -> None:
    seen.modules.update(str(base.__module__) for base in kind.__mro__)
    if libraries.is_callers(kind) and kind.__qualname__.isidentifier():
        seen.definitions[kind.__qualname__] = kind
        seen.cells.add_class(kind.__qualname__)


def _reduce_function(function: FunctionType, pickler: Any, seen: Pickled) -> tuple[Any, ...] | None:
    is_callers = libraries.is_callers(function)
    seen.modules.add(str(function.__module__))
    if is_callers:
        seen.cells.add_function(function.__code__)
    # With `functools.wraps`, a patch passes for the library's function that it has replaced.
    reduce = pickler._dynamic_function_reduce if is_callers else pickler._function_reduce
    reduced = reduce(function)
    if reduced is NotImplemented:
        return None
    make, (code, namespace, *arguments), (attributes, slots), *rest = reduced
    name = str(function.__globals__.get("__name__"))
    if getattr(sys.modules.get(name), "__dict__", None) is function.__globals__:
        namespace = _Later(lambda: (received.namespace_of, (name,)))
        if not is_callers:
            # The worker's own import has made them.
            slots["__globals__"], slots["_cloudpickle_submodules"] = {}, []
            seen.modules.add(name)
    else:
        namespace.pop("__name__", None)  # Dynamo would look in the module of that name.
    if is_callers and vars(sys.modules["__main__"]).get(function.__qualname__) is function:
        seen.definitions[function.__qualname__] = function
    return make, (code, namespace, *arguments), (attributes, slots), *rest


def _reduce_decorated(value: Any) -> tuple[Any, ...] | None:
    """Decorators whose objects hold a lock, or are pickled by a name that no worker has."""
    if type(value) is functools.cached_property:
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    if type(value) is _LRU_CACHE and libraries.is_callers(value.__wrapped__):
        return received.with_lru_cache, (value.__wrapped__, value.cache_parameters())
    if type(value) is getattr(sys.modules.get("triton"), "JITFunction", None):
        return _reduce_triton_kernel(value)
    return None


def _reduce_triton_kernel(kernel: Any) -> tuple[Any, ...]:
    function = kernel.fn
    if not libraries.is_callers(function) and function.__globals__.get(function.__name__) is kernel:
        return getattr, (sys.modules[function.__module__], function.__name__)
    options = {name: getattr(kernel, name) for name in _TRITON_OPTIONS if hasattr(kernel, name)}
    return received.as_triton_kernel, (function, options)
