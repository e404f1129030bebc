"""What a view is: a named table with typed columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import pandas as pd

from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.notice import Notice


class Kind(Enum):
    """What a column holds, which decides how it is aligned, sorted and written."""

    TEXT = auto()
    OBJECT = auto()
    FLAG = auto()
    COUNT = auto()
    NUMBER = auto()
    LOSS = auto()
    """A number whose later digits matter."""
    MICROS = auto()
    DELTA_MICROS = auto()
    SECONDS = auto()
    BYTES = auto()
    SHARE = auto()
    RATIO = auto()

    @property
    def numeric(self) -> bool:
        return self not in (Kind.TEXT, Kind.OBJECT, Kind.FLAG)


@dataclass(frozen=True)
class Column:
    """One column of a view: its name for programs, and its title and help for people."""

    name: str
    """The key in JSON, CSV and data frames. Once released, it never changes."""
    kind: Kind
    title: str
    """A short heading for people."""
    help: str
    """One sentence on what the values mean."""
    brief: bool = True
    """Whether tables for people show it. JSON and CSV hold every column."""
    write: Callable[[Any], str] | None = None
    """Writes a number for people, where its unit must match that of figures outside the column."""


@dataclass(frozen=True, eq=False)
class View:
    """A named table with its caption and warnings. Every front end shows these."""

    name: str
    columns: tuple[Column, ...]
    frame: pd.DataFrame
    """Exactly `columns`, in their order, with a default index. Unknown values are missing."""
    caption: str = ""
    """What the numbers are, such as "GPU time per step" or "CPU time per step"."""
    warnings: tuple[Notice, ...] = ()
    footer: tuple[str, ...] = ()
    """Sentences that go under a table for people, on what programs find in its other columns."""

    @classmethod
    def of(
        cls,
        name: str,
        columns: tuple[Column, ...],
        rows: pd.DataFrame | list[dict[str, object]],
        caption: str = "",
        warnings: tuple[Notice, ...] = (),
    ) -> "View":
        """A view of `rows`, cut to `columns`. Columns that the rows lack are unknown."""
        frame = pd.DataFrame(rows).reindex(columns=[column.name for column in columns])
        # pandas takes a column with no values for numbers, on which `.str` fails.
        blank = [c.name for c in columns if c.kind is Kind.TEXT and frame[c.name].dtype == float]
        frame = frame.astype(dict.fromkeys(blank, object)) if blank else frame
        return cls(name, columns, frame.reset_index(drop=True), caption, warnings)

    def with_rows(self, rows: pd.DataFrame | list[dict[str, object]]) -> "View":
        """The same columns, caption and warnings over other rows."""
        return View.of(self.name, self.columns, rows, self.caption, self.warnings)

    def head(self, count: int) -> "View":
        return replace(self, frame=self.frame.head(count))

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)


def location_columns(location: SourceLocation) -> dict[str, object]:
    """The `where`, `file` and `line` of a row that names a source line."""
    return {"where": file_and_line(location) or None, "file": location.file, "line": location.line}
