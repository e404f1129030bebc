"""Keeping the workers between epochs, and letting them load further ahead."""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.data import dataset, workers
from compiletui.profiling.patching.moves.data.loader import (
    WrittenLoader,
    spare_bytes,
    training_loader,
)
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.search import Refusal

_ANSWERS = ("data-wait",)
_WORKERS = ("workers",)
_PREFETCH = 4
_SHORT_EPOCH = 200
"""With more batches than this, an epoch's start is too rare to be timed."""


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    loader = training_loader(job)
    if loader is None:
        return
    needs: tuple[str, ...] = ()
    if not loader.number("num_workers"):
        if not job.wanted_workers or workers.why_no_more(loader):
            return
        needs = _WORKERS
    is_made_anew = loader.file.nearest(cst.For, loader.call) is not None
    if not loader.number("persistent_workers") and not is_made_anew:
        yield _persistent(loader, needs)
    if loader.number("prefetch_factor") < _PREFETCH:
        yield _prefetch(loader, needs)


def _persistent(loader: WrittenLoader, needs: tuple[str, ...]) -> Edit | Refusal:
    name, title = "persistent-workers", "persistent workers"
    problem = _why_not_persistent(loader) or _why_no_option(loader)
    if problem:
        return Refusal(name, title, problem, loader.location, _ANSWERS)

    def rewrite(rewriter: SourceRewriter) -> None:
        count = _varying_count(loader, rewriter)
        loader.set(rewriter, "persistent_workers", f"{count} > 0" if count else "True")

    reason = "The workers stay between epochs, and so need not start again for each."
    return Edit(
        name,
        title,
        reason,
        loader.location,
        rewrite,
        _ANSWERS,
        is_worth_a_guess=0 < loader.number("length") <= _SHORT_EPOCH,
        needs=needs,
        comes_after=_WORKERS,
        changes_draws=True,
    )


def _prefetch(loader: WrittenLoader, needs: tuple[str, ...]) -> Edit | Refusal:
    name, title = "prefetch", f"{_PREFETCH} batches ahead for each worker"
    problem = _why_no_option(loader)
    # It must fit beside as many workers as any patch may have.
    most = max(loader.number("num_workers"), loader.job.wanted_workers or 0)
    if most * _PREFETCH * loader.number("batch_bytes") > min(spare_bytes(loader.job)):
        problem = "there is no room for more batches in the job's shared memory (/dev/shm)"
    if where := dataset.change_during_epoch(loader):
        problem = f"{where} may change the data set during an epoch, which would show later"
    if problem:
        return Refusal(name, title, problem, loader.location, _ANSWERS)

    def rewrite(rewriter: SourceRewriter) -> None:
        count = _varying_count(loader, rewriter)
        code = f"{_PREFETCH} if {count} else None" if count else str(_PREFETCH)
        loader.set(rewriter, "prefetch_factor", code)

    reason = "A longer queue covers the batches that are slow to load."
    return Edit(
        name, title, reason, loader.location, rewrite, _ANSWERS, needs=needs, comes_after=_WORKERS
    )


def _why_not_persistent(loader: WrittenLoader) -> str | None:
    if any(made.settings.get("has_set_epoch") for made in loader.alike):
        return "the data set has `set_epoch`, which would no longer reach the workers' copies"
    if where := dataset.any_change(loader):
        return f"{where} may change the data set, which would no longer reach the workers' copies"
    if where := dataset.change_by_itself(loader):
        return f"the data set changes itself at {where}, which would now outlast an epoch"
    if where := _second_reader(loader):
        return f"{where} reads the loader too, which would restart an epoch that is under way"
    return None


def _second_reader(loader: WrittenLoader) -> str | None:
    """A persistent loader has one iterator. Where the script may ask for it during an epoch."""
    job, names = loader.job, set[str]()
    for function in job.facts.functions:
        for name, value in function.variables.items():
            if value.identity == loader.made.value.identity:
                names.add(name.rpartition(".")[2])
    for file, loop in own_code.search(job, cst.For, *names):
        reads_it = names.intersection(each.value for each in file.find(cst.Name, loop.iter))
        if not reads_it or not job.runs_per_step(file, loop.body.body[0]):
            continue
        called = {own_code.last_name(call) for call in file.find(cst.Call, loop.body)}
        functions = [each for each in file.find(cst.FunctionDef) if each.name.value in called]
        for block in (loop.body, *(each.body for each in functions)):
            for use in file.find(cst.Name, block):
                call = file.nearest(cst.Call, use)
                is_length = call is not None and own_code.last_name(call) == "len"
                parent = file.parent(use)
                is_owner = isinstance(parent, cst.Attribute) and parent.value is use
                if use.value in names and not is_length and not is_owner:
                    return file.where(use)
    return None


def _why_no_option(loader: WrittenLoader) -> str | None:
    """A DataLoader with no workers rejects both options, so the patch must test their number."""
    given = loader.argument("num_workers")
    is_parsed = own_code.last_name(loader.call) == "HfArgumentParser"
    if given is None and (calls.unpacks(loader.call) or is_parsed):
        return "it fails with no workers, and the call does not show how many there are"
    return None


def _varying_count(loader: WrittenLoader, rewriter: SourceRewriter) -> str | None:
    """The code for the number of workers, unless the call has a plain number."""
    given = loader.argument("num_workers")
    if given is None or isinstance(given, cst.Integer):
        return None
    if rewriter.has("workers") and workers.sets_the_call(loader):
        return None
    return loader.file.code(calls.as_operand(given))
