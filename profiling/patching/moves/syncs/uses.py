"""Following a number through a script, to see whether it could stay on the GPU as a tensor.

A float64 tensor of no dimensions adds, multiplies and formats exactly as a float does. So in
every step it may pass through arithmetic, variables, attributes and calls of the user's own
methods. Any rarer use converts it back, and a use that is neither is an error.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves.syncs import holders
from compiletui.profiling.patching.moves.syncs.readings import is_number
from compiletui.profiling.patching.moves.syncs.sites import is_in_every_step

_ARITHMETIC = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide)
_IN_PLACE = (cst.AddAssign, cst.SubtractAssign, cst.MultiplyAssign, cst.DivideAssign)
_FRACTION = m.Divide() | m.DivideAssign() | m.Float()


@dataclass(frozen=True)
class FollowedValue:
    """An expression that will give a tensor."""

    file: UserFile
    node: cst.CSTNode
    kind: str
    """What it gave before: `float` or `int`."""
    meter: tuple[UserFile, cst.BaseExpression] | None = None
    """The object to whose method it went. Others of that class may hold anything."""

    def at(self, node: cst.CSTNode, file: UserFile | None = None) -> "FollowedValue":
        return replace(self, node=node, file=file or self.file)


class UseFollower:
    """Gathers what must change around one value. `follow` raises if it cannot stay a tensor."""

    def __init__(self, job: ScriptJob) -> None:
        self._job, self._seen = job, set[object]()
        self.conversions: list[FollowedValue] = []
        self.appends: list[FollowedValue] = []
        """The calls that put it in a list."""

    def follow(self, value: FollowedValue) -> None:
        file, node = value.file, value.node
        user = file.parent(node)
        if isinstance(user, cst.BinaryOperation) and isinstance(user.operator, _ARITHMETIC):
            other = user.right if user.left is node else user.left
            self._require_number(value.at(other))
            is_fraction = m.findall(user, _FRACTION) or self._held_float(file, other)
            self.follow(replace(value, node=user, kind="float" if is_fraction else value.kind))
        elif isinstance(user, cst.AugAssign) and isinstance(user.operator, _IN_PLACE):
            self._store(value.at(user.target))
        elif isinstance(user, cst.Assign) and len(user.targets) == 1:
            target = user.targets[0].target
            if isinstance(node, cst.Name | cst.Attribute):
                holders.require_no_sharing(file, node, target)
            self._store(value.at(target))
        elif isinstance(user, cst.Arg) and not user.star:
            self._pass(value, user)
        elif isinstance(user, cst.Return):
            self._return(value, None)
        elif isinstance(user, cst.Element) and m.matches(
            file.ancestor(user, 2), m.Return(m.Tuple())
        ):
            self._return(value, cst.ensure_type(file.parent(user), cst.Tuple).elements.index(user))
        else:
            raise _needed(self._job, value)

    def _read(self, value: FollowedValue) -> None:
        if is_in_every_step(self._job, value.file, value.node):
            self.follow(value)
        elif not holders.is_formatted(value.file, value.node) or value.kind != "float":
            field = value.file.nearest(cst.FormattedStringExpression, value.node)
            if field and field.equal:
                raise _needed(self._job, value)
            self.conversions.append(value)

    def _read_shared(self, value: FollowedValue) -> None:
        """A read that other objects go through too, and that must therefore stay as it is."""
        is_safe = holders.is_formatted(value.file, value.node)
        is_safe = is_safe or holders.fills_tensor(value.file, value.node)
        if not is_safe or is_in_every_step(self._job, value.file, value.node):
            self.follow(value)

    def _store(self, value: FollowedValue) -> None:
        if isinstance(value.node, cst.Name):
            self._variable(value, value.node.value)
        elif m.matches(value.node, m.Attribute(m.Name("self"))):
            self._attribute(value, cst.ensure_type(value.node, cst.Attribute).attr.value)
        else:
            raise _needed(self._job, value)

    def _variable(self, value: FollowedValue, name: str) -> None:
        file = value.file
        bindings = holders.bindings(file, value.node, name)
        if not self._is_new(frozenset(bindings)):
            return
        if not value.meter:
            value = self._with_kind(value, [binding.node for binding in bindings])
        read = self._read_shared if value.meter else self._read
        for node in holders.reads(file, bindings):
            read(value.at(node))

    def _attribute(self, value: FollowedValue, name: str, is_method: bool = False) -> None:
        owner = value.file.nearest(cst.ClassDef, value.node)
        if owner is None or (value.meter and value.kind != "float"):
            raise _needed(self._job, value)
        if not self._is_new((owner, name)):
            return
        holders.require_no_dump(self._job, value.file, owner)
        found = list(holders.attributes(self._job, owner, name, is_method))
        stores = [node for file, node in found if file is value.file and _is_stored(file, node)]
        if not value.meter and stores:
            value = self._with_kind(value, stores)
        for file, node in found:
            if _is_stored(file, node):
                continue
            read = value.at(file.ancestor(node, 1) if is_method else node, file)
            if not value.meter:
                is_known = self._job.value(file, node.value) is not None
                is_ours = is_known or file.code(node.value) == "self"
            elif holders.is_another(value.meter, file, node.value, owner):
                continue
            else:
                is_ours = holders.is_same(value.meter, file, node.value)
            if is_ours:
                self._read(replace(read, meter=None))
            else:
                self._read_shared(read)

    def _pass(self, value: FollowedValue, argument: cst.Arg) -> None:
        call = cst.ensure_type(value.file.ancestor(argument, 1), cst.Call)
        if m.matches(call, m.Call(m.Attribute(m.Name(), m.Name("append")))):
            owner = self._job.value(value.file, cst.ensure_type(call.func, cst.Attribute).value)
            if owner and owner.classes[0] == "builtins.list" and not value.meter:
                self.appends.append(value.at(call))
                return
        found = holders.parameter(self._job, value.file, call, argument)
        if found is None or value.meter or not isinstance(call.func, cst.Attribute):
            raise _needed(self._job, value)
        file, parameter = found
        meter = value.file, call.func.value
        self._variable(FollowedValue(file, parameter, value.kind, meter), parameter.value)

    def _return(self, value: FollowedValue, position: int | None) -> None:
        """The function's callers get it, at that position if it returns a tuple."""
        file = value.file
        function = file.nearest(cst.FunctionDef, value.node)
        assert function is not None
        name = function.name.value
        if len(file.find(cst.Return, function)) > 1:
            raise _needed(self._job, value)
        if value.meter and position is None:
            is_property = m.matches(function, m.FunctionDef(decorators=[m.Decorator()]))
            self._attribute(value, name, is_method=not is_property)
            return
        for caller, call in holders.callers(self._job, file, function):
            user = caller.ancestor(call, 1)
            if isinstance(user, cst.Expr):
                continue
            if position is None:
                self._read(value.at(call, caller))
                continue
            names = m.Tuple([m.ZeroOrMore(m.Element(m.Name()))])
            if not m.matches(user, m.Assign([m.AssignTarget(names)])):
                raise _needed(self._job, value.at(call, caller))
            self._seen.add(user)
            self._store(value.at(caller.find(cst.Element, user)[position].value, caller))

    def _with_kind(self, value: FollowedValue, targets: Sequence[cst.CSTNode]) -> FollowedValue:
        """All that a holder is ever given must be a number, of one kind."""
        file = value.file
        is_float = value.kind == "float" or self._held_float(file, value.node)
        for target in targets:
            statement = next(n for n in file.around(target) if isinstance(n, _BINDERS))
            given = _given_to(target, statement)
            if target is value.node or statement in self._seen:
                continue
            if given is None or not holders.gives_numbers(self._job, file, given):
                where = file.where(target)
                raise CannotEditError(f"`{file.code(target)}` may not be a number after {where}")
            formula = statement if isinstance(statement, cst.AugAssign) else given
            if not is_float and m.findall(formula, _FRACTION):
                raise CannotEditError(f"the count at {file.where(target)} becomes a fraction")
        return replace(value, kind="float" if is_float else "int")

    def _held_float(self, file: UserFile, node: cst.CSTNode) -> bool:
        seen = self._job.value(file, node)
        return seen is not None and "builtins.float" in seen.classes

    def _require_number(self, value: FollowedValue) -> None:
        is_the_meters = value.meter and re.fullmatch(r"self\.\w+", value.file.code(value.node))
        if not is_the_meters and not is_number(self._job, value.file, value.node):
            raise _needed(self._job, value)

    def _is_new(self, holder: object) -> bool:
        is_new = holder not in self._seen
        self._seen.add(holder)
        return is_new


