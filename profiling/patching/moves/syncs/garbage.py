"""Sparing the garbage collector the objects that live as long as the script."""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.loop import LibraryLoopError, WrittenStep, find_step
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.syncs import sites
from compiletui.profiling.patching.names import mention
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "gc-freeze", "less garbage collection", ("garbage-collection",)
_FREEZE = "gc.freeze()  # The collector then skips the objects that were made before training."


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    try:
        file, start = _before_all_training(find_step(job))
    except LibraryLoopError as error:
        yield Refusal(_NAME, _TITLE, str(error), answers=_ANSWERS)
        return
    collections = sites.calls_in_every_step(job, r"gc\.collect")
    location = own_code.location(*(collections[0] if collections else (file, start)))
    place = mention(job, r"\bgc\.(disable|freeze|get_objects)\(")
    if place:
        reason = f"{place} already manages the collector, or lists its objects"
        yield Refusal(_NAME, _TITLE, reason, location, _ANSWERS)
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        rewriter.need_import(file, start, "gc")
        rewriter.insert_before(file, start, _FREEZE)
        for collection in collections:
            sites.remove_call(rewriter, *collection)

    reason = "A full collection searches every object, and most of those are made before training."
    if collections:
        reason += " Python collects by itself when that is due."
    yield Edit(
        _NAME, _TITLE, reason, location, rewrite, _ANSWERS, is_worth_a_guess=bool(collections)
    )


def _before_all_training(step: WrittenStep) -> tuple[UserFile, cst.CSTNode]:
    """The outermost loop, or call that may loop. Freezing again would keep each run's garbage."""
    found: tuple[UserFile, cst.CSTNode] = step.file, step.holder
    frames, job = [found], step.job
    for site in step.callers:
        file = job.file(site.file)
        frames.append((file, file.call_at(site) or file.statement_at(site.line) or file.module))
    called = None
    for file, node in frames:
        is_direct = isinstance(node, cst.Call) and file.code(node.func).rpartition(".")[2] == called
        if called and not is_direct:
            found = file, node
        called = None
        for each in file.around(node):
            if isinstance(each, cst.FunctionDef):
                called = each.name.value
                break
            if isinstance(each, cst.For | cst.While):
                found = file, each
    return found
