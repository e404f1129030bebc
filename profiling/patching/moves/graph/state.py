"""What a graph bakes in: all that the step and its functions read from outside.

The patch names each such thing, so that a change to it leads to a new capture. The helper looks
inside modules and optimizers by itself. What the patch cannot name must never change.
"""

import ast
from pathlib import Path

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.flow import tree_of
from compiletui.profiling.patching.moves.graph.code import RunningCode, last_name, root_name
from compiletui.profiling.patching.moves.graph.cut import GraphCut
from compiletui.profiling.records.patches.code import SeenValue, ValueKind


def state_of(cut: GraphCut, passed: set[str], kept: list[str]) -> dict[str, SeenValue]:
    """By the code that names it where the step stands.

    `passed` are the step's own names, and `kept` the attributes that it assigns.
    """
    state: dict[str, SeenValue] = {}
    for code in sorted(cut.codes, key=lambda code: code.is_function):
        for node, value in code.paths():
            if value.kind == ValueKind.DEVICE:
                continue
            for path in _paths_in_step(cut, code, node, value):
                root, where = path.partition(".")[0], code.where(node)
                if any(f"{path}.".startswith(f"{each}.") for each in kept):
                    if code.is_function:
                        raise CannotEditError(f"{where} reads the step's own `{path}` from outside")
                    continue
                if root not in passed and value.varies:
                    raise CannotEditError(f"{where} uses `{path}`, which changes from step to step")
                if root not in passed:
                    state.setdefault(path, value)
                elif code.is_function and not _is_local(code, root_name(node)):
                    raise CannotEditError(f"{where} reads the step's own `{root}` from outside")
    return state


def _paths_in_step(cut: GraphCut, code: RunningCode, node: ast.expr, value: SeenValue) -> list[str]:
    """Empty if it needs no watching."""
    path, root = ast.unparse(node), root_name(node)
    if not code.is_function:
        return [] if _is_local(code, root) else [path]
    if _is_local(code, root):
        owner = code.variables.get(root)
        if not owner or path == root:
            return []
        if owner.kind != ValueKind.OTHER and not _is_in_plain_object(code, node):
            return []
        names = _names_of(cut, owner)
        if names:
            return [name + path.removeprefix(root) for name in names]
    elif _is_same_variable(cut, code, root):
        return [path]
    elif value.kind in (ValueKind.MODULE, ValueKind.OPTIMIZER) and not _is_in_constructor(code):
        raise CannotEditError(f"{code.where(node)} reads `{path}`, which the step cannot name")
    _refuse_if_changed(code, node)
    return []


def _names_of(cut: GraphCut, owner: SeenValue) -> list[str]:
    """What the step calls a function's `self` or `args`.

    Only the last call's is known, so the step's other objects of that class count too.
    """
    if owner.kind != ValueKind.OTHER:
        return []
    own = (code for code in cut.codes if not code.is_function)
    alike = [ast.unparse(n) for code in own for n, v in code.paths() if v.classes == owner.classes]
    variables = cut.codes[0].variables
    return alike or [name for name in variables if variables[name].identity == owner.identity][:1]


def _is_local(code: RunningCode, name: str) -> bool:
    parameters = (node.arg for node, _ in code.nodes() if isinstance(node, ast.arg))
    return name in code.made_here or name in parameters


def _is_in_constructor(function: RunningCode) -> bool:
    """A function that is defined there reads the parts of the module that is being made."""
    nodes = ast.walk(tree_of(function.file))
    constructors = (n for n in nodes if isinstance(n, ast.FunctionDef) and n.name == "__init__")
    return any(function.root in ast.walk(each) for each in constructors)


def _is_in_plain_object(code: RunningCode, node: ast.expr) -> bool:
    """As `self.config.beta` is. The helper does not look inside such an object."""
    return isinstance(node, ast.Attribute) and code.kind(node.value) == ValueKind.OTHER


def _is_same_variable(cut: GraphCut, function: RunningCode, name: str) -> bool:
    file = cut.step.file
    if function.file is not file or not isinstance(function.root, ast.FunctionDef | ast.Lambda):
        return False
    body = function.root.body
    place = file.statement_at(body[0].lineno if isinstance(body, list) else body.lineno)
    return place is not None and file.scope(place)[name] == file.scope(cut.run[0])[name]


def _refuse_if_changed(code: RunningCode, read: ast.expr) -> None:
    for path in code.job.searched_files:
        if last_name(read).encode() not in Path(path).read_bytes():
            continue
        file = code.job.file(path)
        line = _line_of_change(
            file, last_name(read), isinstance(read, ast.Name) and file is code.file
        )
        if line:
            what = f"{code.where(read)} reads `{ast.unparse(read)}`"
            raise CannotEditError(f"{what}, which {file.path.name}:{line} may change unnoticed")


def _line_of_change(file: UserFile, name: str, is_variable: bool) -> int | None:
    """The first that assigns it in a loop, or in a function that is no constructor."""
    for holder in ast.walk(tree_of(file)):
        if isinstance(holder, ast.Global | ast.Nonlocal) and is_variable and name in holder.names:
            return holder.lineno
        is_loop = isinstance(holder, ast.For | ast.While)
        is_function = isinstance(holder, ast.FunctionDef) and not holder.name.endswith("init__")
        if not is_loop and not is_function:
            continue
        for node in ast.walk(holder):
            match node:
                case ast.Attribute(_, attribute, ast.Store()) if attribute == name:
                    return node.lineno
                case ast.Name(found, ast.Store()) if found == name and is_variable and is_loop:
                    return node.lineno
    return None
