"""Calling the module inside a DataParallel that has one GPU.

The wrapper stays, and so do the `module.` in a checkpoint's keys, and every use outside the step.
"""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.loop import calls_module
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.patches.code import SeenValue, ValueKind
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "no-data-parallel", "no DataParallel on one GPU", ("host-bound",)


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    wrappers = [each for each in job.facts.made if each.settings.get("devices") == 1]
    wrappers = [each for each in wrappers if each.is_used and each.sites]
    if not wrappers:
        return
    identities = {each.value.identity for each in wrappers}
    uses = [call for call in job.calls() if calls_module(call)]
    uses = [
        call for call in uses if call.seen.receiver and call.seen.receiver.identity in identities
    ]
    problem = _why_not(job, uses)
    if problem:
        site = wrappers[0].sites[0]
        yield Refusal(_NAME, _TITLE, problem, SourceLocation("", site.file, site.line), _ANSWERS)
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        for call in uses:
            _bypass(rewriter, call)

    reason = "On one GPU, DataParallel only checks every weight and scatters the batch to itself."
    location = own_code.location(uses[0].file, uses[0].node)
    yield Edit(_NAME, _TITLE, reason, location, rewrite, _ANSWERS, is_worth_a_guess=True)


def _why_not(job: ScriptJob, uses: list[OwnCall]) -> str | None:
    if not uses:
        return "a library calls the DataParallel"
    for call in uses:
        where = call.file.where(call.node)
        if not all(map(_is_on_gpu, call.seen.inputs.values())):
            return f"it is DataParallel that moves the batch to the GPU at {where}"
        is_named = isinstance(call.node.func, cst.Name | cst.Attribute)
        if not is_named or own_code.last_name(call.node) == "forward":
            return f"{where} does not call the model by a plain name"
        if call.seen.receiver and not call.seen.receiver.classes[0].startswith("torch."):
            return "the DataParallel is a subclass, which may do more than spread the batch"
    return None


def _is_on_gpu(value: SeenValue) -> bool:
    if value.kind == ValueKind.TENSOR:
        return value.device != "cpu"
    return all(map(_is_on_gpu, value.items.values()))


def _bypass(rewriter: SourceRewriter, call: OwnCall) -> None:
    file, model = call.file, call.file.code(call.node.func)
    name = unused_name(file, "one_gpu")
    test = f"isinstance({model}, torch.nn.DataParallel) and len({model}.device_ids) == 1"
    rewriter.need_import(file, call.node, "torch")
    rewriter.insert_before(file, call.node, f"{name} = {test}")
    chosen = cst.parse_expression(f"({model}.module if {name} else {model})")
    rewriter.replace(file, call.node.func, lambda old: chosen)
