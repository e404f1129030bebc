"""Selects some of a trace's steps: by number, as `--step` does, or by a server's kind of step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiletui.errors import UsageError, unknown_name
from compiletui.nouns import counted
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.trace.kinds import Array, StepKind
from compiletui.profiling.trace.model import AFTER_SKIPPED, NONE, OUTSIDE_STEPS, Trace
from compiletui.profiling.trace.nesting import look_up, nearest

ALL_KINDS = "all"
"""Asks for a server's steps to be averaged together, whatever their kind."""
_UNKNOWN_KIND = "unknown"
_MAX_LISTED = 8


def step_rows(trace: Trace, numbers: Sequence[int]) -> Array:
    """The rows of `steps` with these numbers, in order."""
    present = trace.steps["number"]
    if absent := sorted(set(numbers) - set(present)):
        if present.empty:
            raise UsageError("the trace marks no steps; record it with a torch.profiler.schedule")
        listed = ", ".join(map(str, present))
        if len(present) > _MAX_LISTED:
            listed = f"{present.min()} to {present.max()}"
        raise UsageError(f"the trace has no step {absent[0]}; it has {listed}")
    return np.flatnonzero(present.isin(numbers))


def only_steps(trace: Trace, numbers: Sequence[int]) -> Trace:
    """Keeps the CPU events that started during the given steps, and the GPU work they launched.

    With no step numbers, the whole trace is kept.
    """
    if not numbers:
        return trace
    steps = step_rows(trace, numbers)
    new_step = np.full(len(trace.steps), NONE, np.int32)
    new_step[steps] = np.arange(len(steps))
    host, work, memory = (
        frame.assign(step=look_up(new_step, frame["step"].to_numpy()))
        for frame in (trace.host, trace.work, trace.memory)
    )
    skipped = (work["step"] == NONE).groupby(work["device"]).shift(fill_value=False)
    work[AFTER_SKIPPED] = skipped | work.get(AFTER_SKIPPED, False)
    renumbered = replace(
        trace,
        host=host,
        work=work,
        memory=memory,
        steps=trace.steps.iloc[steps].reset_index(drop=True),
        warnings=tuple(notice for notice in trace.warnings if notice.code != OUTSIDE_STEPS),
    )
    return only_rows(renumbered, *(f["step"].to_numpy() != NONE for f in (host, work, memory)))


def only_rows(trace: Trace, host: Array, work: Array, memory: Array) -> Trace:
    """Keeps the rows that these masks choose, and renumbers the links between them."""
    new_row = np.where(host, np.cumsum(host) - 1, NONE).astype(np.int32)
    old_parent = trace.host["parent"].to_numpy()
    parent = look_up(new_row, nearest(old_parent, host, old_parent[host]))
    links = {c: look_up(new_row, trace.work[c].to_numpy()[work]) for c in ("launch", "operator")}
    return replace(
        trace,
        host=trace.host[host].reset_index(drop=True).assign(parent=parent),
        work=trace.work[work].reset_index(drop=True).assign(**links),
        memory=trace.memory[memory].reset_index(drop=True),
    )


def steps_by_kind(trace: Trace) -> dict[str, tuple[int, ...]]:
    """The numbers of the steps of each kind. It is empty unless some step's kind is known."""
    kind, number = trace.steps["kind"], trace.steps["number"]
    if not (kind != "").any():
        return {}
    found = {str(each): tuple(number[kind == each]) for each in (*StepKind, "")}
    return {each or _UNKNOWN_KIND: numbers for each, numbers in found.items() if numbers}


def only_kind(trace: Trace, kind: str) -> Trace:
    """Keeps a server's steps of this kind, or all of them for `ALL_KINDS`."""
    if kind == ALL_KINDS:
        return trace
    if not (kinds := steps_by_kind(trace)):
        raise UsageError(
            "-p kind= needs the step annotations of vLLM or SGLang; the trace has none"
        )
    if kind not in kinds:
        raise unknown_name("kind of step for this trace:", kind, [*kinds, ALL_KINDS])
    return only_steps(trace, kinds[kind])


def one_kind(*traces: Trace) -> list[Trace]:
    """The traces with one kind of step each, so that prefill and decode are not averaged together.

    It is the first kind that all of them have, in the order of `StepKind`. A warning says so.
    """
    kinds = [steps_by_kind(trace) for trace in traces]
    shared = [kind for kind in kinds[0] if all(kind in each for each in kinds)]
    chosen = [next(iter(shared or each), _UNKNOWN_KIND) for each in kinds]
    narrowed = []
    for trace, own, kind in zip(traces, kinds, chosen, strict=True):
        notices = []
        if len(own) > 1:
            trace = only_steps(trace, own[kind])
            others = " and ".join(counted(len(own[k]), f"{k} step") for k in own if k != kind)
            notices.append(
                f"The figures are of the {counted(len(own[kind]), f'{kind} step')} only. The "
                f"trace also has {others}; choose with -p kind= or --step."
            )
        if all(kinds) and not shared:
            notices.append(f"This compares {' steps with '.join(chosen)} steps.")
        warnings = (*(Notice("step-kinds", message) for message in notices), *trace.warnings)
        narrowed.append(replace(trace, warnings=warnings) if notices else trace)
    return narrowed
