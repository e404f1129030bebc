"""Proving from the source that an attention mask is the causal one.

A mask is followed as three numbers: all that is below its diagonal, on it, and above it. So
`torch.ones(n, n)` is (1, 1, 1), its `tril` is (1, 1, 0), and the `log` of that is (0, 0, -inf).
"""

import math
import re
from collections.abc import Callable
from typing import Any

import libcst as cst
from libcst import metadata

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code

Bands = tuple[float, ...]
"""Empty for None. Those of a boolean mask are of type bool."""
_CAUSAL: Bands = (0.0, 0.0, -math.inf)
_MOST_DEPTH = 24
_SAME = ("to", "cuda", "cpu", "clone", "contiguous", "detach")
_BY_ELEMENT: dict[str, Callable[[float], float]] = {
    "bool": bool,
    "float": float,
    "logical_not": lambda x: not x,
    "log": lambda x: math.log(x) if x > 0 else -math.inf if x == 0 else math.nan,
}


class _UnknownError(Exception):
    pass


def causal_test(job: ScriptJob, file: UserFile, mask: cst.BaseExpression) -> str | None:
    """The code for `is_causal`. It is None unless the mask can only be the causal one, or None."""
    try:
        found = _MaskReader(job).all_values(file, mask)
    except _UnknownError:
        return None
    masks = [bands for bands in found if bands]
    if not masks or not all(map(_is_causal, masks)):
        return None
    if len(masks) == len(found):
        return "True"
    return f"{file.code(mask)} is not None" if type(mask) in (cst.Name, cst.Attribute) else None


def _is_causal(bands: Bands) -> bool:
    return bands == (False, False, True) if type(bands[0]) is bool else bands == _CAUSAL


class _MaskReader:
    def __init__(self, job: ScriptJob) -> None:
        self._job, self._depth = job, 0

    def all_values(self, file: UserFile, node: cst.BaseExpression) -> list[Bands]:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise _UnknownError
        found: list[Bands]
        if own_code.literal(node) is None:
            found = [()]
        elif sources := self._sources(file, node):
            found = [bands for source in sources for bands in self.all_values(*source)]
        else:
            found = [self._computed(file, node)]
        self._depth -= 1
        return found

    def _value(self, file: UserFile, node: cst.BaseExpression) -> Bands:
        """An operand, which cannot be None."""
        masks = {repr(bands): bands for bands in self.all_values(file, node) if bands}
        if len(masks) != 1:
            raise _UnknownError
        return masks.popitem()[1]

    def _sources(
        self, file: UserFile, node: cst.BaseExpression
    ) -> list[tuple[UserFile, cst.BaseExpression]]:
        """The expressions from which a name, a choice or a call of own code takes its value."""
        if isinstance(node, cst.IfExp):
            return [(file, node.body), (file, node.orelse)]
        if isinstance(node, cst.Name):
            self._require_unchanged(node.value)
            return [(file, value) for value in _assigned(file, node)]
        if isinstance(node, cst.Attribute) and node.attr.value != "T":
            self._require_unchanged(node.attr.value)
            return _stored(self._job, node.attr.value)
        found = []
        if isinstance(node, cst.Call):
            name = own_code.last_name(node)
            for other, function in own_code.search(self._job, cst.FunctionDef, f"def {name}("):
                if function.name.value == name:
                    returns = other.find(cst.Return, function)
                    found += [(other, each.value or cst.Name("None")) for each in returns]
        return found

    def _require_unchanged(self, name: str) -> None:
        """Raises if anything of that name is changed in place, or assigned as part of a tuple."""
        for file, statement in own_code.nodes(self._job, name):
            for target in own_code.targets_of(statement):
                is_plain = type(target) in (cst.Name, cst.Attribute)
                if is_plain and not isinstance(statement, cst.AugAssign):
                    continue
                if name in (each.value for each in file.find(cst.Name, target)):
                    raise _UnknownError
            if isinstance(statement, cst.Expr):
                names = own_code.chain(statement.value)
                if name in names[:-1] and names[-1].endswith("_"):
                    raise _UnknownError

    def _computed(self, file: UserFile, node: cst.BaseExpression) -> Bands:
        match node:
            case cst.Call():
                return self._called(file, node)
            case cst.Attribute(value=mask, attr=cst.Name(value="T")):
                return self._value(file, mask)[::-1]
            case cst.Subscript(value=mask, slice=[rows, columns]):
                corner = file.code(rows.slice).strip()
                if corner == file.code(columns.slice).strip() and corner.count(":") == 1:
                    return self._value(file, mask)
            case cst.UnaryOperation(operator=cst.BitInvert(), expression=mask):
                return tuple(not x for x in self._value(file, mask))
            case cst.BinaryOperation(left=mask, operator=cst.Multiply(), right=factor):
                return tuple(x * _number(file, factor) for x in self._value(file, mask))
            case cst.Comparison(left=mask, comparisons=[only]) if type(only.operator) is cst.Equal:
                return tuple(x == _number(file, only.comparator) for x in self._value(file, mask))
        raise _UnknownError

    def _called(self, file: UserFile, call: cst.Call) -> Bands:
        name = own_code.last_name(call).removesuffix("_")
        operands = [each.value for each in call.args if not each.keyword]
        if isinstance(call.func, cst.Attribute) and file.code(call.func.value) != "torch":
            operands.insert(0, call.func.value)
        if name == "generate_square_subsequent_mask":
            return _CAUSAL
        if not operands or calls.unpacks(call):
            raise _UnknownError
        is_boolean = any(file.code(each.value) in ("bool", "torch.bool") for each in call.args)
        convert = bool if is_boolean else float
        if name in ("ones", "zeros"):
            return (convert(name == "ones"),) * 3
        if name == "full" and len(operands) == 2:
            return (convert(_number(file, operands[1])),) * 3
        bands = self._value(file, operands[0])
        if name in _SAME:
            given_type = any(re.search(r"dtype|float", file.code(each)) for each in call.args)
            if given_type and not is_boolean and type(bands[0]) is bool:
                raise _UnknownError
            return tuple(map(bool, bands)) if is_boolean else bands
        if name in _BY_ELEMENT:
            return tuple(map(_BY_ELEMENT[name], bands))
        if name in ("t", "transpose"):
            return bands[::-1]
        if name in ("tril", "triu"):
            keyword = calls.argument(call, "diagonal")
            given = [keyword.value] if keyword else operands[1:]
            return _triangle(bands, name, _number(file, given[0]) if given else 0)
        if name == "masked_fill" and len(operands) == 3:
            chosen, fill = self._value(file, operands[1]), _number(file, operands[2])
            pairs = zip(bands, chosen, strict=True)
            return tuple(type(x)(fill) if is_chosen else x for x, is_chosen in pairs)
        raise _UnknownError


