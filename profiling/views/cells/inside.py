"""Inside a kernel: Nsight Compute's counters, and the launch configs that autotuning tried."""

import re
from collections.abc import Iterator
from dataclasses import replace

from compiletui.nouns import counted
from compiletui.profiling.analysis.kernels import bottleneck, lookup
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.jobs.kernels import InspectedKernel, TritonKernel
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.units import duration

_AGREES = 0.15

COUNTER_COLUMNS = (
    Column("kernel", Kind.TEXT, "kernel", "Its name in the trace.", brief=False),
    Column("section", Kind.TEXT, "section", "Nsight Compute's section."),
    Column("metric", Kind.TEXT, "metric", "Nsight Compute's name for it."),
    Column("value", Kind.NUMBER, "value", "For the counted launch with the median duration."),
    Column("unit", Kind.TEXT, "unit", "The base unit, such as ns, byte or %."),
    Column("text", Kind.TEXT, "text", "The value, where it is not a number."),
    Column("limit", Kind.TEXT, "limit", "What limits this kernel, in a sentence.", brief=False),
)
CONFIG_COLUMNS = (
    Column("chosen", Kind.TEXT, "", "Marks the config that ran."),
    Column("autotune_us", Kind.MICROS, "time", "When autotuning tried it, with a flushed cache."),
    Column("registers", Kind.COUNT, "registers", "For each thread."),
    Column(
        "spills",
        Kind.COUNT,
        "spills",
        "32-bit words of local memory for each thread. Triton counts local arrays too, as in cos.",
    ),
    Column("shared_bytes", Kind.BYTES, "shared", "Shared memory for each block."),
    Column("settings", Kind.OBJECT, "settings", "Block sizes, warps and pipeline stages."),
)


def counters(profile: Profile, name: str | None = None) -> View:
    """Of every kernel that has been inspected, or of the one with this whole name."""
    kernels = [each for each in profile.inspected if name in (None, each.choice.kernel)]
    if not kernels:
        message = "No counters have been read for this cell; `compiletui inspect` reads them."
        return View.of("counters", COUNTER_COLUMNS, [], warnings=(Notice("not-recorded", message),))
    rows: list[dict[str, object]] = []
    sentences: list[str] = []
    warnings: list[Notice] = []
    for kernel in kernels:
        launch, whole_name = bottleneck.typical(kernel), kernel.choice.kernel
        limit = bottleneck.sentence(launch)
        rows += [
            {"kernel": whole_name, "section": m.section, "metric": m.name, "value": m.value}
            | {"unit": m.unit or None, "text": m.text or None, "limit": limit}
            for m in launch.metrics
        ]
        sentences.append(f"{kernel.choice.function}. {limit}")
        warnings += _doubts(profile, kernel)
    columns = COUNTER_COLUMNS
    if len(kernels) > 1:
        columns = (replace(columns[0], brief=True), *columns[1:])
    return View.of("counters", columns, rows, " ".join(sentences), tuple(warnings))


def configs(kernel: TritonKernel) -> View:
    """The fastest first."""
    ranked = sorted(kernel.configs, key=lambda c: (c.autotune_us is None, c.autotune_us))
    rows = [vars(each) | {"chosen": "chosen" if each.chosen else None} for each in ranked]
    caption = f"Autotuning tried {len(rows)} launch configs; those with no time spill too much"
    if all(each.autotune_us for each in ranked):
        caption = f"Autotuning tried {counted(len(rows), 'launch config')}"
    elif kernel.from_cache and len(rows) == 1:
        caption = "An earlier compile chose this launch config; a run with --cold shows the others"
    elif len(rows) == 1:
        caption = "There was one launch config, so nothing was autotuned"
    return View.of("configs", CONFIG_COLUMNS, rows, caption)


def _doubts(profile: Profile, kernel: InspectedKernel) -> Iterator[Notice]:
    """Ways in which the counted launch was unlike the one that the run profiled."""
    launch, name = bottleneck.typical(kernel), kernel.choice.function
    profiled = lookup.chosen_launches(profile.trace, kernel.choice)
    if profiled.empty:
        return
    grids = {tuple(map(int, re.findall(r"\d+", str(grid)))) for grid in profiled["grid"]}
    if launch.grid and all(grids) and launch.grid not in grids:
        message = (
            f"{name} had the grid {list(launch.grid)} under ncu and {list(min(grids))} in the "
            "profile, so its shapes or its launch config differed"
        )
        yield Notice("counters-differ", message)
    counted_us, profiled_us = bottleneck.duration_us(launch), profiled["dur_ns"].median() / 1e3
    if counted_us and profiled_us and abs(counted_us / profiled_us - 1) > _AGREES:
        message = (
            f"{name} took {duration(counted_us)} under ncu and {duration(profiled_us)} in the "
            "profile; ncu replays it alone, which can change what the caches hold"
        )
        yield Notice("counters-differ", message)
