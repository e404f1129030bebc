"""Module paths of a model's repeated layers, written with `*` for the layer's number."""

import re
from collections.abc import Iterable, Mapping

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


def fold_path(module: str) -> str:
    """`model.layers.3.mlp` becomes `model.layers.*.mlp`."""
    return _INDEX.sub("*", module)


def enclosing_paths(module: str) -> list[str]:
    """The paths from the root's down to the module's own: "", `layers` and `layers.3`."""
    parts = module.split(".") if module else []
    return [".".join(parts[:depth]) for depth in range(len(parts) + 1)]


def common_pattern(modules: Iterable[str]) -> str:
    """The longest path that all these modules lie in, with `*` where only a number differs.

    For `stages.0.blocks.2.norm` and `stages.1.blocks.2.mlp` it is `stages.*.blocks.2`.
    """
    parts = []
    for names in zip(*(module.split(".") for module in modules), strict=False):
        if len(set(names)) == 1:
            parts.append(names[0])
        elif all(name.isdigit() for name in names):
            parts.append("*")
        else:
            break
    return ".".join(parts)


def repeated_blocks(classes: Mapping[str, str]) -> dict[str, list[str]]:
    """By class, the paths of the numbered siblings that share it and have submodules.

    `classes` has each module's class by its path. If blocks lie inside other blocks, paths cannot
    tell stages from layers, and the result is empty.
    """
    parents = {path.rpartition(".")[0] for path in classes}
    siblings: dict[tuple[str, str], list[str]] = {}
    for path, name in classes.items():
        parent, _, last = path.rpartition(".")
        if last.isdigit() and path in parents:
            siblings.setdefault((parent, name), []).append(path)
    found: dict[str, list[str]] = {}
    for (_, name), paths in siblings.items():
        if len(paths) > 1:
            found.setdefault(name, []).extend(paths)
    blocks = {path for paths in found.values() for path in paths}
    is_nested = any(outer in blocks for path in blocks for outer in enclosing_paths(path)[:-1])
    return {} if is_nested else found
