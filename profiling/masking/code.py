"""Masking secrets in Python source and in JSON, so that each still parses and keeps its lines."""

import ast
import contextlib
import io
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterator

from compiletui.profiling.masking import MASK, signs, text
from compiletui.profiling.masking.spans import Span, merged, replaced

_PROSE_TOKENS = ("STRING", "COMMENT", "FSTRING_MIDDLE", "TSTRING_MIDDLE")
_JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"')
_LOOKUPS = ("get", "getenv", "setdefault", "putenv", "pop")


def masked_python(source: str) -> str:
    """Masks each literal that is given a secret's name, and secrets inside strings and comments.

    So `password = "a" + "b"` becomes `password = "***" + "***"`, and `token = next(it)` stays.
    """
    try:
        source = _without_named_literals(source)
        return _without_quoted_secrets(source)
    except (SyntaxError, ValueError, RecursionError, tokenize.TokenError):
        return text.masked(source)


def without_opening_docstring(source: str) -> str:
    """No step runs it, and it is where a script's usage is written down, with real arguments."""
    with contextlib.suppress(SyntaxError, tokenize.TokenError):
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        code = (token for token in tokens if token.type not in (tokenize.COMMENT, tokenize.NL))
        first, second = next(code), next(code, None)
        if first.type == tokenize.STRING and second and second.type == tokenize.NEWLINE:
            newlines = "\n" * first.string.count("\n")
            start = sum(map(len, io.StringIO(source).readlines()[: first.start[0] - 1]))
            rest = source[start:].replace(first.string, f'"""Not saved."""{newlines}', 1)
            return source[:start] + rest
    return source


def masked_generated_code(source: str) -> str:
    """Generated code names nothing, and is large. A secret gets in only as a string argument."""
    if text.unmistakable_spans(source.encode(errors="replace")):
        return masked_python(source)
    return source


def masked_json(data: bytes) -> bytes:
    """Masks secrets inside the strings of a trace, in which no string runs over a line's end."""
    inside = []
    for start, end in text.unmistakable_spans(data):
        line_start = data.rfind(b"\n", 0, start) + 1
        strings = (found.span() for found in _JSON_STRING.finditer(data, line_start))
        first, last = next((span for span in strings if span[1] > start), (end, end))
        if first < start:
            inside.append((start, min(end, last - 1)))
    return replaced(data, inside) if inside else data


def _without_named_literals(source: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    data = source.encode()
    starts = [0, *itertools.accumulate(map(len, data.splitlines(keepends=True)))]
    spans = set()
    for node in ast.walk(tree):
        for name, value in _named_values(node):
            for literal in _secret_literals(name, value):
                start = starts[literal.lineno - 1] + literal.col_offset
                end = starts[(literal.end_lineno or 0) - 1] + (literal.end_col_offset or 0)
                spans.add((start, end, isinstance(literal.value, bytes)))
    for start, end, is_bytes in sorted(spans, reverse=True):
        newlines = "\n" * data.count(b"\n", start, end)
        quote = '"""' if newlines else '"'
        stand_in = f"{'b' * is_bytes}{quote}{MASK}{newlines}{quote}"
        data = data[:start] + stand_in.encode() + data[end:]
    return data.decode()


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """Each name to which this node gives a value, or with which it compares one."""
    if isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(map(_name_of, target.elts), node.value.elts, strict=False)
            else:
                yield _name_of(target), node.value
    elif isinstance(node, ast.AnnAssign | ast.NamedExpr):
        yield _name_of(node.target), node.value
    elif isinstance(node, ast.keyword):
        yield node.arg or "", node.value
    elif isinstance(node, ast.Dict):
        yield from zip(map(_name_of, node.keys), node.values, strict=True)
    elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
        yield _name_of(node.left), node.comparators[0]
    elif isinstance(node, ast.arguments):
        positional = [each.arg for each in (*node.posonlyargs, *node.args)]
        yield from zip(reversed(positional), reversed(node.defaults), strict=False)
        yield from zip((each.arg for each in node.kwonlyargs), node.kw_defaults, strict=True)
    elif isinstance(node, ast.Call):
        # As in `add_argument("--token", default="x")` and `os.getenv("TOKEN", "x")`.
        defaults = [each.value for each in node.keywords if each.arg == "default"]
        if _name_of(node.func) in _LOOKUPS:
            defaults += node.args[1:2]
        yield from itertools.product(map(_name_of, node.args[:2]), defaults)


def _name_of(node: ast.expr | None) -> str:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Subscript):
        return _name_of(node.slice) if isinstance(node.slice, ast.Constant) else ""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ""


def _secret_literals(name: str, value: ast.expr | None) -> list[ast.Constant]:
    literals = list(_literals(value))
    if not literals:
        return []
    values = (literal.value for literal in literals)
    whole = "".join(v.decode("latin-1") if isinstance(v, bytes) else str(v) for v in values)
    return literals if signs.is_secret_in_text(name, whole) else []


def _literals(value: ast.expr | None) -> Iterator[ast.Constant]:
    """The strings that are, or are joined to make, the value."""
    parts: list[ast.expr] = []
    if isinstance(value, ast.Constant) and isinstance(value.value, str | bytes):
        yield value
    elif isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        parts = [value.left, value.right]
    elif isinstance(value, ast.BoolOp):
        parts = value.values
    elif isinstance(value, ast.IfExp):
        parts = [value.body, value.orelse]
    elif isinstance(value, ast.Tuple | ast.List):
        parts = value.elts
    for part in parts:
        yield from _literals(part)


def _without_quoted_secrets(source: str) -> str:
    data = source.encode()
    found = merged([*text.unmistakable_spans(data), *text.named_spans(data)])
    if not found:
        return source
    prose = list(_prose_spans(source))
    inside = [(a, b) for a, b in found if any(start <= a and b <= end for start, end in prose)]
    return replaced(data, inside).decode(errors="replace")


def _prose_spans(source: str) -> Iterator[Span]:
    """Where the strings and the comments are, in bytes."""
    lines = [*io.StringIO(source).readlines(), ""]
    starts = [0, *itertools.accumulate(len(line.encode()) for line in lines)]

    def offset(row: int, column: int) -> int:
        return starts[row - 1] + len(lines[row - 1][:column].encode())

    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if tokenize.tok_name[token.type] in _PROSE_TOKENS:
            yield offset(*token.start), offset(*token.end)
