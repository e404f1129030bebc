"""An allocation that failed: what was alive, whether it was fragmentation, and what to change."""

from collections import Counter
from collections.abc import Iterator, Sequence

from compiletui.nouns import counted
from compiletui.profiling.analysis.text import ROOT, size
from compiletui.profiling.analysis.watch.finding import (
    WatchFinding,
    described,
    location_of,
    ranks_named,
    stack_lines,
    telling_frame,
)
from compiletui.profiling.analysis.watch.growth import MEMORY_NAMES, MemoryGrowth
from compiletui.profiling.records.watch.events import HeldKind, MemoryFailure, MemoryPlace
from compiletui.profiling.records.watch.watched import WatchedJob, WatchedRank

_WORTH_FREEING = 0.05
"""Of the limit. With less than this in pieces, the job would soon have failed anyway."""
_CUDA_ITSELF = 2 * 2**30
"""What a process may hold on a GPU outside torch's allocator."""
_MOST_LISTED = 10
_KINDS = {
    HeldKind.WEIGHT: "weights",
    HeldKind.GRADIENT: "gradients",
    HeldKind.OPTIMIZER_STATE: "optimizer state",
    HeldKind.ACTIVATION: "activations",
    HeldKind.OTHER: "other tensors",
    HeldKind.UNKNOWN: "unknown",
}
_SHARD = "Shard the weights with FSDP, train fewer of them, or keep them in a lower precision."
_ADVICE = {
    HeldKind.WEIGHT: _SHARD,
    HeldKind.GRADIENT: _SHARD,
    HeldKind.OPTIMIZER_STATE: (
        "Shard the optimizer's state with ZeroRedundancyOptimizer or FSDP, or use an 8-bit one."
    ),
    HeldKind.OTHER: "Delete the batches, results and caches that the step no longer needs.",
}
_SMALLER_BATCH = "Use a smaller batch, and accumulate gradients."
_KILLED_ADVICE = "Ask for more memory, or use fewer loader workers and a smaller prefetch_factor."
_GROWTH_ADVICE = "Memory had been growing, so mend what `memory-growth` names."


def out_of_memory(job: WatchedJob, growths: Sequence[MemoryGrowth]) -> Iterator[WatchFinding]:
    """One finding: the latest failure of the rank that failed first."""
    failed = [rank for rank in job.ranks if rank.events.memory_failures]
    if failed:
        first = min(failed, key=lambda rank: (_went_on(rank), _failure(rank).time))
        yield _finding(first, failed, growths)
    is_killed = job.exit_code and any(node.killed_for_memory for node in job.nodes)
    if is_killed and all(map(_went_on, failed)):
        yield _killed(job, growths)


def _failure(rank: WatchedRank) -> MemoryFailure:
    return rank.events.memory_failures[-1]


def _went_on(rank: WatchedRank) -> bool:
    return (rank.status.stepped or 0) > _failure(rank).time


def _finding(
    rank: WatchedRank, failed: Sequence[WatchedRank], growths: Sequence[MemoryGrowth]
) -> WatchFinding:
    failure, frame = _failure(rank), telling_frame(_failure(rank).where)
    summary = f"it ran out of {MEMORY_NAMES[failure.memory]} in step {failure.step:,}"
    whose = f" on {ranks_named(r.status.rank for r in failed)}" if rank.status.ranks > 1 else ""
    asked = f", asking for {size(failure.requested)}" if failure.requested else ""
    where = f" at {described(frame)}" if frame else ""
    sentences = [f"The job {summary.removeprefix('it ')}{whose}{asked}{where}."]
    if _went_on(rank):
        summary += ", and went on"
        sentences.append("The script caught the error, and went on.")
    sentences += _evidence(failure)
    has_grown = any(each.rank is rank and each.memory is failure.memory for each in growths)
    return WatchFinding(
        "out-of-memory",
        " ".join(sentences),
        None,
        _GROWTH_ADVICE if has_grown else _advice(failure),
        location_of(frame),
        step=failure.step,
        rank=rank.status.rank,
        summary=summary,
        details=(*_by_module(failure), *stack_lines("The call that failed", failure.where)),
    )


