"""Finding the tensors and modules inside inputs, outputs and callables."""

import dataclasses
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from compiletui.profiling.capture import sources

_DEEPEST = 8


def leaves(value: Any, path: str, deepest: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """Every tensor, module and plain value in `value`, with a path such as `output.logits[0]`."""
    children: list[tuple[str, Any]]
    if isinstance(value, Tensor | nn.Module) or deepest < 0:
        yield path, value
        return
    if isinstance(value, Mapping):
        # A key that is a tensor is named by its position, so that no message prints it.
        keys = [index if isinstance(key, Tensor) else key for index, key in enumerate(value)]
        children = [(f"[{key!r}]", item) for key, item in zip(keys, value.values(), strict=True)]
    elif isinstance(value, tuple | list):
        children = [(f"[{index}]", item) for index, item in enumerate(value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        children = [(f".{f.name}", getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    elif hasattr(value, "__dict__") and not (callable(value) or inspect.ismodule(value)):
        children = [(f".{k}", item) for k, item in vars(value).items() if not k.startswith("_")]
    else:
        yield path, value
        return
    for step, child in children:
        yield from leaves(child, path + step, deepest - 1)


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for _, leaf in leaves(value, "") if isinstance(leaf, Tensor)]


def shapes_in(value: Any) -> list[torch.Size]:
    """Those of its ordinary tensors. A nested tensor has no one shape."""
    return [each.shape for each in tensors_in(value) if type(each) is Tensor and not each.is_nested]


def outermost(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """Those of the modules that are not a child of another."""
    modules = list(modules)
    inner = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in inner]


def optimized_by(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def held_by(function: Any, depth: int = 0) -> Iterator[tuple[str, Tensor | nn.Module]]:
    """The modules and tensors that a callable uses besides its arguments, by variable name."""
    if isinstance(function, nn.Module):
        yield "", function
        return
    if depth > _DEEPEST:
        return
    for name, variable in _variables(function).items():
        for path, leaf in leaves(variable, name, deepest=2):
            if isinstance(leaf, Tensor | nn.Module):
                yield path, leaf
            elif callable(leaf) and leaf is not function and not isinstance(leaf, type):
                for inner, held in held_by(leaf, depth + 3):
                    yield inner or path, held


def _variables(function: Any) -> dict[str, Any]:
    if isinstance(function, functools.partial):
        return {"": function.func, "args": function.args, **function.keywords}
    if inspect.ismethod(function):
        owner = function.__self__
        return {"": owner} if isinstance(owner, nn.Module) else dict(getattr(owner, "__dict__", {}))
    if not inspect.isfunction(function):
        return dict(getattr(function, "__dict__", {}))
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    found = {name: cell.cell_contents for name, cell in cells if not repr(cell).endswith("empty>")}
    if sources.is_model_code(code.co_filename):
        names = global_names(code)
        found |= {name: value for name, value in function.__globals__.items() if name in names}
    return found | {"defaults": function.__defaults__} | (function.__kwdefaults__ or {})


def global_names(code: Any) -> set[str]:
    """The names that a function's code, or code nested in it, may look up among its globals."""
    inner = (global_names(constant) for constant in code.co_consts if inspect.iscode(constant))
    return set(code.co_names).union(*inner)
