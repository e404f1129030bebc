"""Warnings about a trace that is valid JSON, but whose figures may mislead."""

import re
from collections.abc import Iterator

import numpy as np

from compiletui.nouns import counted
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.trace.kinds import UNNAMED_TRITON, Array
from compiletui.profiling.trace.model import DEVICE_UNREAD, NONE, OUTSIDE_STEPS, HostKind, Trace
from compiletui.profiling.trace.nesting import look_up

_EMPTY = "trace-empty"
_MISSING = "kernels-missing"
_CAPTURED = "launches-captured"
_UNNAMED = "kernels-unnamed"
_MERGED = "ranks-merged"
CODES = (_EMPTY, _MISSING, _CAPTURED, _UNNAMED, _MERGED, DEVICE_UNREAD, OUTSIDE_STEPS)

_LAUNCH = re.compile(r"(cuda|cu|hip)\w*Launch(?!HostFunc)")
_BEGIN_CAPTURE = re.compile(r"(cuda|cu|hip)StreamBeginCapture")
_END_CAPTURE = re.compile(r"(cuda|cu|hip)StreamEndCapture")
_NOTABLE_SHARE = 0.01


def launch_calls(trace: Trace) -> Array:
    """The rows of `host` that should each have put work on the GPU."""
    return _runtime_calls(trace, _LAUNCH)


def check(trace: Trace) -> Iterator[Notice]:
    if trace.work.empty and trace.host.empty:
        yield Notice(_EMPTY, "The trace holds no timed events.")
    if trace.merged_ranks:
        yield Notice(
            _MERGED,
            f"The file holds {len(trace.merged_ranks)} ranks, and these figures add them up. "
            "Compare them with --view ranks, or choose one with -p rank=N.",
        )
    yield from _missing_kernels(trace)
    yield from _unnamed_kernels(trace)
    yield from _unread_device(trace)
    yield from _outside_steps(trace)


def _runtime_calls(trace: Trace, pattern: re.Pattern[str]) -> Array:
    names = trace.host["name"].cat
    matches = np.array([bool(pattern.match(name)) for name in names.categories.tolist()], bool)
    rows = np.flatnonzero(matches[names.codes.to_numpy()])
    return rows[(trace.host["kind"].iloc[rows] == HostKind.RUNTIME).to_numpy(bool)]


def _missing_kernels(trace: Trace) -> Iterator[Notice]:
    # A runtime call and the driver call inside it are one launch.
    parent = trace.host["parent"].to_numpy()
    linked = trace.work["launch"].to_numpy()
    calls = launch_calls(trace)
    calls = calls[~np.isin(parent[calls], calls)]
    without_kernel = calls[~np.isin(calls, np.append(linked, look_up(parent, linked)))]
    captured = int(_during_capture(trace, without_kernel).sum())
    if captured:
        yield Notice(
            _CAPTURED,
            f"{captured:,} of {len(calls):,} launches were captured into a CUDA graph, and so did "
            "not run. Their kernels run when the graph is replayed.",
            case="count",
        )
    if len(calls) > captured and not (trace.work["kind"] == "kernel").any():
        yield Notice(
            _MISSING,
            "The trace has launches but no kernels, so GPU time is unknown, not zero. CUPTI may "
            "have been denied, in use by another profiler, or collecting counters.",
        )
    elif missing := len(without_kernel) - captured:
        yield Notice(
            _MISSING,
            f"{missing:,} of {len(calls):,} launches have no kernel in the trace, so GPU time may "
            "be too low. Synchronize before the profiler stops.",
            case="some",
        )


def _during_capture(trace: Trace, rows: Array) -> Array:
    """Which of these calls were made while a graph was being captured, on whichever thread."""
    start = trace.host["start_ns"].to_numpy()
    begins, ends = (
        np.sort(start[_runtime_calls(trace, call)]) for call in (_BEGIN_CAPTURE, _END_CAPTURE)
    )
    # The recording may have started in the middle of a capture.
    already_open = int(len(ends) > 0 and (len(begins) == 0 or ends[0] < begins[0]))
    begun, ended = (np.searchsorted(times, start[rows]) for times in (begins, ends))
    return np.asarray(begun + already_open > ended)


def _unnamed_kernels(trace: Trace) -> Iterator[Notice]:
    names = trace.work["name"]
    unnamed = [name for name in names.cat.categories.tolist() if UNNAMED_TRITON.fullmatch(name)]
    if calls := int(names.isin(unnamed).sum()):
        yield Notice(
            _UNNAMED,
            f"Different Triton kernels share the name triton_ in {counted(calls, 'call')}. To tell "
            "them apart, record with TORCHINDUCTOR_UNIQUE_KERNEL_NAMES=1.",
            case="count",
        )


def _unread_device(trace: Trace) -> Iterator[Notice]:
    """Some accelerators' events have no category, and lie in a process that runs no operators."""
    if trace.on_gpu:
        return
    host = trace.host
    processes = np.array([thread.rpartition("/")[0] for thread in trace.threads], object)
    thread = host["thread"].to_numpy()
    known = set(processes[np.unique(thread[(host["kind"] != HostKind.ANNOTATION).to_numpy()])])
    others = host[np.array([process not in known for process in processes], bool)[thread]]
    if known and len(others):
        longest = others["name"].iloc[int(others["dur_ns"].argmax())]
        yield Notice(
            DEVICE_UNREAD,
            f"Device work was not read: {counted(len(others), 'event')} in another process, such "
            f"as {longest!s:.60}, may be an accelerator's. They are listed under annotations, and "
            "all figures are CPU time.",
        )


def _outside_steps(trace: Trace) -> Iterator[Notice]:
    if trace.steps.empty:
        return
    duration = trace.timed["dur_ns"].to_numpy()
    outside = duration[trace.timed["step"].to_numpy() == NONE].sum()
    verb = "was launched" if trace.on_gpu else "was spent"
    if outside > _NOTABLE_SHARE * duration.sum():
        yield Notice(
            OUTSIDE_STEPS,
            f"{outside / duration.sum():.0%} of the {trace.clock} {verb} outside the recorded "
            "steps. Figures per step include it, unless you choose steps (--step).",
            case=trace.clock,
        )
