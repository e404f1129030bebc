"""Where the variables, attributes and functions that hold a value are used."""

import re
from collections.abc import Iterator

import libcst as cst
from libcst import matchers as m
from libcst import metadata

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves.syncs.readings import is_number
from compiletui.profiling.patching.names import files_with

Meter = tuple[UserFile, cst.BaseExpression]


def bindings(file: UserFile, node: cst.CSTNode, name: str) -> list[metadata.Assignment]:
    """Every place that gives a value to the variable that `name` means at the node."""
    found = [each for each in file.scope(node)[name] if isinstance(each, metadata.Assignment)]
    function = file.nearest(cst.FunctionDef, node)
    if function and re.search(r"\b(locals|vars)\(\)", file.code(function)):
        raise CannotEditError(f"the function at {file.where(function)} lists its variables")
    return sorted(found, key=lambda each: file.line(each.node))


def reads(file: UserFile, found: list[metadata.Assignment]) -> list[cst.Name]:
    """Also those above the first assignment, which a later turn of a loop reaches."""
    names = (node for node in file.find(cst.Name) if node.value == found[0].name)
    return [
        node for node in names if _is_read(file, node) and found[0] in file.scope(node)[node.value]
    ]


def _is_read(file: UserFile, node: cst.Name) -> bool:
    try:
        accesses = file.scope(node).accesses[node.value]
    except KeyError:  # An attribute's name, or a keyword, has no scope.
        return False
    return any(access.node is node for access in accesses) and not file.nearest(cst.Del, node)


def gives_numbers(job: ScriptJob, file: UserFile, node: cst.CSTNode) -> bool:
    parts = [each.value for each in node.elements] if isinstance(node, cst.Tuple) else [node]
    return all(is_number(job, file, part) for part in parts)


def require_no_sharing(file: UserFile, *names: cst.CSTNode) -> None:
    """Two names for one tensor would both change with a `+=`."""
    holder = file.nearest(cst.ClassDef, names[0]) or file.module
    for change in file.find(cst.AugAssign, holder):
        if file.code(change.target) in map(file.code, names):
            raise CannotEditError(f"{file.where(change)} would change two variables at once")


def is_formatted(file: UserFile, node: cst.CSTNode) -> bool:
    """Whether it goes straight into an f-string or `format`, which ask a tensor for its number."""
    user = file.parent(node)
    if isinstance(user, cst.FormattedStringExpression):
        return not user.conversion and not user.equal
    if not isinstance(user, cst.Arg):
        return False
    call = cst.ensure_type(file.parent(user), cst.Call)
    is_format = m.matches(call.func, m.Attribute(attr=m.Name("format")))
    return is_format and not re.search(r"![rs]", file.code(call.func))


def fills_tensor(file: UserFile, node: cst.CSTNode) -> bool:
    """Whether it is an element of `torch.tensor([...], dtype=...)`, which takes tensors too."""
    call = file.nearest(cst.Call, node)
    if not call or not isinstance(file.parent(node), cst.Element):
        return False
    return "torch.tensor" in file.imported_names(call.func) and "dtype" in file.code(call)


def attributes(
    job: ScriptJob, owner: cst.ClassDef, name: str, is_method: bool
) -> Iterator[tuple[UserFile, cst.Attribute]]:
    """Each `x.name` in the user's files in which `x` may be an object of that class."""
    for file in files_with(job, f".{name}"):
        for node in file.find(cst.Attribute):
            is_called = getattr(file.parent(node), "func", None) is node
            if node.attr.value != name or is_called != is_method:
                continue
            if _may_be(job, file, node.value, owner):
                yield file, node


def _may_be(job: ScriptJob, file: UserFile, node: cst.BaseExpression, owner: cst.ClassDef) -> bool:
    name, around = owner.name.value, file.nearest(cst.ClassDef, node)
    if around and file.code(node) == "self":
        return around is owner or any(name in file.code(base) for base in around.bases)
    seen = job.value(file, node)
    if seen:
        return any(each.endswith(f".{name}") for each in seen.classes)
    is_in_import = any(isinstance(n, cst.Import | cst.ImportFrom) for n in file.around(node))
    return not is_in_import and not file.imported_names(node)


