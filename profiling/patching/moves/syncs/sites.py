"""Which of a script's calls run in every step, and taking one out."""

import re
from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.rewriter import SourceRewriter

Place = tuple[UserFile, cst.Call]


def is_in_every_step(job: ScriptJob, file: UserFile, node: cst.CSTNode) -> bool:
    """A statement of several lines returns to its first, so its rarest line counts."""
    small = (each for each in file.around(node) if isinstance(each, cst.BaseSmallStatement))
    counts = [job.times_run(file, line) for line in file.lines(next(small, node))]
    return min(filter(None, counts), default=0) >= job.facts.steps


def calls_of(job: ScriptJob, pattern: str) -> Iterator[Place]:
    """The calls of an imported function, however it is spelt, in the files that a step ran."""
    for path in job.facts.lines:
        if path in job.facts.files:
            file = job.file(path)
            for call in file.find(cst.Call):
                if any(re.fullmatch(pattern, name) for name in file.imported_names(call.func)):
                    yield file, call


def calls_in_every_step(job: ScriptJob, pattern: str) -> list[Place]:
    return [place for place in calls_of(job, pattern) if is_in_every_step(job, *place)]


def remove_call(rewriter: SourceRewriter, file: UserFile, call: cst.Call) -> None:
    """An `if` that holds nothing else, and only asks about the machine, goes with it."""
    statement: cst.CSTNode = call
    for kind in (cst.Expr, (cst.SimpleStatementLine, cst.SimpleStatementSuite)):
        holder = file.parent(statement)
        if holder is None or not isinstance(holder, kind):
            raise CannotEditError(f"the result of the call at {file.where(call)} is used")
        statement = holder
    if len(file.find(cst.Expr, statement)) > 1 or file.find(cst.Semicolon, statement):
        raise CannotEditError(f"{file.where(call)} has several statements on one line")
    choice = file.nearest(cst.If, statement)
    if choice and _holds_only(file, choice, statement):
        statement = choice
    rewriter.remove(file, statement)


def _holds_only(file: UserFile, choice: cst.If, statement: cst.CSTNode) -> bool:
    if choice.orelse or not file.siblings(choice) or file.find(cst.NamedExpr, choice.test):
        return False
    if choice.body is not statement and list(choice.body.body) != [statement]:
        return False
    asked = (file.code(call.func) for call in file.find(cst.Call, choice.test))
    return all(name.endswith("is_available") for name in asked)
