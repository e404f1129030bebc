"""Both versions' loss over the compared steps, on one scale, ready to be drawn."""

import math
from dataclasses import dataclass
from typing import Self

from compiletui.profiling.views import formats
from compiletui.profiling.views.table import View

BEFORE_MARK, AFTER_MARK, BOTH_MARK, DIFFERENCE_MARK = "o", "+", "*", "|"
_LEAST_DIGITS = 3

Point = tuple[float, float]
"""How far to the right and how far up, each from 0 to 1."""


@dataclass(frozen=True)
class LossCurves:
    """A loss is None at a step where it is unknown or not finite."""

    steps: tuple[int, ...]
    before: tuple[float | None, ...]
    after: tuple[float | None, ...]
    low: float
    high: float
    first_step: int | None
    """The first step that differs."""

    @classmethod
    def of(cls, trajectory: View) -> Self | None:
        """None if the job has no loss, as an inference loop has none."""
        rows = formats.records(trajectory)
        steps, before, after = (
            tuple(row[name] for row in rows) for name in ("step", "before_loss", "after_loss")
        )
        known = [loss for loss in (*before, *after) if loss is not None]
        if not known:
            return None
        first_step = next((row["step"] for row in rows if row["first_difference"]), None)
        return cls(steps, before, after, min(known), max(known), first_step)

    @property
    def labels(self) -> tuple[str, str]:
        """The highest and the lowest loss, with enough digits to tell them apart."""
        digits = _LEAST_DIGITS
        while self.low < self.high and f"{self.low:.{digits}g}" == f"{self.high:.{digits}g}":
            digits += 1
        return f"{self.high:#.{digits}g}".rstrip("."), f"{self.low:#.{digits}g}".rstrip(".")

    def across(self, step: int) -> float:
        return (step - self.steps[0]) / (self.steps[-1] - self.steps[0] or 1)

    def stretches(self, losses: tuple[float | None, ...]) -> list[list[Point]]:
        """The runs of neighbouring steps at which a version's loss is known."""
        found: list[list[Point]] = [[]]
        for step, loss in zip(self.steps, losses, strict=True):
            if loss is None:
                found.append([])
            else:
                found[-1].append((self.across(step), self._up(loss)))
        return [stretch for stretch in found if stretch]

    def as_text(self, width: int, height: int) -> list[tuple[str, str]]:
        """The lines of a chart, each as its margin and its marks. The last names the steps."""
        labels = self.labels
        margin = max(map(len, labels)) + 1
        columns, rows = max(width - margin, 2), max(height - 1, 2)
        before = self._cells(self.before, columns, rows)
        after = self._cells(self.after, columns, rows)
        marks = {}
        if self.first_step is not None:
            column = round(self.across(self.first_step) * (columns - 1))
            marks = {(column, row): DIFFERENCE_MARK for row in range(rows)}
        marks |= dict.fromkeys(before, BEFORE_MARK) | dict.fromkeys(after, AFTER_MARK)
        marks |= dict.fromkeys(before & after, BOTH_MARK)
        lines = []
        for row in reversed(range(rows)):
            label = {rows - 1: labels[0], 0: labels[1]}.get(row, "")
            drawn = "".join(marks.get((column, row), " ") for column in range(columns))
            lines.append((f"{label} ".rjust(margin), drawn.rstrip()))
        return [*lines, (" " * margin + self._axis(columns), "")]

    def _up(self, loss: float) -> float:
        return (loss - self.low) / (self.high - self.low) if self.low < self.high else 0.5

    def _cells(
        self, losses: tuple[float | None, ...], columns: int, rows: int
    ) -> set[tuple[int, int]]:
        """Each step's own cell, and one in each column on the straight line to the next step."""
        cells = set()
        for stretch in self.stretches(losses):
            scaled = [(round(x * (columns - 1)), y * (rows - 1)) for x, y in stretch]
            for (left, start), (right, end) in zip(scaled, [*scaled[1:], scaled[-1]], strict=True):
                span = max(right - left, 1)
                cells |= {
                    (left + offset, math.floor(start + (end - start) * offset / span + 0.5))
                    for offset in range(span)
                }
        return cells

    def _axis(self, columns: int) -> str:
        """The label of the first difference takes the place of any other that it would touch."""
        first, last = f"step {self.steps[0]}", str(self.steps[-1])
        if self.first_step is None:
            return first + last.rjust(columns - len(first))
        column = round(self.across(self.first_step) * (columns - 1))
        words = f"differs from step {self.first_step}"
        text = f"{' ' * column}^ {words}"
        if len(text) > columns:
            text = f"{words} ^".rjust(column + 1)
        if text.startswith(" " * (len(first) + 2)):
            text = first + text[len(first) :]
        room = columns - len(text)
        return text + last.rjust(room) if room > len(last) + 1 else text