def require_no_dump(job: ScriptJob, file: UserFile, owner: cst.ClassDef) -> None:
    """Its attributes must leave it only by name, or to be formatted."""
    whole = m.Attribute(attr=m.Name("__dict__")) | m.Call(m.Name("vars") | m.Name("getattr"))
    for node in m.findall(owner, whole):
        if not is_formatted(file, node):
            raise CannotEditError(f"{file.where(node)} hands out all of an object's attributes")
    for other in files_with(job, "save(", "dump("):
        for call in other.find(cst.Call):
            if other.code(call.func).endswith(("save", "dump")):
                for name in other.find(cst.Name, call):
                    is_whole = not isinstance(other.parent(name), cst.Attribute)
                    if is_whole and _is_read(other, name) and _is_made(other, name, owner):
                        raise CannotEditError(f"{other.where(call)} would save it as a tensor")


def is_same(meter: Meter, file: UserFile, node: cst.BaseExpression) -> bool:
    if meter[0] is not file or file.code(meter[1]) != file.code(node):
        return False
    if isinstance(node, cst.Name):
        return file.scope(node)[node.value] == file.scope(meter[1])[node.value]
    return file.nearest(cst.ClassDef, node) is file.nearest(cst.ClassDef, meter[1])


def is_another(meter: Meter, file: UserFile, node: cst.BaseExpression, owner: cst.ClassDef) -> bool:
    """Whether both are variables, each of which has an object that was made for it."""
    are_made = _is_made(*meter, owner) and _is_made(file, node, owner)
    return are_made and not is_same(meter, file, node)


def _is_made(file: UserFile, node: cst.BaseExpression, owner: cst.ClassDef) -> bool:
    if not isinstance(node, cst.Name):
        return False
    name = m.Name(owner.name.value)
    making = m.Call(name | m.Attribute(attr=name))
    assignment = m.Assign(
        [m.AssignTarget()], making | m.Tuple([m.AtLeastN(m.Element(making), n=1)])
    )
    found = [file.nearest(cst.Assign, each.node) for each in bindings(file, node, node.value)]
    return bool(found) and all(each and m.matches(each, assignment) for each in found)


def parameter(
    job: ScriptJob, file: UserFile, call: cst.Call, argument: cst.Arg
) -> tuple[UserFile, cst.Name] | None:
    """The name that an argument has in a method of the user's own."""
    callee = next((each.seen.callee for each in job.calls() if each.node is call), "")
    for path in dict.fromkeys(seen.file for seen in job.facts.functions):
        other = job.file(path)
        for function in other.find(cst.FunctionDef):
            owner = other.nearest(cst.ClassDef, function)
            if not owner or not callee.endswith(f".{owner.name.value}.{function.name.value}"):
                continue
            if function.decorators or not job.variables(other, function):
                continue
            names = [each.name for each in function.params.params[1:]]
            if argument.keyword:
                names = [name for name in names if name.value == argument.keyword.value]
            else:
                names = names[call.args.index(argument) :]
            return (other, names[0]) if names else None
    return None


def callers(
    job: ScriptJob, file: UserFile, function: cst.FunctionDef
) -> Iterator[tuple[UserFile, cst.Call]]:
    """Every call of it. It must be called by its name, and in its own file."""
    name = function.name.value
    others = [each for each in files_with(job, name) if each is not file]
    is_method = file.nearest(cst.ClassDef, function) is not None
    is_plain = not others and not is_method and not function.decorators
    for node in reads(file, bindings(file, function, name)) if is_plain else [function]:
        call = file.parent(node)
        if not isinstance(call, cst.Call):
            where = file.where(node)
            raise CannotEditError(f"the callers of `{name}` at {where} cannot all be found")
        yield file, call