_BINDERS = (cst.BaseSmallStatement, cst.BaseCompoundStatement, cst.CompFor, cst.NamedExpr)


def _given_to(target: cst.CSTNode, statement: cst.CSTNode) -> cst.CSTNode | None:
    """In `total, began = 0.0, time.time()`, `total` is given only the first value."""
    given: cst.CSTNode | None = getattr(statement, "value", None)
    without_stars = m.Tuple([m.ZeroOrMore(m.Element())])
    if m.matches(statement, m.Assign([m.AssignTarget(without_stars)], without_stars)):
        targets = cst.ensure_type(statement, cst.Assign).targets[0].target
        names, values = (cst.ensure_type(side, cst.Tuple).elements for side in (targets, given))
        for name, value in zip(names, values, strict=False):
            if name.value is target:
                return value.value
    return given


def _is_stored(file: UserFile, node: cst.CSTNode) -> bool:
    while isinstance(file.parent(node), cst.Element | cst.Tuple):
        node = file.ancestor(node, 1)
    user = file.parent(node)
    return isinstance(user, cst.AssignTarget) or getattr(user, "target", None) is node


def _needed(job: ScriptJob, value: FollowedValue) -> CannotEditError:
    file, node = value.file, value.node
    where = file.where(node)
    for each in file.around(node):
        if getattr(file.parent(each), "test", None) is each:
            return CannotEditError(f"the branch at {where} needs the value")
    is_printed = any(m.matches(each, m.Call(m.Name("print"))) for each in file.around(node))
    if is_printed and is_in_every_step(job, file, node):
        return CannotEditError(f"the value is printed in every step, at {where}")
    return CannotEditError(f"the use of the value at {where} cannot be followed")
