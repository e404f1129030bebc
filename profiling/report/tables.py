"""Views as the tables of a report: chosen columns as text, with a bar for one figure."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiletui.profiling.views import formats
from compiletui.profiling.views.column_units import ColumnUnit, column_format
from compiletui.profiling.views.table import Column, Kind, View

_MOST_ROWS = 60
_CHANGES = ("delta_us", "delta_bytes")
_TONES = {-1: "good", 0: "", 1: "bad"}
"""Less time or memory is good. A change that is printed as zero is neither."""
_OUTCOME_TONES = {"failed": "bad", "unchecked": "warn", "needed": "warn", "unknown": "warn"}


@dataclass(frozen=True)
class Heading:
    """The head of one column."""

    title: str
    help: str = ""
    numeric: bool = False
    minor: bool = False
    """Whether a narrow page moves the column to a line of its own, under the others."""


@dataclass(frozen=True)
class TableEntry:
    """One value of a table, with an optional second line."""

    text: str
    tone: str = ""
    """`good`, `bad` or nothing."""
    note: str = ""
    link: str = ""
    """The id of a section of the same page."""


@dataclass(frozen=True)
class TableBar:
    """A horizontal bar. Its ends are fractions of the column's width."""

    start: float
    end: float
    tone: str = ""


@dataclass(frozen=True)
class TableRow:
    """One row of a table."""

    entries: Sequence[TableEntry]
    bar: TableBar | None = None
    is_total: bool = False
    has_failed: bool = False


@dataclass(frozen=True)
class ReportTable:
    """A table that is ready to print."""

    title: str
    caption: str
    headings: Sequence[Heading]
    rows: Sequence[TableRow]
    left_out: int = 0
    """How many more rows the view has."""
    view: str = ""
    footer: Sequence[str] = ()


def tones_of(view: View, name: str) -> list[str]:
    """The tone of each row's entry in a column. Only changes and outcomes have one."""
    if name == "outcome":
        return [_OUTCOME_TONES.get(outcome, "") for outcome in view.frame[name]]
    if name not in _CHANGES:
        return [""] * len(view.frame)
    return [_TONES[sign] for sign in formats.column_signs(view, view.column(name))]


def table_of(
    view: View,
    title: str,
    columns: str = "",
    titles: Mapping[str, str] | None = None,
    bar: str = "",
    note: str = "",
) -> ReportTable:
    """`columns` names those to show, by default the main ones. A `?` marks a minor column.

    `bar` names the column to draw, and `note` the one to print under each row's first entry.
    """
    shown = view.head(_MOST_ROWS)
    names = columns.split() or [column.name for column in view.columns if column.brief]
    texts = {name: _texts(shown, view.column(name.rstrip("?"))) for name in names}
    texts = {name: found for name, found in texts.items() if any(found)}
    tones = {name: tones_of(shown, name) for name in texts}
    headings = []
    for name in texts:
        column = view.column(name.rstrip("?"))
        words = (titles or {}).get(column.name, column.title)
        headings.append(Heading(words, column.help, column.kind.numeric, name.endswith("?")))
    records, rows = formats.records(shown), []
    bars = _bars([record[bar] for record in records], bar in _CHANGES) if bar else None
    notes = formats.column_text(shown, view.column(note)) if note else None
    for index in range(len(records)):
        entries = [TableEntry(texts[name][index], tones[name][index]) for name in texts]
        if notes:
            entries[0] = replace(entries[0], note=notes[index])
        has_failed = records[index].get("outcome") == "failed"
        rows.append(TableRow(entries, bars[index] if bars else None, has_failed=has_failed))
    left_out = len(view.frame) - len(rows)
    return ReportTable(title, view.caption, headings, rows, left_out, view.name, view.footer)


def waterfall(why: View, names: tuple[str, str], noun: str) -> ReportTable:
    """From the baseline's wall time to the second side's: each bar starts where the last ended."""
    records = formats.records(why)
    first = sum(record["before_us"] for record in records)
    levels = list(itertools.accumulate((record["delta_us"] for record in records), initial=first))
    last, top = levels[-1], max(levels) or 1
    unit = ColumnUnit.of(Kind.MICROS, [first, last])
    time = unit.show
    change = column_format(Kind.DELTA_MICROS, [first, last])

    def total(name: str, micros: float, texts: Sequence[str], tone: str) -> TableRow:
        entries = [TableEntry(text) for text in (name, *texts, "")]
        return TableRow(entries, TableBar(0, micros / top, tone), is_total=True)

    rows = [total(names[0], first, (time(first), "", ""), "before")]
    for record, ends in zip(records, itertools.pairwise(levels), strict=True):
        tone = _TONES[unit.sign(record["delta_us"])]
        entries = [
            TableEntry(record["label"]),
            TableEntry(time(record["before_us"])),
            TableEntry(time(record["after_us"])),
            TableEntry(change(record["delta_us"]), tone),
            TableEntry(_kernel_counts(record) if record["is_family"] else ""),
        ]
        rows.append(TableRow(entries, TableBar(min(ends) / top, max(ends) / top, tone)))
    rows.append(total(names[1], last, ("", time(last), change(last - first)), "after"))
    headings = [
        Heading("kind of work", why.column("label").help),
        *(Heading(name, numeric=True) for name in (*names, "change")),
        Heading(noun, f"How many {noun} run in a step.", numeric=True, minor=True),
    ]
    caption = "Wall time per step. Each bar starts where the one above it ends"
    return ReportTable("Where the time went", caption, headings, rows, view=why.name)


def _texts(view: View, column: Column) -> list[str]:
    if column.name == "before_kernels":
        return [_kernel_counts(record) for record in formats.records(view)]
    return formats.column_text(view, column)


def _kernel_counts(record: Mapping[str, Any]) -> str:
    """A kernel that rows share counts as a fraction in each, which would only distract."""
    return " → ".join(f"{record[f'{side}_kernels'] or 0:,.0f}" for side in ("before", "after"))


def _bars(values: Sequence[float | None], signed: bool) -> list[TableBar]:
    """Bars from a common zero, so that savings point left and losses right."""
    known = [value or 0.0 for value in values]
    low, high = min([0, *known]), max([0, *known])
    span = (high - low) or 1
    bars = []
    for value in known:
        start, end = sorted((value, 0))
        tone = "good" if value < 0 else "bad"
        bars.append(TableBar((start - low) / span, (end - low) / span, tone if signed else ""))
    return bars
