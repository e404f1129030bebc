"""The source lines that took time, among their neighbours, with each side's time."""

import ast
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from pygments.lexers import get_lexer_by_name

from compiletui.profiling.masking.code import masked_python
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.report.tables import tones_of
from compiletui.profiling.views import formats
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import Kind, View

_MOST_LINES = 80
_LEAST_SHARE = 0.005
"""A line with less of the step's time is shown only as the neighbour of another."""
_NEIGHBOURS = 2
_LONGEST_LINE = 400
_PATH_PARTS = 4
_LONGEST_FUNCTION = 30

Tokens = Sequence[tuple[str, str]]
"""The pieces of a line of code, each after Pygments' name for its kind, such as `Keyword`."""


@dataclass(frozen=True)
class ExcerptLine:
    """One line of an excerpt. Only lines that ran have figures."""

    number: int
    tokens: Tokens
    after_gap: bool
    figures: tuple[str, str, str] = ("", "", "")
    """The first side's time, the second's, and the change."""
    tone: str = ""
    weight: float = 0.0
    """Its change, as a fraction of the largest change of any line."""
    shared: bool = False
    note: str = ""


@dataclass(frozen=True)
class Excerpt:
    """The parts of one file that took time."""

    name: str
    folder: str
    totals: tuple[str, ...]
    """Each side's time in the whole file."""
    weight: float
    """The change in its lines, as a fraction of that in the file that changed most."""
    lines: Sequence[ExcerptLine]


def excerpts(
    lines: View, sources: Mapping[str, str], notes: Mapping[SourceLocation, str]
) -> list[Excerpt]:
    """From the `lines` view and each file's saved text. The file that changed most is first.

    A line with a note is always shown, and its file counts as one that changed most.
    """
    rows = _rows_with_source(lines, sources)
    largest = max((abs(row["delta_us"]) for row in rows), default=0) or 1
    step_us = max(lines.frame["before_us"].sum(), lines.frame["after_us"].sum())
    notable = [r for r in rows if max(r["before_us"], r["after_us"]) >= _LEAST_SHARE * step_us]
    notable = (notable or rows)[:_MOST_LINES]
    changes: dict[str, float] = {}
    for row in notable:
        changes[row["file"]] = changes.get(row["file"], 0) + abs(row["delta_us"])
    noted_files = [place.file for place in notes if place.file and sources.get(place.file)]
    changes |= dict.fromkeys(noted_files, max(changes.values(), default=0) or 1)
    time, found = column_format(Kind.MICROS, [step_us]), []
    for file in sorted(changes, key=lambda file: -changes[file]):
        timed = {row["line"]: row for row in rows if row["file"] == file}
        centres = [row["line"] for row in notable if row["file"] == file]
        noted = {place.line: notes[place] for place in notes if place.file == file and place.line}
        totals = (sum(row[side] for row in timed.values()) for side in ("before_us", "after_us"))
        weight = changes[file] / (max(changes.values()) or 1)
        # Runs of earlier releases hold their sources unmasked.
        text = tokenized(masked_python(sources[file]))
        shown = _around([*centres, *noted], text, timed, largest)
        shown = [replace(line, note=noted.get(line.number, "")) for line in shown]
        found.append(Excerpt(*_name_and_folder(file), tuple(map(time, totals)), weight, shown))
    return found


def _rows_with_source(lines: View, sources: Mapping[str, str]) -> list[dict[str, Any]]:
    """Each also gets its `figures` as text, and its `tone`. The slowest line is first."""
    columns = (lines.column(name) for name in ("before_us", "after_us", "delta_us"))
    figures = zip(*(formats.column_text(lines, column) for column in columns), strict=True)
    tones = tones_of(lines, "delta_us")
    rows = []
    for row, texts, tone in zip(formats.records(lines), figures, tones, strict=True):
        if row["matched"] and row["line"] and sources.get(row["file"]):
            rows.append(row | {"figures": texts, "tone": tone})
    return sorted(rows, key=lambda row: -max(row["before_us"], row["after_us"]))


def fault_excerpt(
    place: SourceLocation, is_function: bool, sources: Mapping[str, str], needed: Sequence[int] = ()
) -> Excerpt | None:
    """The function that begins at `place`, or else that line, marked, and those that it needs."""
    if not (place.file and place.line and sources.get(place.file)):
        return None
    code = masked_python(sources[place.file])
    text = tokenized(code)
    if is_function:
        numbers = [number for number in _function_lines(code, place.line) if number <= len(text)]
        lines = [ExcerptLine(number, text[number - 1], False) for number in numbers]
    else:
        notes = dict.fromkeys(needed, "needed for the fault") | {place.line: "goes wrong here"}
        lines = _around(list(notes), text, {}, 1)
        lines = [replace(line, note=notes.get(line.number, "")) for line in lines]
    return Excerpt(*_name_and_folder(place.file), (), 1, lines)


def _function_lines(code: str, first: int) -> range:
    """`first` is the line of its `def`, or of its first decorator."""
    last = first + _NEIGHBOURS
    # A newer Python than ours may have written it.
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.FunctionDef):
                start = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                if start == first and node.end_lineno:
                    last = node.end_lineno
    return range(first, min(last + 1, first + _LONGEST_FUNCTION))


def _name_and_folder(file: str) -> tuple[str, str]:
    *folders, name = PurePosixPath(file.lstrip("/")).parts[-_PATH_PARTS:]
    return name, "/".join(folders)


def tokenized(code: str) -> list[Tokens]:
    """One entry for each line of the code, so that line numbers still hold."""
    lines: list[list[tuple[str, str]]] = [[]]
    cut = (
        line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"
        for line in code.expandtabs(4).split("\n")
    )
    for token, text in get_lexer_by_name("python", stripnl=False).get_tokens("\n".join(cut)):
        kind = token[0] if token and token[0] in ("Keyword", "Literal", "Comment") else ""
        first, *others = text.split("\n")
        lines[-1].append((kind, first))
        lines += [[(kind, other)] for other in others]
    return list(lines[:-1])


def _around(
    centres: Sequence[int], text: Sequence[Tokens], timed: Mapping[int, Any], largest: float
) -> list[ExcerptLine]:
    near = {centre + step for centre in centres for step in range(-_NEIGHBOURS, _NEIGHBOURS + 1)}
    numbers = sorted(number for number in near if 0 < number <= len(text))
    found = []
    for number in numbers:
        place = number, text[number - 1], number != numbers[0] and number - 1 not in near
        if row := timed.get(number):
            weight = abs(row["delta_us"]) / largest
            found.append(ExcerptLine(*place, row["figures"], row["tone"], weight, row["shared"]))
        else:
            found.append(ExcerptLine(*place))
    return found
