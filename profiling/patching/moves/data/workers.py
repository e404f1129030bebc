"""More workers for the loader, as many as the plan asks for and the machine has room for."""

from collections.abc import Iterator

import libcst as cst

from compiletui.nouns import counted
from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.data import dataset, setting
from compiletui.profiling.patching.moves.data.loader import (
    WrittenLoader,
    all_loaders,
    spare_bytes,
    training_loader,
)
from compiletui.profiling.patching.moves.data.setting import WrittenNumber
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.search import Refusal

_ANSWERS = ("data-wait",)


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    if not job.wanted_workers:
        return
    loader = training_loader(job)
    if loader is None:
        yield Refusal("workers", "more workers", "a library makes the DataLoader", answers=_ANSWERS)
        return
    if job.wanted_workers <= loader.number("num_workers"):
        return
    problem = why_no_more(loader)
    if problem:
        yield Refusal("workers", "more workers", problem, loader.location, _ANSWERS)
        return
    count, (written, in_words) = _count(loader), _where_to_set(loader)

    def rewrite(rewriter: SourceRewriter) -> None:
        if written:
            written.set(rewriter, count)
        else:
            loader.set(rewriter, "num_workers", str(count))

    yield Edit(
        "workers",
        counted(count, "worker"),
        f"The step waits for its batches, which are now loaded by {counted(count, 'worker')}.",
        own_code.location(written.file, written.node) if written else loader.location,
        rewrite,
        _ANSWERS,
        changes_draws=True,
        in_words=in_words,
    )


def why_no_more(loader: WrittenLoader) -> str | None:
    job, workers = loader.job, loader.number("num_workers")
    for made in loader.alike:
        if problem := dataset.why_no_more_workers(made):
            return problem
    if where := dataset.change_during_epoch(loader):
        return f"{where} may change the data set during an epoch, which workers would not see"
    if not workers and (where := dataset.change_by_itself(loader)):
        return f"the data set changes itself at {where}, which each worker would do to its own copy"
    if not workers and not loader.number("forks") and not _has_main_guard(job):
        return 'each worker would run the script again, which has no `if __name__ == "__main__"`'
    if _count(loader) <= workers:
        limits = _limits(loader)
        return f"there is no room for more in the job's {min(limits, key=limits.__getitem__)}"
    return None


def sets_the_call(loader: WrittenLoader) -> bool:
    """Whether the edit writes its number into the loader's own call."""
    return _where_to_set(loader)[0] is None


def _count(loader: WrittenLoader) -> int:
    return min(loader.job.wanted_workers or 0, *_limits(loader).values())


def _limits(loader: WrittenLoader) -> dict[str, int]:
    """Until a worker has been seen, one is taken to grow as large as the process that forks it."""
    room, workers = loader.job.facts.room, loader.number("num_workers")
    queued = max((loader.number("prefetch_factor") or 2) * loader.number("batch_bytes"), 1)
    memory, shared = spare_bytes(loader.job)
    return {
        "cores": room.cores // loader.job.ranks,
        "memory": workers + memory // ((room.worker_bytes or room.process_bytes) + queued),
        "shared memory (/dev/shm)": workers + shared // queued,
    }


def _where_to_set(loader: WrittenLoader) -> tuple[WrittenNumber | None, str | None]:
    """The number to change, or None for the call itself. Then a sentence, if no patch would do."""
    job, given, count = loader.job, loader.argument("num_workers"), _count(loader)
    found = []
    if given:
        found = list(setting.origins(job, loader.file, given, ""))
    elif calls.unpacks(loader.call):
        found = list(setting.named(job, "num_workers"))
    for number in found:
        if flag := number.flag_in(job.command):
            return None, f"Give the command's `{flag}` the value {count}."
    now = {each for each in found if each.node.evaluated_value == loader.number("num_workers")}
    if not now and isinstance(given, cst.Attribute | cst.Subscript):
        return None, f"Set `{loader.file.code(given)}` to {count}, where you configure the job."
    if len(now) != 1 or _may_break_another(loader):
        return None, None
    (number,) = now
    # A constant of another name may serve for something else too, as for the batch size.
    if "worker" in number.name.lower() or number.flag:
        return number, None
    return None, None


def _may_break_another(loader: WrittenLoader) -> bool:
    """Whether another loader, which may share the setting, must keep its number of workers."""
    if any(map(dataset.why_no_more_workers, all_loaders(loader.job))):
        return True
    return own_code.first_use(loader.job, "IterableDataset", "streaming") is not None


def _has_main_guard(job: ScriptJob) -> bool:
    if job.facts.script is None:
        return True
    file = job.file(job.facts.script)
    branches = (each for each in file.module.body if isinstance(each, cst.If))
    guards = [each for each in branches if "__main__" in file.code(each.test)]
    starts = (each.sites[-1].line for each in all_loaders(job) if each.is_used)
    return all(any(line in file.lines(guard) for guard in guards) for line in starts)
