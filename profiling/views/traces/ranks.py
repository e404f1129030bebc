"""A folder of traces, one for each rank."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from compiletui.profiling.analysis.timeline.communication import (
    Breakdown,
    CpuCollectives,
    breakdowns,
    cpu_collectives,
    cpu_straggler,
    straggler,
)
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.units import duration

COLUMNS = (
    Column("rank", Kind.COUNT, "rank", "The rank that the trace records, or that its name gives."),
    Column("steps", Kind.COUNT, "steps", "The steps that it recorded.", brief=False),
    Column("host_us", Kind.MICROS, "step", "The mean length of a step on the host."),
    Column("compute_us", Kind.MICROS, "compute", "GPU time in kernels other than collectives."),
    Column("communication_us", Kind.MICROS, "comm", "Time in collectives, waiting included."),
    Column("exposed_us", Kind.MICROS, "exposed", "The part of that with no compute beside it."),
    Column("idle_us", Kind.MICROS, "idle", "Time with nothing on the GPU."),
    Column("straggler", Kind.FLAG, "straggler", "Whether the other ranks wait for this one."),
    Column("file", Kind.TEXT, "file", "The trace's path within the folder."),
)


@dataclass(frozen=True)
class Rank:
    """What is kept of a rank's trace, so that only one is in memory at a time."""

    file: str
    number: int | None
    steps: int
    host_us: float | None
    gpu: Breakdown | None
    warnings: tuple[Notice, ...]
    cpu: CpuCollectives | None = None
    step_kind: str = ""


def rank_in_name(file: Path) -> int | None:
    """As in `rank5.json`, `rank_5/trace.json` or SGLang's `1761-TP-5.trace.json.gz`."""
    for pattern in (r"rank[-_= ]?(\d{1,9})(?!\d)", r"\bTP-(\d{1,9})"):
        if found := re.findall(pattern, str(file), re.IGNORECASE):
            return int(found[-1])
    return None


def summarize(trace: Trace, file: Path, on_cpu_too: bool = False) -> Rank:
    """With `on_cpu_too`, a trace without a GPU gets its time in Gloo's collectives."""
    return Rank(
        file=str(file),
        number=rank_in_name(file) if trace.rank is None else trace.rank,
        steps=len(trace.steps),
        host_us=trace.step_us(int(trace.steps["dur_ns"].sum())) if len(trace.steps) else None,
        gpu=max(breakdowns(trace).values(), key=lambda time: time.compute, default=None),
        warnings=trace.warnings,
        cpu=cpu_collectives(trace) if on_cpu_too else None,
        step_kind=trace.step_kind,
    )


def ranks(found: Sequence[Rank], skipped: Sequence[Notice] = ()) -> View:
    found = sorted(found, key=lambda rank: (rank.number is None, rank.number or 0, rank.file))
    slowest, verdict = _verdict(found)
    rows = [_row(rank) | {"straggler": rank is slowest} for rank in found]
    warnings = (*verdict, *skipped, *_said_once(found))
    kinds = {rank.step_kind for rank in found}
    step = f"{kinds.pop()} step".strip() if len(kinds) == 1 else "step"
    caption = f"Time per {step} on each rank"
    if any(rank.cpu for rank in found):
        caption += "; communication is CPU time in Gloo"
    return View.of("ranks", COLUMNS, rows, caption, warnings)


def _said_once(found: Sequence[Rank]) -> list[Notice]:
    """Each rank's warnings under its name, except for those that every rank has."""
    shared = []
    if len(found) > 1:
        shared = [each for each in found[0].warnings if all(each in r.warnings for r in found)]
    is_one_file = len({rank.file for rank in found}) < len(found)
    own = []
    for rank in found:
        name = f"Rank {rank.number}" if is_one_file else rank.file
        unshared = [each for each in rank.warnings if each not in shared]
        own += [Notice(each.code, f"{name}: {each.message}") for each in unshared]
    return shared + own


def _row(rank: Rank) -> dict[str, object]:
    gpu, cpu = rank.gpu, rank.cpu
    return {
        "rank": rank.number,
        "steps": rank.steps,
        "host_us": rank.host_us,
        "compute_us": gpu and gpu.compute,
        "communication_us": fmean(cpu.by_step) if cpu else gpu and gpu.communication,
        "exposed_us": cpu.exposed if cpu else gpu and gpu.exposed,
        "idle_us": gpu and gpu.idle,
        "file": rank.file,
    }


def _verdict(found: Sequence[Rank]) -> tuple[Rank | None, list[Notice]]:
    numbers = [rank.number for rank in found if rank.number is not None]
    if len(set(numbers)) < len(numbers):
        message = "Several traces are of one rank, so no straggler is named; keep one for each."
        return None, [Notice("ranks-repeated", message)]
    if len({rank.step_kind for rank in found if rank.gpu}) > 1:
        message = "The ranks ran different kinds of step, so no straggler is named."
        return None, [Notice("step-kinds", message)]
    if timed := [rank for rank in found if rank.gpu]:
        last = straggler([rank.gpu for rank in timed if rank.gpu])
    else:
        timed = [rank for rank in found if rank.cpu]
        last = cpu_straggler([rank.cpu for rank in timed if rank.cpu])
    if last is None:
        return None, []
    rank, wait = timed[last[0]], last[1]
    who = rank.file if rank.number is None else f"Rank {rank.number}"
    message = (
        f"{who} is the straggler: the others spend {duration(wait)} a step longer in collectives."
    )
    return rank, [Notice("straggler", message)]
