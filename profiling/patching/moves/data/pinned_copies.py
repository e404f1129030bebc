"""Batches in pinned memory, and copies to the GPU that the host does not wait for."""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.data.loader import WrittenLoader, training_loader
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.code import ValueKind
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE = "pinned-copies", "pinned memory and non-blocking copies"
_ANSWERS = ("unpinned-copy",)


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    if job.gpu is None:
        return
    loader = _loader_to_pin(job)
    copies = [call for call in job.calls() if is_blocking_upload(job, call)]
    if copies:
        location = own_code.location(copies[0].file, copies[0].node)
    elif loader:
        location = loader.location
    else:
        return
    problem = _why_copies_must_block(job, copies) if copies else None
    if problem:
        yield Refusal(_NAME, _TITLE, problem, location, _ANSWERS)
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        if loader:
            loader.set(rewriter, "pin_memory", "True")
        for copy in copies:
            rewriter.replace(
                copy.file, copy.node, lambda old: calls.with_argument(old, "non_blocking", "True")
            )

    reason = "The host goes on launching kernels while a batch is copied to the GPU."
    yield Edit(_NAME, _TITLE, reason, location, rewrite, _ANSWERS)


def _loader_to_pin(job: ScriptJob) -> WrittenLoader | None:
    loader = training_loader(job)
    if loader is None or loader.number("pin_memory"):
        return None
    names = ("holds_device_tensors", "gives_device_tensors")
    return None if any(made.settings.get(n) for made in loader.alike for n in names) else loader


def is_blocking_upload(job: ScriptJob, call: OwnCall) -> bool:
    source, node = call.seen.receiver, call.node
    if source is None or source.device != "cpu" or calls.unpacks(node):
        return False
    if calls.argument(node, "non_blocking") or sum(not each.keyword for each in node.args) > 1:
        return False
    if call.seen.callee == "Tensor.cuda":
        return True
    target = calls.argument(node, "device", 0)
    if call.seen.callee != "Tensor.to" or target is None or _also_downloads(job, call):
        return False
    seen = job.value(call.file, target.value)
    if seen:
        return seen.kind == ValueKind.DEVICE and seen.device == "cuda"
    is_named = str(own_code.literal(target.value)).startswith("cuda")
    return is_named or own_code.last_name(target.value) == "device"


def _also_downloads(job: ScriptJob, call: OwnCall) -> bool:
    """Whether its function is also given the CPU. A copy to the host must be waited for."""
    function = call.file.nearest(cst.FunctionDef, call.node)
    if function is None:
        return False
    uses = own_code.calls_of(job, function.name.value)
    return any("cpu" in file.code(each.value) for file, use in uses for each in use.args)


def _why_copies_must_block(job: ScriptJob, copies: list[OwnCall]) -> str | None:
    for file, call in own_code.calls_of(job, "Stream"):
        return f"{file.where(call)} makes a stream, which could read a batch before it has arrived"
    for copy in copies:
        if where := _write_to_source(job, copy):
            return f"{where} writes to the host's tensor, which a copy might still be reading"
    return None


def _write_to_source(job: ScriptJob, copy: OwnCall) -> str | None:
    """Where it is changed in place, or pinned by hand, which is done to a buffer that is reused."""
    for file, call in own_code.search(job, cst.Call, "pin_memory"):
        is_loader = own_code.last_name(call).endswith(("Loader", "loader", "dict"))
        is_made_pinned = calls.argument(call, "pin_memory") and not is_loader
        is_kept = not isinstance(file.parent(call), cst.Attribute)
        if is_made_pinned or (own_code.last_name(call) == "pin_memory" and is_kept):
            return file.where(call)
    file, source = copy.file, own_code.chain(copy.node)[0]
    statement = file.nearest(cst.Assign, copy.node)
    if statement and source in (n.value for n in file.find(cst.Name, statement.targets[0])):
        return None  # The name now stands for the GPU's tensor.
    scope = file.nearest(cst.FunctionDef, copy.node) or file.module
    for node in file.nodes(scope):
        for target in own_code.targets_of(node):
            is_in_place = isinstance(node, cst.AugAssign) or isinstance(target, cst.Subscript)
            if is_in_place and own_code.chain(target)[0] == source:
                return file.where(node)
    for call in file.find(cst.Call, scope):
        names = own_code.chain(call)
        if names[0] == source and names[-1].endswith("_"):
            return file.where(call)
    return None
