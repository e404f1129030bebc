"""What the source says about a line: the function that holds it, and what its condition decides."""

import ast
import functools
import linecache

from compiletui.profiling.records.causes.cause import CompileCause


def function_name(file: str, line: int) -> str:
    """Such as `Net.forward`, or "" at the top level of a file."""
    named = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    names = [node.name for node in _statements_around(file, line) if isinstance(node, named)]
    return ".".join(names[-2:])


def condition_cause(file: str, line: int) -> CompileCause | None:
    """The kind of break that a tensor causes in this line, if the line is part of a condition."""
    statements = _statements_around(file, line)
    statement = statements[-1] if statements else None
    if not isinstance(statement, ast.If | ast.While | ast.Assert):
        return None
    if line > (statement.test.end_lineno or line):
        return None
    if isinstance(statement, ast.While):
        return CompileCause.LOOP
    if isinstance(statement, ast.Assert) or isinstance(statement.body[-1], ast.Raise):
        return CompileCause.ASSERTION
    return CompileCause.BRANCH


@functools.lru_cache(maxsize=4096)
def _statements_around(file: str, line: int) -> list[ast.stmt]:
    """From the outermost down to the first statement that begins in the line."""
    found = []
    for statement in _statements(file):
        decorators = getattr(statement, "decorator_list", [])
        first = min(node.lineno for node in (statement, *decorators))
        if first <= line <= (statement.end_lineno or first):
            found.append(statement)
            if statement.lineno == line:
                break
    return found


@functools.lru_cache(maxsize=32)
def _statements(file: str) -> list[ast.stmt]:
    """Each comes before those inside it."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
