"""Moving the statements from a model's call to its loss into one compiled function.

    output = model(images)               output, loss = compute_loss(model, images, criterion, y)
    loss = criterion(output, y)

If an `if` chooses how the model is called, only the branch that ran is moved, and the other
branch gets the statements that followed both.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import libcst as cst
from libcst import matchers, metadata

from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.flow import flow_of
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.moves.compiling.shapes import full_batch_test
from compiletui.profiling.patching.moves.compiling.writing import define, define_both
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter, Statements, statements
from compiletui.profiling.records.patches.code import ValueKind

_STAYS_OUTSIDE = re.compile(
    r"\.(item|tolist|cpu|numpy)\(|\b(float|int|super|next|locals)\(|\.__|:=|\b(yield|await)\b"
)
"""What would break the graph, or mean something else in another function."""


@dataclass(frozen=True, eq=False)
class ForwardRun:
    """Assignments that follow one another, and the names that pass in and out of them."""

    file: UserFile
    written: Sequence[cst.BaseStatement]
    """As they stand in their block."""
    branch: str | None
    """`body` or `orelse`, if the first of those is an `if`."""
    parameters: list[str]
    results: list[str]
    full_batch_test: str | None = None
    """If there is one, other batches run eagerly."""

    def gives_tensors(self, job: ScriptJob) -> bool:
        seen = job.variables(self.file, self.written[0])
        return all(name in seen and seen[name].kind == ValueKind.TENSOR for name in self.results)

    def extract(self, rewriter: SourceRewriter, arguments: str, clones: bool = False) -> None:
        """With `clones`, the results outlive the next replay of a CUDA graph."""
        name, results = unused_name(self.file, "compute_loss"), ", ".join(self.results)
        compiled, chosen = (unused_name(self.file, each) for each in ("compiled_loss", "get_loss"))
        made: Statements = []

        def call(moved: Statements) -> Statements:
            parameters = ", ".join([*self.parameters, *self._added_locals(moved)])
            definition, ending, *new = statements(
                f"def {name}({parameters}): pass\n"
                f"return {results}\n"
                f"{results} = {chosen if self.full_batch_test else name}({parameters})"
            )
            if self.full_batch_test:
                is_full = unused_name(self.file, "is_full")
                new[:0] = statements(
                    f"{is_full} = {self.full_batch_test}\n"
                    "# A short last batch runs eagerly, which saves a second compile.\n"
                    f"{chosen} = {compiled} if {is_full} else {name}"
                )
            if clones:
                copies = ", ".join(f"{each}.clone()" for each in self.results)
                new += statements(f"{results} = {copies}  # The next step overwrites these.")
            body = [moved[0].with_changes(leading_lines=()), *moved[1:], ending]
            made.append(definition.with_changes(body=cst.IndentedBlock(body)))
            above = getattr(moved[0], "leading_lines", ())
            return [new[0].with_changes(leading_lines=above), *new[1:]]

        def call_in_branch(old: Statements) -> Statements:
            place = next(index for index, each in enumerate(old) if isinstance(each, cst.If))
            choice, tail = cst.ensure_type(old[place], cst.If), old[place + 1 :]
            assert choice.orelse is not None
            blocks = {"body": choice.body, "orelse": choice.orelse.body}
            for branch, block in blocks.items():
                body = [*cst.ensure_type(block, cst.IndentedBlock).body, *tail]
                blocks[branch] = block.with_changes(
                    body=call(body) if branch == self.branch else body
                )
            orelse = choice.orelse.with_changes(body=blocks["orelse"])
            return [*old[:place], choice.with_changes(body=blocks["body"], orelse=orelse)]

        first, last = self.written[0], self.written[-1]
        rewriter.wrap(self.file, first, last, call_in_branch if self.branch else call)
        if self.full_batch_test:
            define_both(rewriter, self.file, first, arguments, made.pop, compiled)
        else:
            define(rewriter, self.file, first, arguments, made.pop)

    def _added_locals(self, moved: Statements) -> list[str]:
        """Those that other edits have brought in, as autocast does a `device`."""
        old = {name.value for each in self.written for name in self.file.find(cst.Name, each)}
        new = [name.value for each in moved for name in self.file.find(cst.Name, each)]
        added = (name for name in dict.fromkeys(new) if name not in old)
        return [name for name in added if _is_local(self.file.scope(self.written[0]), name)]


def find_run(job: ScriptJob, model: OwnCall, loss_name: str) -> ForwardRun | None:
    """None unless plain assignments lead from the model's call to the loss."""
    run = _find_statements(job, model, loss_name)
    return run and replace(run, full_batch_test=full_batch_test(job, model, run.parameters))


