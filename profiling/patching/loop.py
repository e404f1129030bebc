"""Where a script's step is written, and which of its calls does what."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import libcst as cst

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.flow import NameFlow, flow_of
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.patches.code import CodeSite, SeenValue, ValueKind

_IN_PLACE_UPDATES = frozenset({"add_", "sub_", "addcdiv_", "addcmul_", "copy_", "mul_"})


class LibraryLoopError(CannotEditError):
    """The loop is not in the user's own files, as with a Trainer or Lightning."""


@dataclass(frozen=True, eq=False)
class WrittenStep:
    """The innermost loop or function that holds the whole step. Only calls that ran are listed.

    A call may lie in another function or file. `statement_of` gives the statement that leads to it.
    """

    job: ScriptJob
    file: UserFile
    holder: cst.For | cst.While | cst.FunctionDef
    callers: tuple[CodeSite, ...]
    """The user's own calls that lead to the holder's function, the innermost first."""
    loop_file: UserFile
    loop: cst.For | cst.While
    """The holder itself, or the loop that calls it."""

    @property
    def statements(self) -> list[cst.BaseStatement]:
        return [each for each in self.holder.body.body if isinstance(each, cst.BaseStatement)]

    @property
    def location(self) -> SourceLocation:
        return SourceLocation(file=str(self.file.path), line=self.file.line(self.holder))

    @property
    def calls(self) -> list[OwnCall]:
        """All that the step makes, at any depth, in the order in which they first ran."""
        return [call for call in self.job.calls() if self.statement_of(call)]

    @property
    def models(self) -> list[OwnCall]:
        """Calls of modules that are no loss, from outside any module."""
        return [call for call in _outer_modules(self.job, self.calls) if not _is_loss(call)]

    @property
    def losses(self) -> list[OwnCall]:
        """Calls of torch's loss modules and functions, also inside a model."""
        return [call for call in self.calls if _is_loss(call)]

    @property
    def backwards(self) -> list[OwnCall]:
        return [call for call in self.calls if called_name(call) == "backward"]

    @property
    def zero_grads(self) -> list[OwnCall]:
        return [call for call in self.calls if called_name(call) == "zero_grad"]

    @property
    def clippings(self) -> list[OwnCall]:
        return [call for call in self.calls if called_name(call).startswith("clip_grad")]

    @property
    def optimizer_steps(self) -> list[OwnCall]:
        """With a GradScaler's `step`."""
        return [call for call in self.calls if _steps_optimizer(self.job, call)]

    @property
    def updates_by_hand(self) -> list[cst.For]:
        """Loops in the step's own function that change tensors in place by a `.grad`."""
        loops = (each for each in self.file.find(cst.For, self.holder.body) if self.ran(each))
        return [each for each in loops if _is_update(self.file, each)]

    @property
    def loss_name(self) -> str | None:
        """The name, in the step's own function, from which the first backward pass starts."""
        for call in self.backwards:
            if call.seen.callers != self.callers:
                continue
            for name in self.file.find(cst.Name, call.node):
                value = self.job.value(self.file, name)
                if value and value.kind == ValueKind.TENSOR:
                    return name.value
        return None

    @property
    def work(self) -> list[cst.BaseStatement]:
        """The statements from the first to the last with a model, a gradient or an update."""
        calls = [*self.models, *self.losses, *self.backwards, *self.zero_grads]
        calls += [*self.clippings, *self.optimizer_steps]
        found = [self.statement_of(call) for call in calls]
        found += [self.statement_around(loop) for loop in self.updates_by_hand]
        places = [self.statements.index(each) for each in found if each]
        return self.statements[min(places) : max(places) + 1] if places else []

    def statement_of(self, call: OwnCall) -> cst.BaseStatement | None:
        """The one of `statements` that makes the call, by itself or through other functions."""
        for site in (call.seen.site, *call.seen.callers):
            if site.file == str(self.file.path):
                for statement in self.statements:
                    is_definition = isinstance(statement, cst.FunctionDef)
                    if site.line in self.file.lines(statement) and not is_definition:
                        return statement
        return None

    def statement_around(self, node: cst.CSTNode) -> cst.BaseStatement | None:
        """The one of `statements` in which the node is written."""
        return next((s for s in self.statements if s in self.file.around(node)), None)

    def ran(self, node: cst.CSTNode) -> bool:
        """Whether any line of a node of the step's file ran in the watched steps."""
        return any(self.job.times_run(self.file, line) for line in self.file.lines(node))

    def flow(self, statements: Sequence[cst.BaseStatement]) -> NameFlow:
        return flow_of(self.file, statements)


