"""Following a value back to the flag, constant or field that a script has for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst
from libcst import metadata

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.rewriter import SourceRewriter

_MOST_HOPS = 5


@dataclass(frozen=True)
class WrittenNumber:
    """A whole number in the source."""

    file: UserFile
    node: cst.Integer
    name: str
    """Of the variable, field or key that it is first given to."""
    flag: cst.Call | None = None
    """The `add_argument` whose default it is."""

    def set(self, rewriter: SourceRewriter, number: int) -> None:
        """With the default that a flag's help quotes."""
        rewriter.replace(self.file, self.node, lambda old: old.with_changes(value=str(number)))
        text = calls.argument(self.flag, "help") if self.flag else None
        if text and isinstance(text.value, cst.SimpleString):
            quoted = rf"(?i)(default[:=]? ?){self.node.value}\b"
            new = re.sub(quoted, rf"\g<1>{number}", text.value.value)
            rewriter.replace(self.file, text.value, lambda old: old.with_changes(value=new))

    def flag_in(self, command: tuple[str, ...]) -> str | None:
        """The word by which the command sets it."""
        flags = _flags(self.flag) if self.flag else []
        for word in command:
            key = word.partition("=")[0]
            for flag in flags:
                is_abbreviated = len(key) > 3 and key.startswith("--") and flag.startswith(key)
                if is_abbreviated or re.fullmatch(rf"{re.escape(flag)}\d*", key):
                    return flag
            if re.split(r"\.|^--", key)[-1].replace("-", "_") == self.name:
                return key
        return None


def origins(
    job: ScriptJob, file: UserFile, value: cst.BaseExpression, name: str, hops: int = 0
) -> Iterator[WrittenNumber]:
    """Each number that may end up as that value. Attributes and keys are matched by name."""
    if isinstance(value, cst.Integer):
        yield WrittenNumber(file, value, name)
    elif hops > _MOST_HOPS:
        return
    elif isinstance(value, cst.Call) and file.code(value.func) == "int" and value.args:
        yield from origins(job, file, value.args[0].value, name, hops + 1)
    elif isinstance(value, cst.Attribute | cst.Subscript):
        yield from named(job, own_code.last_name(value), hops)
    elif isinstance(value, cst.Name):
        for each in file.scope(value)[value.value]:
            if isinstance(each, metadata.ImportAssignment):
                yield from named(job, value.value, hops)
            elif isinstance(each, metadata.Assignment):
                for source_file, source in _given_to(job, file, each.node):
                    yield from origins(job, source_file, source, value.value, hops + 1)


def named(job: ScriptJob, name: str, hops: int = 0) -> Iterator[WrittenNumber]:
    """The flags of that name, or else its fields, keys, keywords and constructors' parameters."""
    flags = list(_defaults_of_flags(job, name))
    if flags or not name:
        yield from flags
        return
    sources = list(own_code.assignments_to(job, name))
    for file, item in own_code.search(job, cst.DictElement, name):
        if own_code.literal(item.key) == name:
            sources.append((file, item.value))
    for file, call in own_code.search(job, cst.Call, name):
        keyword = calls.argument(call, name)
        if keyword and not own_code.last_name(call).endswith("DataLoader"):
            sources.append((file, keyword.value))
    for file, parameter in own_code.search(job, cst.Param, name):
        function = file.nearest(cst.FunctionDef, parameter)
        if parameter.name.value == name and function and function.name.value == "__init__":
            sources += _given_to(job, file, parameter)
    for file, source in sources:
        yield from origins(job, file, source, name, hops + 1)


def _defaults_of_flags(job: ScriptJob, name: str) -> Iterator[WrittenNumber]:
    for file, call in own_code.calls_of(job, "add_argument"):
        long = [flag[2:].replace("-", "_") for flag in _flags(call) if flag.startswith("--")]
        given, default = calls.argument(call, "dest"), calls.argument(call, "default")
        destination = own_code.literal(given.value) if given else next(iter(long), None)
        if destination == name and default and isinstance(default.value, cst.Integer):
            yield WrittenNumber(file, default.value, name, call)


def _flags(call: cst.Call) -> list[str]:
    values = (own_code.literal(each.value) for each in call.args if not each.keyword)
    return [value for value in values if isinstance(value, str)]


def _given_to(
    job: ScriptJob, file: UserFile, target: cst.CSTNode
) -> Iterator[tuple[UserFile, cst.BaseExpression]]:
    """The value of an assignment, or what each call passes for a parameter."""
    function = file.nearest(cst.FunctionDef, target)
    if not isinstance(target, cst.Param):
        statement = file.nearest(cst.Assign, target) or file.nearest(cst.AnnAssign, target)
        if statement and statement.value and target in own_code.targets_of(statement):
            yield file, statement.value
    elif function:
        cls = file.nearest(cst.ClassDef, function)
        is_constructor = cls and function.name.value == "__init__"
        called = cls.name.value if cls and is_constructor else function.name.value
        parameters = list(function.params.params)[1 if cls else 0 :]
        position = parameters.index(target) if target in parameters else None
        for caller, call in own_code.calls_of(job, called):
            passed = calls.argument(call, target.name.value, position)
            if passed:
                yield caller, passed.value
            elif target.default and not calls.unpacks(call):
                yield file, target.default
