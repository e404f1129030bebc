"""A watched job's history, a row for each stretch of each rank."""

from datetime import timedelta

from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.watch.headline import headline

COLUMNS = (
    Column("step", Kind.COUNT, "step", "The first step of the stretch. Steps count from 0."),
    Column("steps", Kind.COUNT, "steps", "How many it has. Old stretches are joined."),
    Column(
        "time_s",
        Kind.SECONDS,
        "time",
        "When it ended, from the start of the job.",
        write=lambda seconds: "" if seconds is None else str(timedelta(seconds=round(seconds))),
    ),
    Column("wall_us", Kind.MICROS, "mean", "The mean step, with any evaluation or checkpoint."),
    Column("median_us", Kind.MICROS, "median", "The median step, to within 1%."),
    Column("data_wait_us", Kind.MICROS, "data", "The mean wait for a DataLoader."),
    Column("allocated_bytes", Kind.BYTES, "allocated", "The GPU's tensors after its last step."),
    Column("reserved_bytes", Kind.BYTES, "reserved", "What torch then held of the GPU."),
    Column("host_bytes", Kind.BYTES, "host", "The resident memory of the rank's process."),
    Column("workers_bytes", Kind.BYTES, "workers", "That of its loader's workers.", brief=False),
    Column("recompiles", Kind.COUNT, "recompiles", "How often it compiled again in the stretch."),
    Column("rank", Kind.COUNT, "rank", "The rank. A job of one process has only rank 0."),
    Column("disturbed", Kind.FLAG, "disturbed", "Whether a profile or a trace slowed it.", False),
)


def progress(health: JobHealth) -> View:
    job, started = health.job, health.job.started
    rows: list[dict[str, object]] = []
    for rank in job.ranks:
        if health.rank in (None, rank.status.rank):
            rows += [
                {
                    "step": each.first_step,
                    "steps": each.steps,
                    "time_s": each.ended - started,
                    "wall_us": each.mean_us,
                    "median_us": each.median_us,
                    "data_wait_us": each.wait_us / each.steps,
                    "allocated_bytes": each.memory.allocated,
                    "reserved_bytes": each.memory.reserved,
                    "host_bytes": each.memory.host,
                    "workers_bytes": each.memory.workers,
                    "recompiles": each.recompiles,
                    "rank": rank.status.rank,
                    "disturbed": each.disturbed,
                }
                for each in rank.history.stretches
            ]
    return View.of("progress", COLUMNS, rows, headline(health), health.warnings)
