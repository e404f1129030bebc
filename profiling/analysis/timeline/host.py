"""Where the host's time goes in a profiled step. The profiler inflates all of it."""

from enum import StrEnum

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events.cuda_graphs import replayed
from compiletui.profiling.analysis.events.ranges import named, of_kind
from compiletui.profiling.analysis.timeline.idle import synchronizations
from compiletui.profiling.trace.kinds import COMPILED_REGION, GRAPH_CALL, Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace


class Task(StrEnum):
    """What the host can be doing during a step."""

    GUARDS = "checking guards"
    ENTERING = "entering compiled regions"
    GENERATED = "generated wrapper code"
    OPERATORS = "operators"
    LAUNCHES = "launches and other driver calls"
    SYNCS = "waiting for the GPU"
    AUTOGRAD = "autograd engine"
    PYTHON = "Python and the rest"


def host_us(trace: Trace) -> dict[Task, float]:
    """Host time by task, in the mean step."""
    steps = host_ns(trace)
    return {task: trace.step_us(int(steps[task].sum())) for task in Task}


def host_ns(trace: Trace) -> pd.DataFrame:
    """Host time with a row per step and a column per task.

    It leaves out the synchronize that we add at the end of each step.
    """
    host = trace.host
    syncs = synchronizations(trace)
    ours = np.zeros(len(host), bool)
    ours[syncs[syncs["operator"] == ""].groupby("step")["row"].max().to_numpy(int)] = True
    waits = np.zeros(len(host), bool)
    waits[syncs["row"].to_numpy(int)] = True
    overhead = of_kind(trace, HostKind.OVERHEAD)
    regions = overhead & named(trace, COMPILED_REGION)
    # Inductor marks its graphs. Without those marks, a region's own time is its graph's Python,
    # which eager spends too.
    is_python = regions & ~named(trace, GRAPH_CALL).any()
    masks = {
        Task.SYNCS: waits,
        Task.GUARDS: named(trace, "TorchDynamo Cache Lookup"),
        Task.GENERATED: named(trace, GRAPH_CALL),
        Task.ENTERING: overhead & named(trace, "Torch-Compiled|Pregraph|AOTDispatcher|Compiled"),
        Task.AUTOGRAD: overhead,
        Task.LAUNCHES: of_kind(trace, HostKind.RUNTIME),
        Task.OPERATORS: of_kind(trace, HostKind.OPERATOR),
    }
    left = ~ours & ~is_python
    found = pd.DataFrame(index=trace.steps.index)
    for task, mask in masks.items():
        found[task] = _sum_by_step(trace, "self_ns", left & mask)
        left &= ~mask
    # While autograd's thread works, the main one only waits, so the rest is what the step has left.
    whole = trace.steps["dur_ns"] - _sum_by_step(trace, "dur_ns", ours)
    found[Task.PYTHON] = (whole - found.sum(axis="columns")).clip(lower=0)
    return found


def _sum_by_step(trace: Trace, column: str, rows: Array) -> Array:
    step = trace.host["step"].to_numpy()
    rows = rows & (step != NONE)
    times = trace.host[column].to_numpy()[rows]
    return np.bincount(step[rows], times, len(trace.steps)).astype(np.int64)


def compiled_code_us(trace: Trace) -> float:
    """Host time per step inside Inductor's graphs, with their launches."""
    in_steps = named(trace, GRAPH_CALL) & (trace.host["step"].to_numpy() != NONE)
    return trace.step_us(int(trace.host["dur_ns"][in_steps].sum()))


def launches(trace: Trace) -> float:
    """Calls per step that give the device work. A CUDA graph's replay is one."""
    return len(np.unique(trace.timed["launch"].to_numpy())) / trace.step_count


def replayed_share(trace: Trace) -> float:
    """The share of the kernels that ran inside CUDA graphs."""
    return float(replayed(trace).mean()) if len(trace.timed) else 0.0


def unprofiled_scale(trace: Trace, wall_us: float | None) -> float:
    """The factor that scales this trace's host times down to those of an unprofiled step."""
    profiled = trace.step_us(int(trace.steps["dur_ns"].sum()))
    return min(1.0, wall_us / profiled) if wall_us and profiled else 1.0
