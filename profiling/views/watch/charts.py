"""One rank's step time and memory over its steps, ready to be drawn. Each scale begins at zero."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compiletui.nouns import capitalized
from compiletui.profiling.analysis.text import duration, size
from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.analysis.watch.growth import MEMORY_NAMES, held, read_stretches
from compiletui.profiling.analysis.watch.pace import RankPace
from compiletui.profiling.records.watch.events import MemoryPlace


@dataclass(frozen=True)
class HistoryChart:
    """A figure that holds from each of `steps` until the next."""

    title: str
    notes: tuple[str, ...]
    """Its present value, and how it has changed. The most important comes first."""
    steps: tuple[int, ...]
    values: tuple[float, ...]
    top_label: str
    first_step: int
    last_step: int
    marks: tuple[int, ...]
    """The steps at which a rise began."""

    @property
    def note(self) -> str:
        return ", ".join(self.notes)

    def across(self, step: float) -> float:
        return max(step - self.first_step, 0) / (self.last_step - self.first_step or 1)

    @property
    def points(self) -> list[tuple[float, float]]:
        """How far to the right and how far up, each from 0 to 1."""
        top, points = max(self.values) or 1, []
        ends = (*self.steps[1:], self.last_step)
        for start, end, value in zip(self.steps, ends, self.values, strict=True):
            points += [(self.across(start), value / top), (self.across(end), value / top)]
        return points

    def heights(self, count: int) -> list[float]:
        """The highest value in each of `count` equal parts of the steps."""
        edges = np.linspace(self.first_step, self.last_step, count + 1)
        firsts = np.maximum(np.searchsorted(self.steps, edges[:-1], side="right") - 1, 0)
        ends = np.maximum(np.searchsorted(self.steps, edges[1:], side="right"), firsts + 1)
        return [max(self.values[first:end]) for first, end in zip(firsts, ends, strict=True)]

    def axis(self, width: int) -> str:
        first, last = f"step {self.first_step:,}", f"{self.last_step:,}"
        return first + last.rjust(width - len(first))


def charts(health: JobHealth) -> list[HistoryChart]:
    """The step time, then each memory that the job uses, the one that grows first."""
    pace = health.shown_pace
    if pace is None or not pace.blocks:
        return []
    of_memory = sorted(_of_memory(health, pace), key=lambda chart: not chart.marks)
    return [_of_step_time(health, pace), *of_memory]


def _of_step_time(health: JobHealth, pace: RankPace) -> HistoryChart:
    rises = [rise for rise in health.rises if rise.pace is pace]
    notes = [duration(pace.now_us or 0), *(f"+{rise.growth} {rise.since}" for rise in rises)]
    values = {block.whole.first_step: block.step_us for block in pace.blocks}
    marks = [rise.step for rise in rises]
    return _chart("step time", notes, pace, values, duration(max(values.values())), marks)


def _of_memory(health: JobHealth, pace: RankPace) -> Iterator[HistoryChart]:
    for memory, name in MEMORY_NAMES.items():
        stretches = read_stretches(pace.rank, memory)
        if not stretches:
            continue
        # Memory is read after a stretch's last step.
        readings = {stretches[0].first_step: stretches[0].memory}
        readings |= {each.last_step: each.memory for each in stretches}
        values = {step: held(reading, memory) or 0.0 for step, reading in readings.items()}
        reading = stretches[-1].memory
        notes = [size(held(reading, memory) or 0)]
        growths = [g for g in health.growths if g.rank is pace.rank and g.memory is memory]
        notes += [f"+{growth.rate}" for growth in growths]
        if memory is MemoryPlace.GPU and reading.gpu_limit:
            notes[0] += f" of {size(reading.gpu_limit)}"
        if memory is MemoryPlace.GPU and reading.peak_allocated:
            notes.append(f"peak {size(reading.peak_allocated)}")
        marks = [growth.step for growth in growths]
        title = name.removeprefix("the ")
        yield _chart(title, notes, pace, values, size(max(values.values())), marks)


def _chart(
    title: str,
    notes: list[str],
    pace: RankPace,
    values: dict[int, float],
    top_label: str,
    marks: list[int],
) -> HistoryChart:
    status, stretches = pace.rank.status, pace.rank.history.stretches
    return HistoryChart(
        capitalized(f"{title} of rank {status.rank}" if status.ranks > 1 else title),
        tuple(notes),
        tuple(values),
        tuple(values.values()),
        top_label,
        stretches[0].first_step,
        stretches[-1].last_step,
        tuple(marks),
    )
