"""The dotted path of each module, given beforehand or discovered as the modules are called."""

from collections.abc import Iterator, Mapping

from torch import nn

from compiletui.profiling.capture.hooks import tensors
from compiletui.profiling.capture.scopes.program import root_names

_ROOT = "\0"
"""Starts the placeholder that stands for a discovered root until all the roots are known."""


class ModulePaths:
    """Names modules. Without `given`, every module that no known root contains is a new root.

    The discovered root with the most weights gets the path "", and the others their class's name.
    So a model and a loss module give `layers.0` and `CrossEntropyLoss`, whichever runs first.
    """

    def __init__(self, given: Mapping[str, nn.Module] | None = None) -> None:
        self._discovers = given is None
        named = [(tensors.path_without_wrappers(path), m) for path, m in (given or {}).items()]
        self._modules = dict(named)
        self._paths = {id(module): path for path, module in named}
        self._roots: list[nn.Module] = []
        self._names: list[str] = []

    def __len__(self) -> int:
        return len(self._modules)

    def items(self) -> list[tuple[str, nn.Module]]:
        return list(self._modules.items())

    def path_of(self, module: object) -> str | None:
        """A path that `final` must be applied to, or None for anything that has none."""
        if id(module) not in self._paths and self._discovers and isinstance(module, nn.Module):
            self._add(f"{_ROOT}{len(self._roots)}", module)
            self._roots.append(module)
        return self._paths.get(id(module))

    def final(self, path: str) -> str:
        if not path.startswith(_ROOT):
            return path
        number, _, rest = path.removeprefix(_ROOT).partition(".")
        return f"{self._root_names()[int(number)]}.{rest}".strip(".")

    def classes(self) -> dict[str, str]:
        return {self.final(path): type(module).__name__ for path, module in self._modules.items()}

    def _add(self, root_path: str, root: nn.Module) -> None:
        for path, module in _walk(root_path, root):
            if id(module) not in self._paths:
                self._paths[id(module)] = path
                self._modules[path] = module

    def _root_names(self) -> list[str]:
        if len(self._names) != len(self._roots):
            self._names = root_names(self._roots)
        return self._names


def _walk(path: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """A module and all inside it. The wrapper of a compiled module shares that module's path."""
    yield path, module
    inner = tensors.uncompiled(module)
    if inner is not module:
        yield path, inner
    for name, child in inner.named_children():
        yield from _walk(f"{path}.{name}", child)
