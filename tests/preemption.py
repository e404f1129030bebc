"""Takes out of a run on the CPU the time for which the machine ran something else.

A test's process loses the core for milliseconds at a time, and the operator that was running gets
that time. But the profiled steps have the same events, and no moment is lost in all of them. So
the stretch between any two neighbouring events is given the least length that it has in any step:

    step 1   |-- mm 5 --|-- tanh 1 --|-- sum 40 --|
    step 2   |-- mm 9 --|-- tanh 1 --|-- sum 2 --|      both become 5, 1, 2

Likewise, each timed block of a side is given the time of its quickest.
"""

import gzip
import json
from dataclasses import replace

import numpy as np

from compiletui.profiling.runs.run import Run


def remove_preemption(run):
    """Rewrites each cell. For tests that assert which side, operator or line has the time."""
    for cell in run.cells():
        assert cell.timing, f"{cell.state.error}\n{cell.log()}"
        eager, backend = _quickest(cell.timing.eager), _quickest(cell.timing.backend)
        cell.folder.timing.write(replace(cell.timing, eager=eager, backend=backend))
        if cell.profiled:
            _shorten_trace(cell.folder.trace)
    return Run(run.folder.path)


def _quickest(samples):
    return replace(samples, blocks_us=(min(samples.blocks_us),) * len(samples.blocks_us))


def _shorten_trace(path):
    trace = json.loads(gzip.decompress(path.read_bytes()))
    _shorten_steps(trace["traceEvents"])
    path.write_bytes(gzip.compress(json.dumps(trace).encode(), compresslevel=1))


def _shorten_steps(events):
    spans = [event for event in events if event["ph"] == "X"]
    steps = sorted(
        (span for span in spans if span["name"].startswith("ProfilerStep#")), key=_start_ns
    )
    edges = np.sort([edge(span) for span in spans for edge in (_start_ns, _end_ns)])
    measured = [edges[(edges >= _start_ns(step)) & (edges <= _end_ns(step))] for step in steps]
    least = np.diff(measured).min(axis=0)
    shortened = [own[0] + np.concatenate([[0], least.cumsum()]) for own in measured]
    # What lies outside the steps keeps its place.
    before = np.concatenate([edges[:1], *measured, edges[-1:]])
    after = np.concatenate([edges[:1], *shortened, edges[-1:]])
    for event in events:
        if "ts" not in event or not edges[0] <= _start_ns(event) <= edges[-1]:
            continue
        start, end = np.interp([_start_ns(event), _end_ns(event)], before, after).round()
        event["ts"] = start / 1000
        if "dur" in event:
            event["dur"] = (end - start) / 1000


def _start_ns(event):
    return round(event["ts"] * 1000)


def _end_ns(event):
    return _start_ns(event) + round(event.get("dur", 0) * 1000)
