"""Keeping what a step only sums or collects on the GPU, until it is printed or used."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.flow import flow_of
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.syncs import holders, sites
from compiletui.profiling.patching.moves.syncs.lists import KeptList, kept_list
from compiletui.profiling.patching.moves.syncs.readings import GpuReading, readings
from compiletui.profiling.patching.moves.syncs.uses import FollowedValue, UseFollower
from compiletui.profiling.patching.names import mention, unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter, statements
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "metrics-on-gpu", "metrics kept on the GPU", ("host-sync",)
_REASON = "Reading a value waits for the GPU in every step. Now only printing or using it does."
_PORTABLE = '''
    def {name}(value):
        """Stands in for `value.item()` without waiting for the GPU. MPS has no float64."""
        return value.detach().to(torch.float64, copy=True) if value.is_cuda else value.item()'''


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    changes, refusals = _Changes(job), []
    for reading in readings(job):
        try:
            changes.add(reading)
        except CannotEditError as error:
            location = own_code.location(reading.file, reading.node)
            refusals.append(Refusal(_NAME, _TITLE, str(error), location, _ANSWERS))
    first = next(iter([*changes.kept, *changes.delayed]), None)
    if first:
        location = own_code.location(first.file, first.node)
        yield Edit(_NAME, _TITLE, _REASON, location, changes.rewrite, _ANSWERS)
    else:
        yield from refusals[:1]


@dataclass
class _Changes:
    job: ScriptJob
    kept: list[GpuReading] = field(default_factory=list)
    delayed: dict[GpuReading, cst.CSTNode] = field(default_factory=dict)
    """Each with the statement above which it goes."""
    conversions: dict[tuple[UserFile, cst.CSTNode], str] = field(default_factory=dict)
    lists: list[KeptList] = field(default_factory=list)

    def add(self, reading: GpuReading) -> None:
        """Adds nothing if it raises."""
        later = _only_user(self.job, reading)
        if later:
            self.delayed[reading] = later
            return
        if reading.kind is None:
            self.lists.append(_list_of_tensors(self.job, reading))
            self.kept.append(reading)
            return
        follower = UseFollower(self.job)
        follower.follow(FollowedValue(reading.file, reading.node, reading.kind))
        self.lists += [
            kept_list(
                self.job, each.file, cst.ensure_type(each.node, cst.Call), each.kind + "({0})"
            )
            for each in follower.appends
        ]
        self.kept.append(reading)
        for each in follower.conversions:
            if self.conversions.get((each.file, each.node)) != "float":
                self.conversions[each.file, each.node] = each.kind

    def rewrite(self, rewriter: SourceRewriter) -> None:
        is_portable = mention(self.job, r"\bmps\b|torch\.accelerator|\bAccelerator\(") is not None
        for file in dict.fromkeys(reading.file for reading in self.kept):
            kept = [reading for reading in self.kept if reading.file is file]
            numbers = [reading.node for reading in kept if reading.kind]
            helper = _define_helper(rewriter, file, numbers) if is_portable and numbers else None
            for reading in kept:
                rewriter.replace(file, reading.node, partial(_kept, reading, helper))
        for (file, node), kind in self.conversions.items():
            rewriter.replace(file, node, partial(_converted, kind))
        for each in dict.fromkeys(self.lists):
            each.rewrite(rewriter)
        for reading, later in self.delayed.items():
            line = reading.file.statement_of(reading.node)
            rewriter.remove(reading.file, line)
            rewriter.insert_before(reading.file, later, _as_written(reading.file, line))


def _define_helper(rewriter: SourceRewriter, file: UserFile, users: list[cst.Call]) -> str:
    name, first = unused_name(file, "number_on_gpu"), min(users, key=file.line)
    rewriter.need_import(file, file.top_level(first), "torch")
    rewriter.define(file, first, lambda: statements(_PORTABLE.format(name=name)))
    return name


def _kept(reading: GpuReading, helper: str | None, old: cst.Call) -> cst.BaseExpression:
    """It is always a copy, since the step may go on to change the tensor in place."""
    tensor = reading.tensor_in(old)
    if reading.kind and reading.seen.shape:
        tensor = _with_methods(tensor, "squeeze")
    if reading.kind and helper:
        new: cst.BaseExpression = cst.Call(cst.Name(helper), [cst.Arg(tensor)])
    elif not reading.kind or reading.seen.dtype == "float64":
        new = _with_methods(tensor, "detach", "clone")
    else:
        new = _with_methods(tensor, "detach", "double")
    return new.with_changes(lpar=old.lpar, rpar=old.rpar)


def _with_methods(node: cst.BaseExpression, *names: str) -> cst.BaseExpression:
    for name in names:
        node = cst.Call(cst.Attribute(node, cst.Name(name)))
    return node


def _converted(kind: str, old: cst.CSTNode) -> cst.Call:
    assert isinstance(old, cst.BaseExpression)
    return cst.Call(cst.Name(kind), [cst.Arg(old)])


def _as_written(file: UserFile, line: cst.CSTNode) -> str:
    return file.code(line).lstrip("\r\n\t ").replace("\r\n", "\n")


def _list_of_tensors(job: ScriptJob, reading: GpuReading) -> KeptList:
    """Only one number for each sample is worth the GPU's memory."""
    file, where = reading.file, reading.file.where(reading.node)
    call = file.ancestor(reading.node, 2)
    if not m.matches(call, m.Call(m.Attribute(m.Name(), m.Name("append")))):
        raise CannotEditError(f"the use of the copy at {where} cannot be followed")
    if len(reading.seen.shape) > 1:
        raise CannotEditError(f"the tensors that are collected at {where} would fill the GPU")
    methods = "".join(f".{name}()" for name in reading.methods)
    conversion = f"{{0}}{methods} if torch.is_tensor({{0}}) else {{0}}"
    return kept_list(job, file, cst.ensure_type(call, cst.Call), conversion)


def _only_user(job: ScriptJob, reading: GpuReading) -> cst.CSTNode | None:
    """For `x = loss.item()`, the first statement of a later, rare `if` that alone reads `x`."""
    file, assignment = reading.file, reading.file.parent(reading.node)
    is_plain = isinstance(reading.tensor, cst.Name) and not reading.seen.shape
    if not assignment or not m.matches(assignment, m.Assign([m.AssignTarget(m.Name())])):
        return None
    name, line = file.find(cst.Name, assignment)[0], file.statement_of(assignment)
    bindings, block = holders.bindings(file, name, name.value), list(file.siblings(line))
    reads = holders.reads(file, bindings)
    if not is_plain or len(bindings) > 1 or not reads or file.find(cst.Semicolon, line):
        return None
    later = block[block.index(line) + 1 :]
    for index, choice in enumerate(later):
        if isinstance(choice, cst.If) and all(choice.body in file.around(n) for n in reads):
            first, tensor = choice.body.body[0], file.code(reading.tensor)
            passed = "".join(map(file.code, later[:index]))
            is_changed = tensor in flow_of(file, [line, *later[:index]]).writes
            is_changed = is_changed or bool(re.search(rf"\b{tensor}(\.\w+)*_\(", passed))
            is_result = reading.seen.requires_grad and reading.seen.classes[0] == "torch.Tensor"
            is_rare = not sites.is_in_every_step(job, file, first)
            is_rare = is_rare and isinstance(choice.body, cst.IndentedBlock)
            return first if is_result and is_rare and not is_changed else None
    return None
