"""The events that one step had to wait for, in order."""

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.kernels.names import short_name
from compiletui.profiling.analysis.step.critical import CriticalPaths, PathEvent
from compiletui.profiling.analysis.step.parts import StepPart
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.timeline import threads
from compiletui.profiling.trace.model import NONE, Trace
from compiletui.profiling.views.table import Column, Kind, View

COLUMNS = (
    Column("step", Kind.COUNT, "step", "As the steps view numbers it.", brief=False),
    Column("start_us", Kind.MICROS, "start", "From the start of the trace."),
    Column("duration_us", Kind.MICROS, "lasts", "As far as the event is on the path."),
    Column("part", Kind.TEXT, "part", "The host's kind of work, or the kernel's family."),
    Column("lane", Kind.TEXT, "lane", "The thread or the stream."),
    Column("short_name", Kind.TEXT, "event", "Its name without templates and namespaces."),
    Column("name", Kind.TEXT, "name", "The kernel, operator or call.", brief=False),
)
_MOST_PARTS_NAMED = 3


def critical(trace: Trace) -> View:
    """Of the step whose length is the median."""
    paths = CriticalPaths(trace)
    if not paths.windows:
        return View.of("critical", COLUMNS, [], "The trace has no events", trace.warnings)
    lengths = [end - start for start, end in paths.windows]
    step = int(np.argsort(lengths, kind="stable")[(len(lengths) - 1) // 2])
    number = None if trace.steps.empty else int(trace.steps["number"].iloc[step])
    rows = _rows(trace, paths.path(step)).assign(step=number)
    subject = "the whole trace" if number is None else f"step {number}"
    total_us = rows["duration_us"].sum()
    shares = rows.groupby("part")["duration_us"].sum().nlargest(_MOST_PARTS_NAMED) / total_us
    largest = ", ".join(f"{share:.0%} {part}" for part, share in shares[shares >= 0.01].items())
    caption = f"The critical path of {subject} takes {duration(total_us)}: {largest}"
    return View.of(
        "critical", COLUMNS, rows, f"{caption}; the profiler slows the host", trace.warnings
    )


def _rows(trace: Trace, path: list[PathEvent]) -> pd.DataFrame:
    titles = threads.titles(trace)
    main = next((titles[t] for t, role in threads.roles(trace).items() if role == "main"), "host")
    kernels = trace.work.iloc[[event.work for event in path if event.work != NONE]]
    on_gpu = zip(kernels["name"], kernels["device"], kernels["stream"], strict=True)
    calls = trace.host.iloc[[event.host for event in path if event.host != NONE]]
    on_host = zip(calls["name"], calls["thread"], strict=True)
    rows = []
    for event in path:
        name, lane = "Python", main
        if event.work != NONE:
            name, device, stream = next(on_gpu)
            lane = f"GPU {device} stream {stream}"
        elif event.host != NONE:
            name, thread = next(on_host)
            lane = titles[thread]
        if event.is_delay:
            name = "starting a kernel" if event.part == StepPart.LAUNCH else "an unexplained wait"
        short = short_name(name) if event.work != NONE and not event.is_delay else name
        times = event.start_ns / 1000, (event.end_ns - event.start_ns) / 1000
        rows.append((*times, str(event.part), lane, short, name))
    return pd.DataFrame(rows, columns=[column.name for column in COLUMNS[1:]])