def find_step(job: ScriptJob) -> WrittenStep:
    """Raises `LibraryLoopError` if the user wrote no loop, or else `CannotEditError`."""
    calls = list(job.calls())
    models = [call for call in _outer_modules(job, calls) if _has_weights(call)]
    anchors = models[:1]
    if job.trains:
        anchors = [call for call in calls if called_name(call) == "backward"]
        if anchors:
            anchors += [call for call in calls if _steps_optimizer(job, call)]
            anchors += [call for call in models if call.seen.has_grad][:1]
    if not anchors:
        raise _in_a_library(job)
    sites, callers = _where_paths_part(anchors)
    file = job.file(sites[0].file)
    if any(site.file != sites[0].file for site in sites):
        raise _in_a_library(job)
    holders = [list(_holders(file, site)) for site in sites]
    shared = [each for each in holders[0] if all(each in others for others in holders)]
    if not shared:
        raise _in_a_library(job)
    holder = shared[0]
    if not isinstance(holder.body, cst.IndentedBlock):
        raise CannotEditError(f"{file.where(holder)} has a block on the same line as its header")
    if not isinstance(holder, cst.FunctionDef):
        return WrittenStep(job, file, holder, callers, file, holder)
    for site in callers:
        for loop in _holders(job.file(site.file), site):
            if not isinstance(loop, cst.FunctionDef):
                return WrittenStep(job, file, holder, callers, job.file(site.file), loop)
    raise _in_a_library(job)


def called_name(call: OwnCall) -> str:
    """The last name before its bracket, such as `step` in `self.optimizer.step()`."""
    function = call.node.func
    if isinstance(function, cst.Attribute):
        return function.attr.value
    return function.value if isinstance(function, cst.Name) else ""


def owner_of(job: ScriptJob, call: OwnCall) -> SeenValue | None:
    """The object of a method. A scheduler's wrapper around `optimizer.step` hides the receiver."""
    if not isinstance(call.node.func, cst.Attribute):
        return None
    return job.value(call.file, call.node.func.value) or call.seen.receiver


def calls_module(call: OwnCall) -> bool:
    """Whether it runs a module's forward, as against another method or a function that gets one."""
    receiver = call.seen.receiver
    if not receiver or receiver.kind != ValueKind.MODULE:
        return False
    return call.seen.callee.endswith(("_call_impl", ".__call__", ".forward"))


def _outer_modules(job: ScriptJob, calls: Sequence[OwnCall]) -> list[OwnCall]:
    sites = {call.seen.site for call in job.calls() if calls_module(call)}
    modules = (call for call in calls if call.seen.site in sites)
    return [call for call in modules if sites.isdisjoint(call.seen.callers)]


def _has_weights(call: OwnCall) -> bool:
    return bool(call.seen.receiver and call.seen.receiver.device)


def _is_loss(call: OwnCall) -> bool:
    if calls_module(call) and call.seen.receiver:
        return any(name.startswith("torch.nn.modules.loss.") for name in call.seen.receiver.classes)
    module, _, name = call.seen.callee.rpartition(".")
    is_named_so = name.endswith(("_loss", "kl_div")) or "cross_entropy" in name
    return module == "torch.nn.functional" and is_named_so


def _steps_optimizer(job: ScriptJob, call: OwnCall) -> bool:
    owner = owner_of(job, call)
    if called_name(call) != "step" or not owner:
        return False
    return owner.kind == ValueKind.OPTIMIZER or any("GradScaler" in c for c in owner.classes)


def _is_update(file: UserFile, loop: cst.For) -> bool:
    if file.find(cst.For, loop.body):
        return False
    names = {each.attr.value for each in file.find(cst.Attribute, loop.body)}
    changes = bool(names & _IN_PLACE_UPDATES or file.find(cst.AugAssign, loop.body))
    return "grad" in names and "backward" not in names and changes


def _where_paths_part(calls: Sequence[OwnCall]) -> tuple[list[CodeSite], tuple[CodeSite, ...]]:
    """For each call, its site in the innermost frame that all share. Then that frame's callers."""
    paths = [(*reversed(call.seen.callers), call.seen.site) for call in calls]
    depth = 0
    while all(len(path) > depth + 1 and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    return [path[depth] for path in paths], tuple(reversed(paths[0][:depth]))


def _holders(file: UserFile, site: CodeSite) -> Iterator[cst.For | cst.While | cst.FunctionDef]:
    """The loops around it from the inside out, and last its function."""
    start = file.call_at(site) or file.statement_at(site.line) or file.module
    for node in file.around(start):
        if isinstance(node, cst.For | cst.While | cst.FunctionDef):
            yield node
        if isinstance(node, cst.FunctionDef):
            return


def _in_a_library(job: ScriptJob) -> LibraryLoopError:
    library = _library(job)
    return LibraryLoopError(f"the step is run by {library}, and not by a loop in your own files")


def _library(job: ScriptJob) -> str:
    values = (value for seen in job.facts.functions for value in seen.variables.values())
    trainers = (name for value in values for name in value.classes if name.endswith("Trainer"))
    own = {"__main__", *(Path(file).stem for file in job.facts.files)}
    packages = [name.partition(".")[0] for name in trainers]
    return next((f"the Trainer of {name}" for name in packages if name not in own), "a library")
