"""A job that has stopped making steps: where each rank is, and which one the others wait for.

A job has stalled once nothing in it has moved for half a minute. While there is a sign of work
it gets five minutes: a rank that computes, compiles, saves or evaluates, or a start-up. And it
always gets three times as long as it has stood at the same line before.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis.text import elapsed
from compiletui.profiling.analysis.watch.finding import (
    WatchFinding,
    described,
    location_of,
    ranks_named,
    stack_lines,
    telling_frame,
)
from compiletui.profiling.records.compilation import StackFrame
from compiletui.profiling.records.watch.events import Standstill
from compiletui.profiling.records.watch.watched import WatchedJob, WatchedRank

_PATIENCE_S = 30.0
_PATIENCE_AT_WORK_S = 300.0
_TIMES_LONGER = 3
_COMPUTING_SHARE = 0.1
_SILENT_S = 10.0
"""A heartbeat comes every second."""

_LOADER_ADVICE = (
    "Look at what the loader reads there, such as a file on a disk that hangs. With the "
    "DataLoader's timeout=, such a wait becomes an error."
)
_RANK_ADVICE = (
    "Look at what keeps that rank from the others. Every rank must make the same collective calls "
    "in the same order, and take the same number of steps."
)
_SILENT_ADVICE = "Check with `ps` whether its process is stopped or gone, and its machine's log."
_USUAL_ADVICE = "Look at what that line waits for, and give the wait a timeout."


def standstill_of(rank: WatchedRank) -> Standstill | None:
    """The one that it is in, or that it died in."""
    last = next(reversed(rank.events.standstills), None)
    if last and last.ended is None and last.step == rank.status.steps:
        return last if last.since >= rank.status.started else None
    return None


def frame_of(standstill: Standstill) -> StackFrame | None:
    """A wait for the loader is explained by the worker that is stuck."""
    stuck = [worker for worker in standstill.workers if worker.own_frame]
    return telling_frame(stuck[0] if standstill.in_loader and stuck else standstill.main)


def stalled(job: WatchedJob) -> Iterator[WatchFinding]:
    if job.exit_code == 0:
        return
    standing = {rank.status.rank: standstill_of(rank) for rank in job.ranks}
    still = {number: each for number, each in standing.items() if each}
    stuck = [rank for rank in job.ranks if rank.status.rank in still or _is_silent(job, rank)]
    if not stuck:
        return
    absent = [rank for rank in job.ranks if rank.status.rank not in still]
    waiting = {number for number in still if _awaited(number, still)}
    if absent:  # They have not said what they have begun.
        waiting |= {number for number, each in still.items() if _is_in_torch(each)}
    silent = [rank for rank in absent if rank in stuck]
    holding = [rank for rank in stuck if rank.status.rank not in waiting]
    blamed = silent or holding or absent or stuck
    seconds = min(_seconds_still(job, rank) for rank in stuck)
    if seconds >= max(_patience_s(job, rank) for rank in (*blamed, *absent)):
        yield _finding(job, blamed, waiting, seconds)


def _is_in_torch(standstill: Standstill) -> bool:
    """A collective call or a backward pass is where a rank waits for others."""
    frames = standstill.main.stack[-1:]
    return any(f.file.startswith(("torch/distributed/", "torch/autograd/")) for f in frames)


def _awaited(number: int, still: dict[int, Standstill]) -> list[int]:
    """The ranks that have begun fewer operations than this one, on a channel of both."""
    found = []
    for other, theirs in still.items():
        messages = dict.fromkeys((f"{number}>{other}", f"{other}>{number}"), 0)
        begun = messages | theirs.collectives
        if any(count > begun.get(name, count) for name, count in still[number].collectives.items()):
            found.append(other)
    return found


def _latest_beat(job: WatchedJob, rank: WatchedRank) -> float:
    """Of its own machine, since clocks differ. If all is silent there, a job has been suspended."""
    return max(status.beat for status in job.statuses if status.node == rank.status.node)


def _is_silent(job: WatchedJob, rank: WatchedRank) -> bool:
    """A process that is gone may have finished its work, so silence counts only in a live job."""
    is_due = job.is_running and rank.status.ended is None
    return is_due and _latest_beat(job, rank) - rank.status.beat > _SILENT_S


def _seconds_still(job: WatchedJob, rank: WatchedRank) -> float:
    standstill = standstill_of(rank)
    until = _latest_beat(job, rank) if job.is_running else rank.status.beat
    if standstill:
        return max(until, standstill.seen) - standstill.since
    return until - rank.status.beat


def _patience_s(job: WatchedJob, rank: WatchedRank) -> float:
    now = standstill_of(rank)
    if now is None:
        is_gone = rank.status.ended is not None or _is_silent(job, rank)
        patience_s = _PATIENCE_S if is_gone else _PATIENCE_AT_WORK_S
        earlier = [each for other in job.ranks for each in other.events.standstills]
    else:
        is_at_work = now.compiling or now.saving or now.cpu_share > _COMPUTING_SHARE
        patience_s = _PATIENCE_AT_WORK_S if is_at_work or not now.step else _PATIENCE_S
        earlier = [e for e in rank.events.standstills if e.main.own_frame == now.main.own_frame]
    lengths = [each.ended - each.since for each in earlier if each.ended and each.step]
    return max(patience_s, _TIMES_LONGER * max(lengths, default=0))


def _finding(
    job: WatchedJob, blamed: Sequence[WatchedRank], waiting: set[int], seconds: float
) -> WatchFinding:
    status, standstill = blamed[0].status, standstill_of(blamed[0])
    frame = frame_of(standstill) if standstill else None
    verb = "has stood" if job.is_running else "stood"
    summary = f"it {verb} still for {elapsed(seconds)} in step {status.steps:,}"
    sentences = [f"The job {summary.removeprefix('it ')}."]
    numbers = [rank.status.rank for rank in blamed]
    if status.rank in waiting:
        sentences.append("The ranks wait for each other.")
    elif waiting:
        sentences.append(f"The other ranks wait for {ranks_named(numbers)}.")
        summary += f", waiting for {ranks_named(numbers)}"
    advice = _RANK_ADVICE if waiting else _USUAL_ADVICE
    if standstill and standstill.in_loader:
        advice = _LOADER_ADVICE
    elif standstill is None and _is_silent(job, blamed[0]):
        advice = _SILENT_ADVICE
    by_state: dict[str, list[int]] = defaultdict(list)
    for rank in (*blamed, *(rank for rank in job.ranks if rank not in blamed)):
        by_state[_state(job, rank, rank.status.rank in waiting)].append(rank.status.rank)
    for state, same in by_state.items():
        who = capitalized(ranks_named(same)) if status.ranks > 1 else "It"
        sentences.append(f"{who} {'are' if same[1:] else 'is'} {state}.")
    return WatchFinding(
        "stalled",
        " ".join(sentences),
        None,
        advice,
        location_of(frame),
        step=status.steps,
        rank=status.rank,
        summary=summary,
        details=tuple(_stacks(job)),
    )


def _state(job: WatchedJob, rank: WatchedRank, is_waiting: bool) -> str:
    standstill = standstill_of(rank)
    if standstill is None:
        if rank.status.ended:
            return f"gone, after {counted(rank.status.steps, 'step')}"
        if _is_silent(job, rank):
            return "silent, so stopped, killed or in native code that holds the GIL"
        return "still calling its model or its loader"
    doing = "asleep"
    if standstill.in_loader:
        doing = "waiting for a batch"
    elif is_waiting:
        doing = "waiting"
    elif standstill.compiling:
        doing = "compiling"
    elif standstill.saving:
        doing = "saving"
    elif standstill.cpu_share > _COMPUTING_SHARE:
        doing = "computing or waiting for the GPU"
    frame = frame_of(standstill)
    return f"{doing} at {described(frame)}" if frame else doing


def _stacks(job: WatchedJob) -> Iterator[str]:
    """Ranks whose stacks are the same share them."""
    by_stacks: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for rank in job.ranks:
        standstill = standstill_of(rank)
        if standstill:
            threads = (standstill.main, *standstill.workers, *standstill.others)
            lines = tuple(line for each in threads for line in stack_lines(each.name, each))
            by_stacks[lines].append(rank.status.rank)
    for lines, numbers in by_stacks.items():
        prefix = f"{capitalized(ranks_named(numbers))}, " if len(job.ranks) > 1 else ""
        yield from (line if line.startswith(" ") else prefix + line for line in lines)
