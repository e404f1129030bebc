"""Attention's fast paths: a causal mask that is declared, no unused weights, and SDPA."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.loop import calls_module
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.kernels import masks
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "attention", "attention's fast paths", ("host-sync", "host-bound")
_MASKS = {
    "MultiheadAttention": ("attn_mask", 5, "is_causal"),
    "TransformerEncoder": ("mask", 1, "is_causal"),
    "TransformerEncoderLayer": ("src_mask", 1, "is_causal"),
    "TransformerDecoder": ("tgt_mask", 2, "tgt_is_causal"),
    "TransformerDecoderLayer": ("tgt_mask", 2, "tgt_is_causal"),
    "Transformer": ("tgt_mask", 3, "tgt_is_causal"),
}
"""For each of torch's modules: its mask's name and position, and the hint that goes with it."""
_REASONS = {
    "is_causal": "The mask is the causal one, so torch need neither check it nor read it.",
    "need_weights": "The attention weights are not used, and a fused kernel does not make them.",
    "attn_implementation": "SDPA computes attention in one fused kernel.",
}


@dataclass(frozen=True)
class _Keyword:
    file: UserFile
    call: cst.Call
    name: str
    code: str


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    found = [each for call in job.calls() for each in _for_module(job, call)]
    found += _for_transformers(job)
    keywords = [each for each in found if isinstance(each, _Keyword)]
    if not keywords:
        yield from [each for each in found if isinstance(each, Refusal)][:1]
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        for each in keywords:
            change = functools.partial(calls.with_argument, name=each.name, code=each.code)
            rewriter.replace(each.file, each.call, change)

    names = {each.name.removeprefix("tgt_") for each in keywords}
    yield Edit(
        _NAME,
        _TITLE,
        " ".join(reason for name, reason in _REASONS.items() if name in names),
        own_code.location(keywords[0].file, keywords[0].call),
        rewrite,
        _ANSWERS,
        is_worth_a_guess=True,
        changes_draws=names != {"is_causal"},  # Another kernel draws its dropout in another way.
    )


def _for_module(job: ScriptJob, call: OwnCall) -> Iterator[_Keyword | Refusal]:
    file, node = call.file, call.node
    if not calls_module(call) or not call.seen.receiver or calls.unpacks(node):
        return
    package, _, kind = call.seen.receiver.classes[0].rpartition(".")
    if not package.startswith("torch.nn.") or kind not in _MASKS:
        return
    if kind == "MultiheadAttention" and not calls.argument(node, "need_weights", 4):
        if _drops_weights(file, node) and not own_code.first_use(job, "register_forward_hook"):
            yield _Keyword(file, node, "need_weights", "False")
        else:
            yield _refusal(file, node, "the script may use the attention weights")
    name, position, hint = _MASKS[kind]
    mask = calls.argument(node, name, position)
    if mask and own_code.literal(mask.value) is not None and not calls.argument(node, hint):
        test = masks.causal_test(job, file, mask.value)
        if test:
            yield _Keyword(file, node, hint, test)
        else:
            reason = f"the source does not show that `{file.code(mask.value)}` is always causal"
            yield _refusal(file, node, reason)


def _drops_weights(file: UserFile, call: cst.Call) -> bool:
    """Whether only the first result is taken, as by `[0]` or by `output, _ =`."""
    parent = file.parent(call)
    if isinstance(parent, cst.Subscript):
        return file.code(parent.slice[0]) == "0"
    targets = own_code.targets_of(parent or call)
    if len(targets) != 1 or not isinstance(targets[0], cst.Tuple):
        return False
    weights = targets[0].elements[-1].value
    if not isinstance(weights, cst.Name):
        return False
    return not any(each.references for each in file.scope(weights)[weights.value])


def _for_transformers(job: ScriptJob) -> Iterator[_Keyword | Refusal]:
    for file, call in own_code.search(job, cst.Call, "attn_implementation"):
        given = calls.argument(call, "attn_implementation")
        if given is None or own_code.literal(given.value) != "eager":
            continue
        if where := own_code.first_use(job, "output_attentions", "attentions", "head_mask"):
            yield _refusal(file, call, f"{where} needs the attention weights, which SDPA hides")
        elif any("Gemma" in name for name in job.classes.values()):
            yield _refusal(file, call, "SDPA leaves out the cap that Gemma may put on its scores")
        else:
            yield _Keyword(
                file, call, "attn_implementation", file.code(given.value).replace("eager", "sdpa")
            )


def _refusal(file: UserFile, node: cst.CSTNode, reason: str) -> Refusal:
    return Refusal(_NAME, _TITLE, reason, own_code.location(file, node), _ANSWERS)
