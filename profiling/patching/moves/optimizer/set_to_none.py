"""Dropping the gradients between steps, where the script asks for them to be zeroed."""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.loop import called_name, calls_module
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "set-to-none", "gradients set to None", ("slow-optimizer",)
_SKIPPED = "and an optimizer skips a weight whose gradient is None, but not one whose is zero"


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    zeroings = [call for call in job.calls() if _asks_for_zeros(call)]
    if not zeroings:
        return
    location = own_code.location(zeroings[0].file, zeroings[0].node)
    problem = _why_zeros_matter(job)
    if problem:
        yield Refusal(_NAME, _TITLE, problem, location, _ANSWERS)
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        for call in zeroings:
            rewriter.replace(
                call.file, call.node, lambda old: calls.with_argument(old, "set_to_none", "True", 0)
            )

    reason = "The backward pass writes new gradients, instead of adding to ones that were zeroed."
    yield Edit(_NAME, _TITLE, reason, location, rewrite, _ANSWERS, is_worth_a_guess=True)


def _asks_for_zeros(call: OwnCall) -> bool:
    given = calls.argument(call.node, "set_to_none", 0)
    if called_name(call) != "zero_grad" or given is None:
        return False
    return own_code.literal(given.value) is False


def _why_zeros_matter(job: ScriptJob) -> str | None:
    if any(made.settings.get("zero_gradient") for made in job.facts.made):
        return f"some weights get no gradient in some steps, {_SKIPPED}"
    for call in job.calls():
        if calls_module(call) and call.seen.draws_in_python:
            return f"{call.file.where(call.node)} may leave out layers at random, {_SKIPPED}"
    for file, name in own_code.search(job, cst.Name, "requires_grad"):
        loops = [each for each in file.around(name) if isinstance(each, cst.For | cst.While)]
        # One loop goes over the weights, so a second, or a function, may do so during training.
        is_repeated = len(loops) > 1 or file.nearest(cst.FunctionDef, name)
        if is_repeated and _freezes(name, file.nearest(cst.AssignTarget, name)):
            return f"{file.where(name)} may freeze weights during training, {_SKIPPED}"
    for file, attribute in own_code.search(job, cst.Attribute, ".grad"):
        if attribute.attr.value == "grad" and own_code.chain(attribute)[-2] != "autograd":
            return f"{file.where(attribute)} uses `.grad`, which might then be None"
    if where := own_code.first_use(job, "CUDAGraph"):
        return f"the CUDA graph at {where} may rely on the gradients' addresses"
    return None


def _freezes(name: cst.Name, target: cst.AssignTarget | None) -> bool:
    return name.value == "requires_grad_" or (name.value == "requires_grad" and target is not None)
