"""The lines of a snippet that compile, or skip, single modules and functions."""

import functools
import json
import keyword
import re
from collections.abc import Callable

from compiletui.profiling.records.compilation import FunctionPlace, ModuleGroup, Scope, Variables
from compiletui.workloads.parameters import Value

_FUNCTIONAL = "torch.nn.functional"
_MOST_LISTED_IN_A_LINE = 4
_REFERENCE = re.compile(r'\w+(\.\w+|\[\d+\]|\["\w+"\])*')
_WRAP_TOP_FRAME = "with torch._dynamo.config.patch(wrap_top_frame=True):  # for torch.nn's classes"
_PATCH = (
    "def patch(original, replacement):",
    '    """Calls `replacement`. Copies and pickles of its owner get `original`."""',
    "    class Patch(functools.partial):",
    "        def __reduce__(self):",
    "            return operator.getitem, ([original], 0)",
    "    return Patch(replacement)",
)


def code(value: Value) -> str:
    """A literal. Names come from a run folder, which anyone may have written."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def identifier(name: str) -> str:
    """A name that is safe to write as code."""
    safe = re.sub(r"\W+", "_", name, flags=re.ASCII)
    return safe if safe.isidentifier() and not keyword.iskeyword(safe) else f"_{safe}"


def dotted(name: str) -> str:
    return ".".join(map(identifier, name.split(".")))


def compile_call(target: str, arguments: list[str]) -> str:
    return f"torch.compile({', '.join([target, *arguments])})"


def imports(scope: Scope) -> list[str]:
    found = [f"import {dotted(place.imported)}" for place in scope.functions if place.imported]
    if any(group.built_in for group in scope.modules):
        found.append("import torch._dynamo.config")
    if _needs_patches(scope):
        found += ["import functools", "import operator"]
    return found


def legend(scope: Scope, variables: Variables) -> list[str]:
    """Comments that explain the variables that we had to make up, other than `model`."""
    roots = [each.root for each in (*scope.modules, *scope.skipped)]
    roots += [place.root or place.owner_class or "" for place in scope.functions]
    named = {_made_up(root): identifier(root) for root in roots if not own_name(root, variables)}
    return [
        f"# `{variable}` is your {root}." if variable != root else f"# `{variable}` is yours too."
        for variable, root in named.items()
        if variable != "model"
    ]


def lines(scope: Scope, arguments: list[str], variables: Variables) -> list[str]:
    """`arguments` are those of `torch.compile`, each as `name=value`.

    A compiled method is bound to one object. Were it simply assigned, a deep copy would run the
    original's weights, and pickling would fail. So it goes in by `Module.compile` or as a patch.
    """
    result = list(_PATCH) if _needs_patches(scope) else []
    for group in scope.skipped:
        result += _for_each(group, variables, _skipping)
    for group in scope.modules:
        result += _for_each(group, variables, functools.partial(_compiling, group, arguments))
    for place in scope.functions:
        target = _function(place, variables)
        compiled = compile_call(target, arguments)
        if place.imported == _FUNCTIONAL:
            # Its graph would call the compiled function again, if that replaced torch's own.
            name = identifier(place.name)
            result.append(f"# Call this one wherever your code calls F.{name}.")
            result.append(f"{name} = {compiled}")
        elif _is_an_objects(place):
            result.append(f"{target} = patch({target}, {compiled})")
        else:
            result.append(f"{target} = {compiled}")
    return result


def _needs_patches(scope: Scope) -> bool:
    if scope.skipped or any(map(_is_an_objects, scope.functions)):
        return True
    return any(group.copies_compiled_call for group in scope.modules)


def _is_an_objects(place: FunctionPlace) -> bool:
    return place.root is not None or place.owner_class is not None


def _skipping(module: str) -> list[str]:
    forward = f"{module}.forward"
    return [f"{forward} = patch({forward}, torch.compiler.disable({forward}))"]


def _compiling(group: ModuleGroup, arguments: list[str], module: str) -> list[str]:
    statements = [f"{module}.compile({', '.join(arguments)})"]
    if group.built_in:
        statements = [_WRAP_TOP_FRAME, *_indented(statements)]
    if group.copies_compiled_call:
        call = f"{module}._compiled_call_impl"
        statements.append(f"{call} = patch(None, {call})")
    return statements


def _for_each(
    group: ModuleGroup, variables: Variables, statements_for: Callable[[str], list[str]]
) -> list[str]:
    """Applies statements to each module. `statements_for` is given the module's variable."""
    root = variable(group.root, variables)
    if group.paths == ("",):
        return statements_for(root)
    statements = statements_for("module")
    if len(group.paths) == 1:
        return [f"module = {_module(root, group.paths[0])}", *statements]
    if group.whole_class:
        test = f"if type(module).__name__ == {code(group.class_name)}:"
        return [f"for module in {root}.modules():", *_indented([test, *_indented(statements)])]
    paths = list(map(code, group.paths))
    if len(paths) <= _MOST_LISTED_IN_A_LINE:
        opening = [f"for path in ({', '.join(paths)}):"]
    else:
        opening = ["for path in (", *(f"    {path}," for path in paths), "):"]
    return [*opening, *_indented([f"module = {root}.get_submodule(path)", *statements])]


def _indented(statements: list[str]) -> list[str]:
    return [f"    {statement}" for statement in statements]


def _module(root: str, path: str) -> str:
    return f"{root}.get_submodule({code(path)})" if path else root


def _function(place: FunctionPlace, variables: Variables) -> str:
    name = identifier(place.name)
    if place.imported:
        return f"{dotted(place.imported)}.{name}"
    if place.root is not None:
        return f"{_module(variable(place.root, variables), place.path)}.{name}"
    return f"{_made_up(place.owner_class)}.{name}" if place.owner_class else name


def variable(root: str, variables: Variables) -> str:
    return own_name(root, variables) or _made_up(root)


def own_name(root: str, variables: Variables) -> str | None:
    name = variables.roots.get(root, "")
    return name if is_reference(name) else None


def is_reference(text: str) -> bool:
    """Whether it only names an object, and so is safe to write as code."""
    return _REFERENCE.fullmatch(text) is not None


def _made_up(root: str) -> str:
    """A workload's roots have the names of their variables, and a script's those of classes."""
    if not root:
        return "model"
    if root[0].isupper():
        root = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", root).lower()
    return identifier(root)
