"""Finding a workload's function, reading its parameters, and calling it."""

import enum
import functools
import importlib
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from compiletui.errors import UsageError, unknown_name
from compiletui.profiling.masking import MASK
from compiletui.profiling.masking import parameters as secret_parameters
from compiletui.workloads import catalogue, files
from compiletui.workloads.parameters import UNIVERSAL, Parameter, Value

Built = tuple[Callable[..., Any], Any]

_USAGE = "return model, (x,)   # inputs: a tensor, a tuple, a dict, or a list of those"
_EXAMPLES: dict[Any, Value] = {int: 0, float: 0.0, bool: False, str: ""}


@dataclass(frozen=True)
class Call:
    """The arguments of one call of a workload's model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Builder:
    """The function that builds a workload's model and inputs. Finding it runs a user's file."""

    def __init__(self, name: str, function: Callable[..., Built] | None = None) -> None:
        """`function` is given for a workload that is neither built in nor in a file."""
        self._name = name
        self.built_in = catalogue.find(name)
        self._function: Callable[..., Any]
        if function:
            self._function = function
        elif self.built_in:
            module, _, wanted = self.built_in.builder.partition(":")
            builders = importlib.import_module(f"compiletui.workloads.builders.{module}")
            self._function = getattr(builders, wanted)
        else:
            self._function = function_in_file(name)
        self._declared = {
            name: declared
            for name, declared in inspect.signature(self._function).parameters.items()
            if declared.kind in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY)
        }

    def declares(self, name: str) -> bool:
        return name in self._declared

    def parameters(self) -> tuple[Parameter, ...]:
        found = (_parameter(p) for name, p in self._declared.items() if name != "device")
        return tuple(parameter for parameter in found if parameter)

    def build(
        self, params: Mapping[str, Value], device: torch.device
    ) -> tuple[Callable[..., Any], list[Call]]:
        arguments: dict[str, Any] = dict(self.built_in.arguments) if self.built_in else {}
        for name, declared in self._declared.items():
            if name == "device":
                as_text = isinstance(declared.default, str) or declared.annotation in (str, "str")
                arguments[name] = str(device) if as_text else device
            elif secret_parameters.is_stand_in(params.get(name)):
                value = secret_parameters.real_value(name, str(params[name]))
                arguments[name] = _argument(declared, value)
            elif name in params and not _is_secret_default(declared, params[name]):
                arguments[name] = _argument(declared, params[name])
        result = self._function(**arguments)
        if not (isinstance(result, tuple | list) and len(result) == 2 and callable(result[0])):
            raise UsageError(
                f"{self._name} returned {_describe(result)}, not (callable, inputs): {_USAGE}"
            )
        function, inputs = result
        listed = inputs if isinstance(inputs, list) and inputs else [inputs]
        return function, [self._call(one) for one in listed]

    def _call(self, inputs: object) -> Call:
        if isinstance(inputs, torch.Tensor):
            return Call((inputs,), {})
        if isinstance(inputs, tuple):
            return Call(inputs, {})
        if isinstance(inputs, Mapping):
            return Call((), dict(inputs))
        raise UsageError(f"{self._name} returned {_describe(inputs)} as inputs: {_USAGE}")


def function_in_file(name: str) -> Callable[..., Any]:
    """The function that `FILE.py[:FUNCTION]` names."""
    path, wanted = files.locate(name)
    files.refuse_script(name, path)
    module = _import(path.resolve())
    function: Callable[..., Any] | None = getattr(module, wanted, None)
    if callable(function):
        return function
    own = [
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__
    ]
    if not own:
        raise UsageError(f"{path.name} defines no function; add `def {wanted}():`")
    raise UsageError(f"{path.name}: {unknown_name('function', wanted, own)}")


@functools.cache
def _import(path: Path) -> types.ModuleType:
    """Runs the file as `python FILE.py` would, but not as `__main__`."""
    name = path.stem
    if not name.isidentifier() or name in sys.modules or name in sys.stdlib_module_names:
        name = f"user_file_{len(sys.modules)}"
    module = types.ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    # A .pyc file's timestamp is in whole seconds, so it could hide a quick edit of a module.
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    finally:
        sys.dont_write_bytecode = writes
    return module


def _parameter(declared: inspect.Parameter) -> Parameter | None:
    """The parameter for a function's argument, or None if `-p` cannot express its default."""
    name, default = declared.name, declared.default
    if default is declared.empty:
        if name in UNIVERSAL and name != "dtype":
            return UNIVERSAL[name]
        return Parameter(name, _example_of(declared.annotation), required=True)
    if isinstance(default, torch.dtype):
        own = str(default).removeprefix("torch.")
        return Parameter(name, own, choices=tuple(dict.fromkeys([own, *_float_names()])))
    if isinstance(default, enum.Enum):
        return Parameter(name, default.name, choices=tuple(type(default).__members__))
    if isinstance(default, Path):
        return Parameter(name, str(default))
    if isinstance(default, tuple | list):
        is_shape = bool(default) and all(type(size) is int for size in default)
        return Parameter(name, tuple(default)) if is_shape else None
    if secret_parameters.is_secret(name, default):
        return Parameter(name, MASK)
    if default is None or type(default) in _EXAMPLES:
        return Parameter(name, default)
    return None


def _example_of(annotation: object) -> Value:
    """A value of the annotated type, since a `Parameter` takes its type from its default."""
    for kind, example in _EXAMPLES.items():
        if annotation in (kind, kind.__name__):
            return example
    return None


def _is_secret_default(declared: inspect.Parameter, value: Value) -> bool:
    """Whether the value only stands for the function's own default."""
    return value == MASK and declared.default is not declared.empty


def _argument(declared: inspect.Parameter, value: Value) -> Any:
    default = declared.default
    if isinstance(default, torch.dtype) or declared.annotation in (torch.dtype, "torch.dtype"):
        return getattr(torch, str(value).removeprefix("torch."), value)
    if isinstance(default, enum.Enum):
        return type(default)[str(value)]
    if isinstance(default, Path):
        return Path(str(value))
    return list(value) if isinstance(default, list) and isinstance(value, tuple) else value


def _float_names() -> list[str]:
    return [name for name in UNIVERSAL["dtype"].choices if hasattr(torch, name)]


def _describe(value: object) -> str:
    if isinstance(value, tuple | list) and value:
        return f"({', '.join(type(item).__name__ for item in value[:4])})"
    return "None" if value is None else f"a {type(value).__name__}"
