"""Reading the marks in a labelled trace."""

from bisect import bisect_right

import numpy as np

from compiletui.profiling.analysis.events.ranges import of_kind
from compiletui.profiling.records.labels import MARK_PREFIX, Labels, Mark, Phase, SourceLocation
from compiletui.profiling.trace.model import HostKind, Trace


class Marks:
    """Looks up the module and line that were running at any moment of a labelled step."""

    def __init__(self, trace: Trace, labels: Labels) -> None:
        self._labels = labels
        rows = trace.host[of_kind(trace, HostKind.LABEL)].sort_values("start_ns", kind="stable")
        numbers = np.array([int(name.removeprefix(MARK_PREFIX)) for name in rows["name"]], int)
        known = numbers < len(labels.marks)
        self._times, self._numbers = rows["start_ns"].to_numpy()[known], numbers[known]

    def at(self, time_ns: int) -> Mark | None:
        """The mark in force at that time."""
        position = np.searchsorted(self._times, time_ns, side="right") - 1
        return self._labels.marks[self._numbers[position]] if position >= 0 else None

    def place(self, mark: Mark) -> SourceLocation:
        return self._labels.places[mark.place]


class ForwardMarks:
    """Finds the forward work that an autograd node is the backward of."""

    def __init__(self, labels: Labels) -> None:
        self._marks = [m for m in labels.marks if m.phase is Phase.FORWARD or m.own_place]

    def of(self, sequence: int) -> Mark | None:
        """The mark in force when the node with this sequence number was created."""
        position = bisect_right(self._marks, sequence, key=lambda mark: mark.sequence)
        return self._marks[position - 1] if position else None
