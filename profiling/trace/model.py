"""A profiler trace as columns.

Times are whole nanoseconds since `Trace.origin_ns`, so sums are exact. Every frame has a default
index, and a column that refers to a row holds its position, or `NONE`. Text columns are
categorical, and hold "" where the file has nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import pandas as pd

from compiletui.profiling.records.notice import Notice
from compiletui.profiling.trace.cpu_work import timed_work
from compiletui.profiling.trace.kinds import NONE, HostKind, WorkKind

__all__ = ["NONE", "OUTSIDE_STEPS", "HostKind", "Trace", "TracedGpu", "WorkKind"]

OUTSIDE_STEPS = "work-outside-steps"
"""The code of the warning that some of a trace's work belongs to no step."""
DEVICE_UNREAD = "device-unread"
"""The code of the warning that a trace seems to hold an unknown accelerator's work."""
AFTER_SKIPPED = "after_skipped"
"""A column of `work` once steps are chosen: whether the GPU's previous work was left out."""


@dataclass(frozen=True)
class TracedGpu:
    """A GPU, as the trace's metadata describes it."""

    index: int
    name: str
    sm_count: int | None = None
    memory_bytes: int | None = None


@dataclass(frozen=True, eq=False)
class Trace:
    """One trace's GPU work, CPU events, steps and allocations, as DataFrames linked by row."""

    work: pd.DataFrame
    """A row per GPU kernel, copy or fill, sorted by start time.

    name, kind (`WorkKind`), start_ns, dur_ns, device, stream, correlation
    launch         the row of `host` that launched it
    operator       the row of `host` that is the innermost operator around the launch
    step           the row of `steps` during which it was launched, on whichever thread. Without a
                   launch it is the one during which it started, unless its correlation shows that
                   it was launched before the recording began
    event          its position among the file's events
    grid, block    text, such as "[128, 1, 1]"
    registers (per thread), shared_bytes, bytes (of a copy or fill)
    occupancy      the profiler's estimate, as a fraction; NaN where it gave none
    """
    host: pd.DataFrame
    """A row per host event, by thread and then by start, so a parent precedes its children.

    name, kind (`HostKind`), start_ns, dur_ns
    thread         the position in `threads`
    parent         the innermost event of the thread that encloses it
    self_ns        `dur_ns` minus the time of its children
    step           the row of `steps` during which it started
    event          its position among the file's events
    shapes, dtypes, strides, concrete
                   its inputs as JSON text, such as "[[8,64],[]]" and '["float","Scalar"]'
    sequence, forward_thread
                   autograd's `Sequence number` and `Fwd thread id`
    """
    steps: pd.DataFrame
    """A row per `ProfilerStep#N`, or per forward pass of an inference server, in order.

    number, start_ns, dur_ns
    until_ns       the last moment that belongs to it. A server's step lasts until its next
    kind           a `StepKind`, or ""
    by_server      whether it is a server's annotation, and no `ProfilerStep#N`
    """
    memory: pd.DataFrame
    """A row per allocation or release, in order, where they were recorded.

    start_ns, step, device (`NONE` is the host), bytes (negative for a release), and the totals
    after it: allocated, reserved
    """
    on_gpu: bool
    """Whether the job used a GPU. It is true for launches whose kernels were not recorded."""
    threads: tuple[str, ...] = ()
    devices: tuple[TracedGpu, ...] = ()
    rank: int | None = None
    is_part_of_file: bool = False
    """Whether this is one rank of a file that holds several."""
    origin_ns: int = 0
    """The timestamp in the file that corresponds to time zero here."""
    path: Path | None = None
    fingerprint: str = ""
    """A digest of the file when it was read, which shows whether it has changed since."""
    warnings: tuple[Notice, ...] = ()

    @cached_property
    def timed(self) -> pd.DataFrame:
        """The events whose time the views add up, sorted by start time, with `work`'s columns.

        On a GPU this is `work`. On the CPU it has a row per operator: `dur_ns` is its self time,
        and `launch` and `operator` both point to its own row of `host`.
        """
        return self.work if self.on_gpu else timed_work(self.host, like=self.work)

    @cached_property
    def merged_ranks(self) -> list[int]:
        """The ranks of a file that holds several. Only then do frames have a `rank` column."""
        frames = (frame for frame in (self.host, self.work) if "rank" in frame)
        return sorted({int(rank) for frame in frames for rank in frame["rank"].unique()} - {NONE})

    @property
    def step_kind(self) -> str:
        """The `StepKind` that all of the steps have, or ""."""
        kinds = self.steps["kind"].unique()
        return str(kinds[0]) if len(kinds) == 1 else ""

    @property
    def step_count(self) -> int:
        """What to divide by for a figure per step. A trace with no steps counts as one."""
        return max(len(self.steps), 1)

    @overload
    def step_us(self, total_ns: float) -> float: ...
    @overload
    def step_us(self, total_ns: "pd.Series[Any]") -> "pd.Series[float]": ...
    def step_us(self, total_ns: Any) -> Any:
        """Converts a total in nanoseconds over the whole trace to microseconds per step."""
        return total_ns / (1000 * self.step_count)

    @property
    def clock(self) -> str:
        """What `timed` measures, for captions."""
        return "GPU time" if self.on_gpu else "CPU time"

    @property
    def device(self) -> TracedGpu | None:
        """The GPU that ran the first kernel, where the file describes it."""
        if self.work.empty:
            return None
        index = self.work["device"].iloc[0]
        return next((device for device in self.devices if device.index == index), None)
