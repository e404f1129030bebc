"""What a reproducer's code reads, so that all else that the model holds can be left out."""

import ast
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any

from compiletui.profiling.capture import python_profiler, sources

_CALLED_BY_TORCH = ("forward", "backward", "setup_context", "jvp", "vmap")
_CONSTRUCTORS = ("__init__", "__post_init__")
_ANY_CLASS = re.compile(r"cls|type\(.*\)|.*\.__class__|(dataclasses\.)?replace")
"""A call of one of these may construct any of the user's classes."""
_NEVER_CALLED = ("__repr__", "__str__", "__getstate__", "__setstate__", "__del__")


@dataclass(frozen=True)
class Needs:
    """Which of the attributes, keys and methods of the user's objects a reproducer gets."""

    names: frozenset[str] = frozenset()
    """Those that its code names."""
    keeps_settings: bool = False
    """Whether it also gets all other numbers and plain words, for code that loops over them."""


def names_in_running(work: Callable[[], object]) -> set[str]:
    """The attributes and keys that are named by any model code that runs during `work`."""
    ran: set[types.CodeType] = set()

    def note(frame: types.FrameType, event: str, _: Any) -> None:
        if event == "call":
            ran.add(frame.f_code)

    earlier = sys.getprofile()
    sys.setprofile(note)
    try:
        work()
    finally:
        python_profiler.resume(earlier)
    names: set[str] = set()
    for code in ran:
        if sources.is_model_code(code.co_filename) or "/torch/nn/" in code.co_filename:
            names.update(code.co_names, _strings(code.co_consts), [code.co_name])
    return names - {"__init__"}


def names_in_source(text: str) -> set[str]:
    """The attributes and keys that this source names, and as `NAME()` what it calls.

    Unlike an eager run, it shows what is read only when compiling.
    """
    names = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Store):
            names.add(node.attr)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Attribute):
            names.add(node.target.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
        elif isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            names.add("__init__" if _ANY_CLASS.fullmatch(called) else f"{called.split('.')[-1]}()")
    return names


def abstract_methods(kind: object) -> set[str]:
    """Those of a class's bases. No object of it can be made without them, used or not."""
    bases = getattr(kind, "__mro__", ())
    return {name for base in bases for name in getattr(base, "__abstractmethods__", ())}


def without_unused_members(text: str, names: Set[str]) -> tuple[str, set[str]]:
    """The source of a class, less the members that `names` lacks, and the names that would add any.

    Objects are made without their constructors, which is where a model's settings are written.
    """
    definition = ast.parse(text).body[0]
    if not isinstance(definition, ast.ClassDef):
        return text, set()
    lines, lacking, kept = text.splitlines(), set(), 0
    for member in reversed(definition.body):
        users = _names_that_use(member, definition)
        decorators = getattr(member, "decorator_list", [])
        first = min(each.lineno for each in (member, *decorators)) - 1
        last = member.end_lineno or first
        has_own_lines = not lines[first][: member.col_offset].strip()
        if not users or users & names or not has_own_lines:
            kept += 1
            continue
        lacking |= users
        if last < len(lines) and not lines[last].strip():
            last += 1
        del lines[first:last]
    if not kept:
        lines.append(" " * definition.body[0].col_offset + "pass")
    return "\n".join(lines), lacking


def _names_that_use(member: ast.stmt, definition: ast.ClassDef) -> set[str]:
    """Empty for a member that is always kept."""
    if isinstance(member, ast.FunctionDef):
        if member.name in _CONSTRUCTORS:
            return {f"{definition.name}()", "__init__"}
        is_special = member.name.startswith("__") and member.name not in _NEVER_CALLED
        return set() if is_special or member.name in _CALLED_BY_TORCH else {member.name}
    if _has_base(definition, "Enum", "Flag", "NamedTuple"):
        return set()
    if isinstance(member, ast.AnnAssign):
        # A dataclass's constructor takes all its fields.
        return {ast.unparse(member.target), f"{definition.name}()", "__init__"}
    if isinstance(member, ast.Assign):
        names = {ast.unparse(target) for target in member.targets}
        return {name for name in names if name.isidentifier() and not name.startswith("__")}
    return set()


def _has_base(definition: ast.ClassDef, *endings: str) -> bool:
    return any(ast.unparse(base).endswith(endings) for base in definition.bases)


def _strings(constants: Iterable[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings(constant)
