"""Rewrites for a Python number whose every new value is compiled again."""

import re
from collections.abc import Iterator
from functools import partial

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.cures import settings, sites
from compiletui.profiling.patching.moves.cures.sites import cure
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent

_OPTIMIZER = re.compile(r"torch\.optim\.[A-Z]\w+")
_WHOLE_AXIS = m.SubscriptElement(m.Slice(None, None, None))


def cures(job: ScriptJob) -> Iterator[Edit]:
    for changed, events in settings.by_subject(job, CompileCause.NUMBER).items():
        yield from _as_a_position(job, changed, events)
        yield from _as_a_tensor(job, changed, events)
    yield from _hyperparameters(job, sites.events_of(job, CompileCause.HYPERPARAMETER))


def _as_a_position(job: ScriptJob, changed: str, events: list[CompileEvent]) -> Iterator[Edit]:
    """`cache[:, i] = x` fixes `i` in the graph even if it is a symbol, and `narrow` does not."""
    stores = []
    for file, assignment in own_code.search(job, cst.Assign, changed):
        target = assignment.targets[0].target
        if isinstance(target, cst.Subscript) and len(assignment.targets) == 1:
            *before, last = target.slice
            if file.code(last.slice) == changed and all(m.matches(e, _WHOLE_AXIS) for e in before):
                stores.append((file, assignment, target))

    def narrowed(file: UserFile, target: cst.Subscript, old: cst.Assign) -> cst.Expr:
        axis = len(target.slice) - 1
        place = f"{file.code(target.value)}.narrow({axis}, {changed}, 1).squeeze({axis})"
        return cst.Expr(cst.parse_expression(f"{place}.copy_({file.code(old.value)})"))

    def rewrite(rewriter: SourceRewriter) -> None:
        settings.dynamic(job, changed)(rewriter)
        for file, assignment, target in stores:
            rewriter.replace(file, assignment, partial(narrowed, file, target))

    if stores:
        name = f"{settings.subject_name(changed)}:position"
        reason = f"`{changed}` is a symbol, and `narrow` writes there without fixing its value."
        yield cure(name, f"`{changed}` dynamic, with `narrow`", reason, events, rewrite)


def _as_a_tensor(job: ScriptJob, changed: str, events: list[CompileEvent]) -> Iterator[Edit]:
    """It is never updated in place, which has given wrong gradients under Inductor."""
    attribute = changed.rpartition(".")[2]
    assigned = own_code.assignments_to(job, attribute) if "." in changed else ()
    starts = [(file, value) for file, value in assigned if isinstance(value, cst.Integer)]
    found = own_code.search(job, cst.AugAssign, attribute)
    updates = [(file, each) for file, each in found if file.code(each.target) == changed]

    def out_of_place(file: UserFile, old: cst.AugAssign) -> cst.Assign:
        sign = file.code(old.operator).strip().removesuffix("=")
        step = file.code(old.value)
        if not isinstance(old.value, cst.Integer):
            step = sites.operand(file, old.value)
        value = cst.parse_expression(f"{changed} {sign} {step}")
        return cst.Assign([cst.AssignTarget(old.target)], value)

    def rewrite(rewriter: SourceRewriter) -> None:
        for file, value in starts:
            sites.replacing(file, value, f"torch.tensor({file.code(value)})")(rewriter)
        for file, update in updates:
            rewriter.replace(file, update, partial(out_of_place, file))

    if starts and updates:
        name = f"{settings.subject_name(changed)}:tensor"
        reason = "A tensor is an input of the graph, so its value may change."
        yield cure(name, f"`{changed}` as a tensor", reason, events, rewrite)


def _hyperparameters(job: ScriptJob, events: list[CompileEvent]) -> Iterator[Edit]:
    """A scheduler writes Python numbers, so they are made tensors again before each update."""
    keys = {key for event in events for key in re.findall(r"\]\['(\w+)'\]", event.changed)}
    optimizers = list(_optimizers(job)) if keys else []
    frames = [frame for event in events[:1] for frame in event.stack if frame.own]
    if len(optimizers) != 1 or not frames:
        return
    file = job.file(frames[-1].file)
    call = file.statement_at(frames[-1].line)
    if call and f"{optimizers[0]}.step(" in file.code(call) and len(frames) > 1:
        # That line is inside the compiled function.
        file = job.file(frames[-2].file)
        call = file.statement_at(frames[-2].line)
    group = unused_name(file, "group")
    lines = [f"for {group} in {optimizers[0]}.param_groups:"]
    for key in sorted(keys):
        value = f'{group}["{key}"]'
        if key == "betas":
            lines.append(f"    {value} = tuple(map(torch.as_tensor, {value}))")
        else:
            lines.append(f"    {value} = torch.as_tensor({value})")

    def rewrite(rewriter: SourceRewriter) -> None:
        assert call is not None
        rewriter.need_import(file, call, "torch")
        rewriter.insert_before(file, call, "\n".join(lines))

    if call:
        title = f"{' and '.join(f'`{key}`' for key in sorted(keys))} in tensors"
        reason = "The schedule stays the same, and its values become inputs of the graph."
        yield cure("tensor-hyperparameters", title, reason, events, rewrite)


def _optimizers(job: ScriptJob) -> Iterator[str]:
    """The names that torch's optimizers are given."""
    for file, assignment in own_code.search(job, cst.Assign, "optim"):
        made = assignment.value
        if not isinstance(made, cst.Call):
            continue
        if any(map(_OPTIMIZER.fullmatch, file.imported_names(made.func))):
            yield file.code(assignment.targets[0].target)
