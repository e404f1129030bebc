"""Where the host's time goes in a profiled step. The profiler inflates all of it."""

from enum import StrEnum

import numpy as np

from compiletui.profiling.analysis.events.cuda_graphs import replayed
from compiletui.profiling.analysis.events.ranges import named, of_kind
from compiletui.profiling.analysis.timeline.idle import synchronizations
from compiletui.profiling.trace.kinds import COMPILED_REGION, GRAPH_CALL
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
    """Host time per step by task, without the synchronize that we add at the end of each step."""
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
    own = host["self_ns"].to_numpy()
    left = (host["step"].to_numpy() != NONE) & ~ours & ~is_python
    found = {}
    for task, mask in masks.items():
        found[task] = int(own[left & mask].sum())
        left &= ~mask
    # While autograd's thread works, the main one only waits, so the rest is what the step has left.
    whole = int(trace.steps["dur_ns"].sum()) - int(host["dur_ns"].to_numpy()[ours].sum())
    found[Task.PYTHON] = max(whole - sum(found.values()), 0)
    return {task: trace.step_us(found[task]) for task in Task}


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