def _find_statements(job: ScriptJob, model: OwnCall, loss_name: str) -> ForwardRun | None:
    file = model.file
    first = file.statement_of(model.node)
    written = _up_to_loss(file, first, loss_name)
    if written:
        return _run(job, file, written, None, [written])
    block = file.parent(first)
    assert block is not None
    holder = file.parent(block)
    if isinstance(holder, cst.With) and _is_plain(file, holder):
        written = _up_to_loss(file, holder, loss_name)
        return _run(job, file, written, None, [written]) if written else None
    choice = file.parent(holder) if isinstance(holder, cst.Else) else holder
    if not isinstance(choice, cst.If) or not _has_two_blocks(file, choice):
        return None
    written, head = _up_to_loss(file, choice, loss_name, 1), file.siblings(first)
    if not written or not all(_is_plain(file, each) for each in head):
        return None
    return _run(job, file, written, "body" if holder is choice else "orelse", [head, written[1:]])


def _has_two_blocks(file: UserFile, choice: cst.If) -> bool:
    if not file.siblings(choice) or not isinstance(choice.orelse, cst.Else):
        return False
    return all(isinstance(each.body, cst.IndentedBlock) for each in (choice, choice.orelse))


def _up_to_loss(
    file: UserFile, first: cst.BaseStatement, loss_name: str, skipped: int = 0
) -> Statements:
    """From `first` to the last assignment of the loss. `skipped` of them need not be plain."""
    body = list(file.siblings(first))
    body, end = body[body.index(first) :], 0
    for index in range(skipped, len(body)):
        if not _is_plain(file, body[index]):
            break
        if loss_name in flow_of(file, [body[index]]).writes:
            end = index + 1
    return body[:end]


def _is_plain(file: UserFile, statement: cst.BaseStatement) -> bool:
    """Whether it only assigns names, perhaps inside a `with`."""
    if isinstance(statement, cst.With) and isinstance(statement.body, cst.IndentedBlock):
        is_autocast = all("autocast" in file.code(item) for item in statement.items)
        return is_autocast and all(_is_plain(file, each) for each in statement.body.body)
    if not isinstance(statement, cst.SimpleStatementLine):
        return False
    for each in statement.body:
        if not isinstance(each, cst.Assign | cst.AugAssign):
            return False
        targets = each.targets if isinstance(each, cst.Assign) else [each.target]
        if any(matchers.findall(t, matchers.Attribute() | matchers.Subscript()) for t in targets):
            return False
        if _STAYS_OUTSIDE.search(file.code(each)):
            return False
    return True


def _run(
    job: ScriptJob,
    file: UserFile,
    written: Statements,
    branch: str | None,
    parts: Sequence[Sequence[cst.BaseStatement]],
) -> ForwardRun | None:
    reads: list[str] = []
    writes: list[str] = []
    for flow in (flow_of(file, part) for part in parts):
        reads += [name for name in flow.reads if name not in (*reads, *writes)]
        writes += [name for name in flow.writes if name not in writes]
    seen, scope = job.variables(file, written[0]), file.scope(written[0])
    parameters = [name for name in reads if name in seen or _is_local(scope, name)]
    for name in parameters:
        # A number that changes would compile again, and a name may be unset where it is not read.
        if name in seen and seen[name].kind == ValueKind.NUMBER and seen[name].varies:
            return None
        if name not in seen and any(file.find(cst.IfExp, each) for each in written):
            return None
    leaves = flow_of(file, written).leaves
    results = [name for name in writes if name in leaves]
    return ForwardRun(file, written, branch, parameters, results) if results else None


def _is_local(scope: metadata.Scope, name: str) -> bool:
    return any(isinstance(each.scope, metadata.FunctionScope) for each in scope[name])
