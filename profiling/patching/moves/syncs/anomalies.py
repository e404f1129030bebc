"""Anomaly detection, which was left on after debugging."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.syncs import sites
from compiletui.profiling.patching.names import mention
from compiletui.profiling.patching.rewriter import SourceRewriter, Statements
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE = "no-anomaly-detection", "no anomaly detection"
_REASON = "It saves a stack for every operator, and waits to search every gradient for NaN."
_SWITCH = r"torch\.autograd\.(anomaly_mode\.)?(set_)?detect_anomaly"


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    places = sites.calls_in_every_step(job, _SWITCH)
    if job.facts.settings["anomaly"]:
        places = list(sites.calls_of(job, _SWITCH))
    places = [(file, call) for file, call in places if _is_on(job, file, call)]
    if not places:
        return
    location, answers = own_code.location(*places[0]), ("host-sync",)
    handler = mention(job, r"except\b.*\bRuntimeError\b")
    if handler:
        reason = f"{handler} may catch the error that it raises for a NaN"
        yield Refusal(_NAME, _TITLE, reason, location, answers)
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        for place in places:
            _turn_off(rewriter, *place)

    in_words = None
    for file, call in places:
        setting = _setting(file, call)
        if setting:
            in_words = f"Turn off `{setting}`, which turns anomaly detection on."
    yield Edit(
        _NAME, _TITLE, _REASON, location, rewrite, answers, is_worth_a_guess=True, in_words=in_words
    )


def _is_on(job: ScriptJob, file: UserFile, call: cst.Call) -> bool:
    mode = calls.argument(call, "mode", 0)
    if not mode or "set_" not in file.code(call.func):
        return True
    seen = job.value(file, mode.value)
    return file.code(mode.value) != "False" and not (seen and not seen.number)


def _setting(file: UserFile, call: cst.Call) -> str | None:
    """The script's own switch for it, which is there to be used again."""
    mode, choice = calls.argument(call, "mode", 0), file.nearest(cst.If, call)
    if mode and file.code(mode.value) != "True":
        return file.code(mode.value)
    if choice and isinstance(choice.test, cst.Name | cst.Attribute):
        return file.code(choice.test)
    return None


def _turn_off(rewriter: SourceRewriter, file: UserFile, call: cst.Call) -> None:
    item = file.parent(call)
    block = file.nearest(cst.With, call)
    if not isinstance(item, cst.WithItem) or block is None:
        sites.remove_call(rewriter, file, call)
    elif len(block.items) > 1:
        rewriter.replace(file, block, partial(_without_item, block.items.index(item)))
    else:
        file.statement_of(block.body.body[0])  # Raises if the block is on the header's line.
        rewriter.wrap(file, block, block, _unwrapped)


def _without_item(index: int, block: cst.With) -> cst.With:
    *others, last = (item for place, item in enumerate(block.items) if place != index)
    return block.with_changes(items=[*others, last.with_changes(comma=cst.MaybeSentinel.DEFAULT)])


def _unwrapped(old: Statements) -> Statements:
    place = next(index for index, each in enumerate(old) if isinstance(each, cst.With))
    block = cst.ensure_type(old[place], cst.With)
    first, *others = cst.ensure_type(block.body, cst.IndentedBlock).body
    above = [*block.leading_lines, *getattr(first, "leading_lines", ())]
    return [*old[:place], first.with_changes(leading_lines=above), *others, *old[place + 1 :]]