def _evidence(failure: MemoryFailure) -> Iterator[str]:
    kinds = [f"{_KINDS[kind]} {size(count)}" for kind, count in _by_kind(failure).most_common()]
    if kinds:
        yield f"Alive were: {', '.join(kinds)}."
    if failure.has_larger_inputs:
        yield f"The model's inputs were {failure.shapes}, and earlier {failure.usual_shapes}."
    figures = failure.allocator
    if figures is None:
        return
    in_pieces = size(figures.reserved - figures.allocated)
    if _is_fragmented(failure):
        largest = size(figures.largest_free_block)
        yield f"Fragmentation was the cause: {in_pieces} was free, in pieces of {largest} at most."
    elif failure.requested:
        in_use = f"{size(figures.allocated)} of {size(figures.limit)} was in use"
        yield f"Fragmentation was not the cause: {in_use}, and {in_pieces} was free in pieces."
    if _taken_by_others(failure):
        yield f"Other processes or libraries held {size(_taken_by_others(failure))} of the GPU."


def _advice(failure: MemoryFailure) -> str:
    by_kind = _by_kind(failure)
    largest = max(by_kind, key=by_kind.__getitem__, default=HeldKind.UNKNOWN)
    figures = failure.allocator
    if failure.training is False and failure.grad_enabled and by_kind[HeldKind.ACTIVATION]:
        return "The model is in eval mode and still keeps activations. Use torch.no_grad()."
    if figures and _is_fragmented(failure) and not figures.expandable_segments:
        return "Start the job with PYTORCH_ALLOC_CONF=expandable_segments:True."
    if _taken_by_others(failure):
        return "See in nvidia-smi what else is on this GPU, and give the job one of its own."
    if failure.has_larger_inputs:
        return "Limit the size of a batch, as by its number of tokens, or split the large ones."
    if (failure.requested or 0) > by_kind.total():
        return "That one tensor is larger than all that was alive. Compute it in chunks."
    if largest is HeldKind.ACTIVATION:
        most = next(each for each in failure.held if each.kind is largest)
        module = f", of which `{most.module}` keeps most" if most.module else ""
        precision = "" if failure.autocast else " Autocast to bfloat16 about halves them."
        return f"{_SMALLER_BATCH} Or checkpoint the activations{module}.{precision}"
    return _ADVICE.get(largest, _SMALLER_BATCH)


def _by_kind(failure: MemoryFailure) -> Counter[HeldKind]:
    sizes = Counter[HeldKind]()
    for each in failure.held:
        sizes[each.kind] += each.size
    return +sizes


def _by_module(failure: MemoryFailure) -> Iterator[str]:
    if failure.held:
        yield "Alive, by kind and module:"
    for each in failure.held[:_MOST_LISTED]:
        module = "" if each.module is None else f" of {each.module or ROOT}"
        tensors = f", in {counted(each.tensors, 'tensor')}" if each.tensors else ""
        yield f"  {size(each.size):>10}  {_KINDS[each.kind]}{module}{tensors}"


def _is_fragmented(failure: MemoryFailure) -> bool:
    """Whether the request would have fitted, had the free memory been in one piece."""
    figures = failure.allocator
    if figures is None or failure.requested is None:
        return False
    in_pieces = figures.reserved - figures.allocated
    unreserved = max(min(figures.device_free, figures.limit - figures.reserved), 0)
    is_much = in_pieces > _WORTH_FREEING * figures.limit
    return is_much and failure.requested <= in_pieces + unreserved


def _taken_by_others(failure: MemoryFailure) -> int:
    """It is 0 unless the request would have fitted without them."""
    figures = failure.allocator
    if figures is None or failure.requested is None:
        return 0
    taken = figures.device_total - figures.device_free - figures.reserved
    room = min(figures.limit, figures.device_total - _CUDA_ITSELF) - figures.reserved
    return taken if figures.device_free < failure.requested <= room else 0


def _killed(job: WatchedJob, growths: Sequence[MemoryGrowth]) -> WatchFinding:
    """The process that Linux killed said nothing more, so its rank has not `ended`."""
    unended = [rank for rank in job.ranks if rank.status.ended is None] or job.ranks
    rank = min(unended, key=lambda each: each.status.beat, default=None)
    step = rank.status.steps if rank else 0
    message = "Linux killed a process for lack of host memory"
    message += f", and the job ended in about step {step:,}."
    reading = rank.history.stretches[-1].memory if rank and rank.history.stretches else None
    if reading and reading.host:
        workers = f", and its loader's workers {size(reading.workers)}" if reading.workers else ""
        message += f" When last read, its process held {size(reading.host)}{workers}."
    has_grown = any(each.memory is not MemoryPlace.GPU for each in growths)
    return WatchFinding(
        "out-of-memory",
        message,
        None,
        _GROWTH_ADVICE if has_grown else _KILLED_ADVICE,
        step=step,
        rank=rank.status.rank if rank else 0,
        summary=f"it ran out of host memory in about step {step:,}",
    )
