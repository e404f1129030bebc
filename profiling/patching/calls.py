"""Reading and changing the arguments of a call, in the style in which it is written."""

import libcst as cst

_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_WIDTH = 88


def argument(call: cst.Call, name: str, position: int | None = None) -> cst.Arg | None:
    """The one with that keyword, or else the one in that position."""
    for each in call.args:
        if each.keyword and each.keyword.value == name:
            return each
    if position is None or position >= len(call.args):
        return None
    is_plain = not any(each.keyword or each.star for each in call.args[: position + 1])
    return call.args[position] if is_plain else None


def unpacks(call: cst.Call) -> bool:
    """Whether it has `*args` or `**kwargs`, which may hold any argument."""
    return any(each.star for each in call.args)


def with_argument(call: cst.Call, name: str, code: str, position: int | None = None) -> cst.Call:
    """A new argument goes last, on a line of its own if the last one has that."""
    value, old = cst.parse_expression(code), argument(call, name, position)
    if old:
        args = [each.with_changes(value=value) if each is old else each for each in call.args]
        return call.with_changes(args=args)
    new = cst.Arg(value, cst.Name(name), _TIGHT)
    if not call.args:
        return call.with_changes(args=[new])
    *others, last = call.args
    if isinstance(last.value, cst.GeneratorExp):
        last = last.with_changes(value=as_operand(last.value))
    has_comma, ending = False, last.whitespace_after_arg
    if isinstance(last.comma, cst.Comma):
        has_comma, ending = True, last.comma.whitespace_after
    between = _before_last(call)
    if not isinstance(between, cst.ParenthesizedWhitespace):
        between = _new_line_if_long(call, f", {name}={code}") or between
    if isinstance(between, cst.ParenthesizedWhitespace):
        # A comment after the last argument stays beside it.
        trailing = cst.TrailingWhitespace()
        if isinstance(ending, cst.ParenthesizedWhitespace):
            trailing, ending = ending.first_line, ending.with_changes(first_line=trailing)
        between = between.with_changes(first_line=trailing, empty_lines=())
    last = last.with_changes(
        comma=cst.Comma(whitespace_after=between), whitespace_after_arg=cst.SimpleWhitespace("")
    )
    if has_comma:
        new = new.with_changes(comma=cst.Comma(whitespace_after=ending))
    else:
        new = new.with_changes(whitespace_after_arg=ending)
    return call.with_changes(args=[*others, last, new])


def with_keyword(call: cst.Call, name: str, code: str, position: int | None = None) -> cst.Call:
    """As `with_argument`, but it also overrides what a `**kwargs` may hold."""
    unpacked = [each for each in call.args if each.star == "**"]
    if not unpacked or argument(call, name, position):
        return with_argument(call, name, code, position)
    last = unpacked[-1]
    old = last.value
    items = old.elements if isinstance(old, cst.Dict) else [cst.StarredDictElement(old)]
    item = cst.DictElement(cst.SimpleString(f'"{name}"'), cst.parse_expression(code))
    merged = last.with_changes(value=cst.Dict([*items, item]))
    return call.with_changes(args=[merged if each is last else each for each in call.args])


def as_operand(node: cst.BaseExpression) -> cst.BaseExpression:
    """In brackets, unless a method can be called on it as it is."""
    if node.lpar or isinstance(node, cst.Name | cst.Attribute | cst.Subscript | cst.Call):
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def _new_line_if_long(call: cst.Call, added: str) -> cst.ParenthesizedWhitespace | None:
    """The line break among its arguments, if it has one and its last line would grow too long."""
    gaps = [call.whitespace_before_args]
    commas = (each.comma for each in call.args[:-1])
    gaps += [comma.whitespace_after for comma in commas if isinstance(comma, cst.Comma)]
    breaks = [gap for gap in gaps if isinstance(gap, cst.ParenthesizedWhitespace)]
    lines = cst.Module([]).code_for_node(call).splitlines()
    return breaks[-1] if breaks and max(map(len, lines[-2:])) + len(added) > _WIDTH else None


def _before_last(call: cst.Call) -> cst.BaseParenthesizableWhitespace:
    """What separates its last argument from the one before, or else from the bracket."""
    if len(call.args) > 1 and isinstance(call.args[-2].comma, cst.Comma):
        return call.args[-2].comma.whitespace_after
    if isinstance(call.whitespace_before_args, cst.ParenthesizedWhitespace):
        return call.whitespace_before_args
    return cst.SimpleWhitespace(" ")
