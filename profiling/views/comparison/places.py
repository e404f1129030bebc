"""Both sides' time by module, and by source line.

A kernel that spans several is shared in proportion to eager's time for each, and marked.
"""

from dataclasses import replace

import pandas as pd

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.folding import enclosing_paths
from compiletui.profiling.analysis.matching.causes import UNMATCHED
from compiletui.profiling.analysis.text import ROOT, duration, file_and_line
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.views.comparison import delta, sides
from compiletui.profiling.views.table import Column, Kind, View

_SHARED = Column(
    "shared",
    Kind.FLAG,
    "shared",
    "Whether a kernel's time was divided with other rows, in proportion to eager's time in each.",
)
_FIGURES = ["before_us", "after_us", "before_kernels", "after_kernels"]
LAYER_COLUMNS = (
    *sides.COLUMNS,
    _SHARED,
    Column("label", Kind.TEXT, "layer", "The module and its class. Rows hold only their own time."),
    Column("module", Kind.TEXT, "module", "Its dotted path; the root's is empty.", brief=False),
    Column("subtree_before_us", Kind.MICROS, "before", "With its submodules.", brief=False),
    Column("subtree_after_us", Kind.MICROS, "after", "With its submodules.", brief=False),
    Column("subtree_delta_us", Kind.DELTA_MICROS, "delta", "With its submodules.", brief=False),
    delta.MATCHED,
)
LINE_COLUMNS = (
    *sides.COLUMNS,
    _SHARED,
    Column("label", Kind.TEXT, "line", "The file's name and the line's number."),
    Column("text", Kind.TEXT, "source", "The line as it was when it ran."),
    Column("file", Kind.TEXT, "file", "The file.", brief=False),
    Column("line", Kind.COUNT, "number", "The line's number.", brief=False),
    delta.MATCHED,
)


def layers(comparison: Comparison) -> View:
    """In the model's order, with a row for every module that has time in or below it."""
    own = _add_up(comparison, ["module"])
    placed = own[own["matched"]].set_index("module")
    classes = comparison.matching.eager.labelled.labels.classes
    subtree: dict[str, list[float]] = {}
    for module, before, after in placed[["before_us", "after_us"]].itertuples():
        for path in enclosing_paths(module):
            totals = subtree.setdefault(path, [0.0, 0.0])
            totals[:] = totals[0] + before, totals[1] + after
    order = {module: index for index, module in enumerate(classes)}
    modules = sorted(subtree, key=lambda module: _tree_position(module, order))
    rows = placed.reindex(modules).fillna(dict.fromkeys([*_FIGURES, "delta_us"], 0.0))
    rows = rows.assign(
        label=[f"{m or ROOT} {classes.get(m, '')}".rstrip() for m in modules],
        subtree_before_us=[subtree[module][0] for module in modules],
        subtree_after_us=[subtree[module][1] for module in modules],
        shared=rows["shared"].eq(True),
        matched=True,
    )
    lost = own[~own["matched"]].assign(label=UNMATCHED)
    lost = lost.assign(subtree_before_us=lost["before_us"], subtree_after_us=lost["after_us"])
    rows = pd.concat([rows.reset_index(names="module"), lost])
    rows["subtree_delta_us"] = rows["subtree_after_us"] - rows["subtree_before_us"]
    return _view("layers", LAYER_COLUMNS, rows, comparison)


def lines(comparison: Comparison) -> View:
    rows = _add_up(comparison, ["file", "line"]).sort_values(["file", "line"])
    labels, texts = [], []
    for file, line, matched in zip(rows["file"], rows["line"], rows["matched"], strict=True):
        place = SourceLocation() if pd.isna(file) else SourceLocation("", file, int(line))
        labels.append(file_and_line(place) or ("(no line)" if matched else UNMATCHED))
        texts.append(line_text(comparison, place))
    rows = rows.assign(label=labels, text=pd.array(texts, "string"))
    view = _view("lines", LINE_COLUMNS, rows, comparison)
    for place, wait in loader_waits(comparison).items():
        view = replace(view, caption=f"{view.caption}; {file_and_line(place)} also {wait}")
    return view


def loader_waits(comparison: Comparison) -> dict[SourceLocation, str]:
    """What the line that reads from a DataLoader costs. No kernel's time shows that."""
    timing = comparison.after.timing
    if not (timing and timing.loader and timing.loader.file):
        return {}
    wait_us = wall_time.data_wait_us(timing.backend)
    place = SourceLocation("", timing.loader.file, timing.loader.line)
    return {place: f"waits {duration(wait_us)} a step for data"} if wait_us else {}


def line_text(comparison: Comparison, place: SourceLocation) -> str | None:
    text = comparison.sources.get(place.file or "")
    found = text.split("\n")[place.line - 1 : place.line] if text and place.line else []
    return found[0].strip() if found else None


def _add_up(comparison: Comparison, keys: list[str]) -> pd.DataFrame:
    shares = comparison.matching.shares.rename(columns={"placed": "matched"})
    keys = ["matched", *keys]
    cell = shares.groupby(keys, dropna=False).ngroup()
    spans = (
        cell[shares["step_us"] > 0].groupby([shares["side"], shares["unit"]]).transform("nunique")
    )
    figures = {
        f"{side}_{suffix}": shares[column].where(shares["side"] == index, 0.0)
        for index, side in enumerate(("before", "after"))
        for column, suffix in (("step_us", "us"), ("kernels", "kernels"))
    }
    rows = shares.assign(**figures, shared=spans.reindex(shares.index, fill_value=1) > 1)
    rows = rows.groupby(keys, dropna=False, as_index=False).agg(
        dict.fromkeys(_FIGURES, "sum") | {"shared": "any"}
    )
    return rows.assign(delta_us=rows["after_us"] - rows["before_us"])


def _tree_position(module: str, order: dict[str, int]) -> list[tuple[int, str]]:
    return [(order.get(path, len(order)), path) for path in enclosing_paths(module)[1:]]


def _view(
    name: str, columns: tuple[Column, ...], rows: pd.DataFrame, comparison: Comparison
) -> View:
    caption = sides.caption(comparison, rows)
    return View.of(name, columns, rows, caption, delta.notices(comparison))
