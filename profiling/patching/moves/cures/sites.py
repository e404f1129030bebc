"""Finding the events that a cure is for, and the user's statements at which they happened."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import libcst as cst

from compiletui.profiling.patching.calls import as_operand
from compiletui.profiling.patching.edit import Edit, Rewrite
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent


@dataclass(frozen=True)
class BreakSite:
    """One of the user's statements, with the breaks that happened in it."""

    file: UserFile
    line: int
    statement: cst.BaseStatement
    events: list[CompileEvent]

    def name(self, kind: str) -> str:
        """For the edit, such as `branch-train-12`."""
        return f"{kind}-{self.file.path.stem}-{self.line}"

    def calls(self) -> list[cst.Call]:
        """Those that cover its line, the outermost first."""
        found = self.file.find(cst.Call, self.statement)
        return [call for call in found if self.line in self.file.lines(call)]


def events_of(job: ScriptJob, *causes: CompileCause) -> list[CompileEvent]:
    return [event for event in job.compile_events if event.cause in causes]


def own_sites(job: ScriptJob, cause: CompileCause) -> Iterator[BreakSite]:
    """Of the breaks that lie in the user's own files, and not in a library that those call."""
    own = [event for event in events_of(job, cause) if event.file in job.facts.files]
    return calling_sites(job, own)


def calling_sites(job: ScriptJob, events: Sequence[CompileEvent]) -> Iterator[BreakSite]:
    """The user's last line on the way to each event."""
    by_line: dict[tuple[str, int], list[CompileEvent]] = defaultdict(list)
    for event in events:
        frame = event.own_frame
        if frame and frame.file in job.facts.files:
            by_line[frame.file, frame.line].append(event)
    for (path, line), found in by_line.items():
        file = job.file(path)
        statement = file.statement_at(line)
        if statement:
            yield BreakSite(file, line, statement, found)


def cure(
    name: str, title: str, reason: str, events: Sequence[CompileEvent], rewrite: Rewrite
) -> Edit:
    return Edit(
        name, title, reason, events[0].location, rewrite, is_worth_a_guess=True, cures=tuple(events)
    )


def replacing(file: UserFile, node: cst.CSTNode, code: str) -> Rewrite:
    """Puts an expression in the place of another."""

    def rewrite(rewriter: SourceRewriter) -> None:
        if "torch." in code:
            rewriter.need_import(file, node, "torch")
        rewriter.replace(file, node, lambda _: cst.parse_expression(code))

    return rewrite


def operand(file: UserFile, node: cst.BaseExpression) -> str:
    return file.code(as_operand(node))


def read_tensor(node: cst.CSTNode) -> cst.BaseExpression | None:
    """The `x` of `x.item()`."""
    match node:
        case cst.Call(func=cst.Attribute(value=tensor, attr=cst.Name(value="item")), args=[]):
            return tensor
    return None