def _triangle(bands: Bands, name: str, diagonal: float) -> Bands:
    kept: dict[tuple[str, float], tuple[int, ...]] = {
        ("tril", -1): (0,),
        ("tril", 0): (0, 1),
        ("triu", 0): (1, 2),
        ("triu", 1): (2,),
    }
    if (name, diagonal) not in kept:
        raise _UnknownError
    return tuple(x if i in kept[name, diagonal] else type(x)(0) for i, x in enumerate(bands))


def _number(file: UserFile, node: cst.BaseExpression) -> float:
    code = file.code(node)
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        return -_number(file, node.expression)
    if code in ("math.inf", "torch.inf", "np.inf"):
        return math.inf
    if isinstance(node, cst.Call) and code.startswith("float(") and node.args:
        node = node.args[0].value
    value: Any = own_code.literal(node)
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise _UnknownError from error


def _assigned(file: UserFile, name: cst.Name) -> list[cst.BaseExpression]:
    """What the name may hold: the last value above it in its block, or else any that it gets."""
    statements = []
    for each in file.scope(name)[name.value]:
        node = each.node if isinstance(each, metadata.Assignment) else name
        statement = file.nearest(cst.Assign, node)
        if statement is None or node not in own_code.targets_of(statement):
            raise _UnknownError
        statements.append(statement)
    own = file.statement_of(name)
    earlier = [each for each in statements if file.line(each) < file.line(own)]
    last = max(earlier, key=file.line, default=None)
    if last and file.statement_of(last) in file.siblings(own):
        return [last.value]
    return [each.value for each in statements]


def _stored(job: ScriptJob, name: str) -> list[tuple[UserFile, cst.BaseExpression]]:
    """All that any attribute or buffer of that name is given."""
    found = []
    for file, value in own_code.assignments_to(job, name):
        targets = own_code.targets_of(file.parent(value) or value)
        if any(isinstance(each, cst.Attribute) for each in targets):
            found.append((file, value))
    for file, call in own_code.calls_of(job, "register_buffer"):
        if len(call.args) > 1 and own_code.literal(call.args[0].value) == name:
            found.append((file, call.args[1].value))
    return found
