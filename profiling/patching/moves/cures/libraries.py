"""The arguments that avoid a break inside a library."""

import re
from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.cures.sites import BreakSite, calling_sites, cure
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.compilation import CompileEvent, EventKind

_LANGUAGE_MODEL = re.compile(r"transformers\..*(LMHeadModel|ForCausalLM)")
_CAUSAL_ARGUMENTS = {
    "Transformer.forward": ("src_is_causal", "tgt_is_causal"),
    "TransformerEncoder.forward": ("is_causal",),
    "TransformerDecoder.forward": ("tgt_is_causal",),
}


def cures(job: ScriptJob) -> Iterator[Edit]:
    yield from _loss_type(job, _breaks_in(job, "PreTrainedModel.loss_function"))
    for site in calling_sites(job, _breaks_in(job, "_detect_is_causal_mask")):
        yield from _causal_hint(site)


def _breaks_in(job: ScriptJob, function: str) -> list[CompileEvent]:
    breaks = [event for event in job.compile_events if event.kind is EventKind.BREAK]
    return [event for event in breaks if any(each.function == function for each in event.stack)]


def _loss_type(job: ScriptJob, events: list[CompileEvent]) -> Iterator[Edit]:
    if not events:
        return
    made = []
    for file, assignment in own_code.search(job, cst.Assign, "transformers"):
        called = file.find(cst.Call, assignment)
        names = (name for call in called for name in file.imported_names(call.func))
        if any(map(_LANGUAGE_MODEL.match, names)):
            made.append((file, assignment))

    def rewrite(rewriter: SourceRewriter) -> None:
        for file, assignment in made:
            model = file.code(assignment.targets[0].target)
            rewriter.insert_after(file, assignment, f'{model}.loss_type = "ForCausalLM"')

    if made:
        reason = "The model is given the loss that it falls back to, so it has nothing to warn of."
        yield cure("loss-type", '`loss_type = "ForCausalLM"`', reason, events, rewrite)


def _causal_hint(site: BreakSite) -> Iterator[Edit]:
    """False is right for any mask, which is then applied as it is given."""
    functions = [frame.function for frame in site.events[0].stack]
    entry = next((name for name in functions if name in _CAUSAL_ARGUMENTS), None)
    masked = [call for call in site.calls() if _has_a_mask(site, call)]
    if entry is None or not masked:
        return

    def with_hints(call: cst.Call) -> cst.Call:
        for name in _CAUSAL_ARGUMENTS[entry]:
            if calls.argument(call, name) is None:
                call = calls.with_argument(call, name, "False")
        return call

    def rewrite(rewriter: SourceRewriter) -> None:
        rewriter.replace(site.file, masked[-1], with_hints)

    title = f"`{_CAUSAL_ARGUMENTS[entry][-1]}=False`"
    reason = "Torch no longer reads the mask to find out whether it is causal, and just applies it."
    yield cure(site.name("causal"), title, reason, site.events, rewrite)


def _has_a_mask(site: BreakSite, call: cst.Call) -> bool:
    return len(call.args) > 1 and any("mask" in site.file.code(each) for each in call.args[1:])
