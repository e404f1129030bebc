"""`empty_cache` and `synchronize` in every step."""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching.edit import Edit, Rewrite
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.syncs import sites
from compiletui.profiling.patching.names import mention
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.search import Refusal

_EMPTY_CACHE = r"torch\.(cuda|accelerator)(\.memory)?\.empty_cache"
_SYNCHRONIZE = r"torch\.(cuda|accelerator)\.synchronize"
_CLOCK = r"time\.(time|perf_counter|monotonic)(_ns)?|timeit\.default_timer|datetime\..*now"
_NEEDS_THE_WAIT = {
    r"\bStream\(": "makes a stream, whose work may need the wait",
    r"\.elapsed_time\(": "reads the time between events, which must have finished",
    r"(cpu|copy_).*non_blocking|(empty|zeros)\(.*pin_memory": (
        "copies without blocking, so the host's buffer may not be ready"
    ),
}


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    if not job.gpu:
        return
    places = sites.calls_in_every_step(job, _EMPTY_CACHE)
    if places:
        reason = "Emptying the cache waits for the GPU, and the next step must allocate afresh."
        yield _offer("no-empty-cache", "no empty_cache", reason, places, _why_empty_cache(job))
    places = sites.calls_in_every_step(job, _SYNCHRONIZE)
    if places:
        reason = "Nothing needs this wait, and it keeps the host from running ahead of the GPU."
        obstacle = _why_synchronize(job, places)
        yield _offer("no-synchronize", "no synchronize", reason, places, obstacle)


def removal(places: list[sites.Place]) -> Rewrite:
    def rewrite(rewriter: SourceRewriter) -> None:
        for place in places:
            sites.remove_call(rewriter, *place)

    return rewrite


def _offer(
    name: str, title: str, reason: str, places: list[sites.Place], obstacle: str | None
) -> Edit | Refusal:
    location, answers = own_code.location(*places[0]), ("host-sync",)
    if obstacle:
        return Refusal(name, title, obstacle, location, answers)
    return Edit(name, title, reason, location, removal(places), answers, is_worth_a_guess=True)


def _why_empty_cache(job: ScriptJob) -> str | None:
    place = mention(job, r"\b(memory_reserved|memory_cached|mem_get_info)\(")
    return f"{place} reads how much memory is cached, which would change" if place else None


def _why_synchronize(job: ScriptJob, places: list[sites.Place]) -> str | None:
    for pattern, clause in _NEEDS_THE_WAIT.items():
        place = mention(job, pattern)
        if place:
            return f"{place} {clause}"
    functions = {(file, file.nearest(cst.FunctionDef, call)) for file, call in places}
    for file, clock in sites.calls_of(job, _CLOCK):
        is_beside = (file, file.nearest(cst.FunctionDef, clock)) in functions
        if is_beside or sites.is_in_every_step(job, file, clock):
            return f"the timer at {file.where(clock)} would no longer cover the GPU's work"
    return None
