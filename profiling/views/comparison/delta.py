"""Which of the baseline's kernels became which of the cell's."""

from collections.abc import Callable

from compiletui.profiling.analysis.attribution.model import Attribution, Unit
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.kernels.totals import by_kernel
from compiletui.profiling.analysis.matching.by_source import Matching
from compiletui.profiling.analysis.matching.folded import FoldedGroup
from compiletui.profiling.analysis.matching.groups import Basis, Group
from compiletui.profiling.analysis.text import ROOT
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.views.comparison import sides, wording
from compiletui.profiling.views.table import Column, Kind, View

MATCHED = Column(
    "matched", Kind.FLAG, "matched", "False for work that has no known counterpart.", brief=False
)
COLUMNS = (
    *sides.COLUMNS,
    Column("label", Kind.TEXT, "work", "Where it is in the model, and the operators."),
    Column("shapes", Kind.TEXT, "shapes", "An operator's input shapes, if it is matched by them."),
    Column("after_names", Kind.TEXT, "became", "The kernels of the second side."),
    Column("before_names", Kind.TEXT, "was", "The kernels of the first side.", brief=False),
    MATCHED,
    Column("by", Kind.TEXT, "by", "Matched by source, operator, kernel or family.", brief=False),
    Column(
        "basis",
        Kind.TEXT,
        "basis",
        "source or order: how it was matched. removed, added: the other side has no kernel for it.",
        brief=False,
    ),
    Column("shared", Kind.FLAG, "shared", "Whether it spans modules or lines.", brief=False),
    Column("phase", Kind.TEXT, "phase", "forward, backward or optimizer.", brief=False),
    Column("module", Kind.TEXT, "module", "The module that holds all of it.", brief=False),
    Column("file", Kind.TEXT, "file", "The file of its heaviest line.", brief=False),
    Column("line", Kind.COUNT, "line", "Its heaviest line in eager.", brief=False),
    Column("group", Kind.COUNT, "group", "Its number, as in exported traces.", brief=False),
)


FOLDED_COLUMNS = (
    *COLUMNS[:5],
    Column("repeats", Kind.COUNT, "layers", "How many layers this row adds up."),
    *COLUMNS[5:],
    Column("outlier", Kind.TEXT, "outlier", "A layer that takes far longer than its siblings."),
    Column("groups", Kind.OBJECT, "groups", "The rows of `delta` that it adds up.", brief=False),
)
_NOTABLE_OUTLIER = 0.002
"""The share of a step's time that a layer must exceed its siblings by, to be pointed out."""

Keep = Callable[[Group], bool]


def delta(comparison: Comparison, keep: Keep = lambda _: True) -> View:
    """A row for each group of matched work. `keep` chooses among groups matched by source."""
    if not comparison.by_source:
        return _by_name(comparison)
    rows = _Rows(comparison.matching)
    kept = [rows.of([group]) for group in comparison.matching.groups if keep(group)]
    return _view("delta", COLUMNS, kept, comparison)


def folded(comparison: Comparison, keep: Keep = lambda _: True) -> View:
    """`delta`, with the rows that differ only in a layer's number added up."""
    if not comparison.by_source:
        plain = _by_name(comparison)
        frame = plain.frame.assign(repeats=1)
        return View.of("folded", FOLDED_COLUMNS, frame, plain.caption, plain.warnings)
    matching = comparison.matching
    rows = _Rows(matching)
    kept = (FoldedGroup(list(filter(keep, each.groups))) for each in matching.folded)
    found = [
        rows.of(each.groups) | {"outlier": _outlier(each, comparison)}
        for each in kept
        if each.groups
    ]
    return _view("folded", FOLDED_COLUMNS, found, comparison)


def _view(
    name: str, columns: tuple[Column, ...], rows: list[dict[str, object]], comparison: Comparison
) -> View:
    frame = sides.largest_first(View.of(name, columns, rows).frame)
    return View.of(name, columns, frame, sides.caption(comparison, frame), notices(comparison))


def _outlier(folded: FoldedGroup, comparison: Comparison) -> str | None:
    matching = comparison.matching
    for side in (1, 0):
        times = {group: matching.micros(group)[side] for group in folded.groups}
        if found := folded.outlier(times.__getitem__):
            group, ratio = found
            excess_us = times[group] * (1 - 1 / ratio)
            if excess_us > _NOTABLE_OUTLIER * comparison.profiles[side].totals.busy_us:
                layer = wording.module_of([group]) or ROOT
                return f"{layer} takes {ratio:.1f}x its siblings' time in {comparison.names[side]}"
    return None


def _by_name(comparison: Comparison) -> View:
    rows = sides.side_by_side(comparison, comparison.name_matches)
    rows["matched"] = (rows["before_kernels"] > 0) & (rows["after_kernels"] > 0)
    rows["shapes"] = rows["shapes"].where(rows["shapes"] != "")
    caption = sides.caption(comparison, rows)
    return View.of("delta", COLUMNS, rows, caption, sides.warnings_of(comparison))


def notices(comparison: Comparison) -> tuple[Notice, ...]:
    matching = comparison.matching
    found = list(sides.warnings_of(comparison))
    if matching.by_order:
        message = "The backend gives no provenance, so its work is matched by operator and order."
        found.append(Notice("matched-by-order", message))
    lost = [matching.micros(group) for group in matching.groups if group.basis is Basis.UNMATCHED]
    for index, (name, side) in enumerate(zip(comparison.names, matching.sides, strict=True)):
        share = sum(micros[index] for micros in lost) / (sum(side.step_us.values()) or 1)
        if share > 0.01:
            message = f"{share:.0%} of {name}'s {side.trace.clock} is unmatched."
            found.append(Notice("unmatched", message))
    return tuple(found)


class _Rows:
    """Makes the row of one group, or of the groups of several layers."""

    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self._numbers = {group: number for number, group in enumerate(matching.groups)}
        self._kernels = [_kernels_by_unit(side) for side in matching.sides]

    def of(self, groups: list[Group]) -> dict[str, object]:
        matching = self._matching
        costliest = max(groups, key=lambda group: max(matching.micros(group)))
        before, after = map(sum, zip(*map(matching.micros, groups), strict=True))
        row: dict[str, object] = {
            "label": wording.label_of(groups, matching),
            "before_us": before,
            "after_us": after,
            "delta_us": after - before,
            "matched": costliest.basis is not Basis.UNMATCHED,
            "by": "source",
            "basis": costliest.basis.value,
            "shared": len({key.location for key in costliest.keys}) > 1,
            "group": self._numbers[costliest],
            "groups": [self._numbers[group] for group in groups],
            "repeats": len(groups),
        }
        for index, (name, side) in enumerate(zip(("before", "after"), matching.sides, strict=True)):
            units = [unit for group in groups for unit in group.sides[index]]
            row[f"{name}_kernels"] = sum(side.kernels[unit] for unit in units)
            calls = (call for unit in costliest.sides[index] for call in self._kernels[index][unit])
            row[f"{name}_names"] = wording.listed(calls, side.trace.step_count)
        if key := matching.eager_times.heaviest(costliest.keys):
            row |= {"phase": key.phase.value, "module": wording.module_of(groups)}
            row |= {"file": key.location.file, "line": key.location.line}
        return row


def _kernels_by_unit(side: Attribution) -> dict[Unit, list[tuple[str, float]]]:
    """The short name and duration of each kernel that a unit launched, over all steps."""
    kernels, timed = by_kernel(side.trace), side.trace.timed
    short = dict(zip(kernels["name"], kernels["short_name"], strict=True))
    found: dict[Unit, list[tuple[str, float]]] = {}
    for index, name, ns in zip(side.unit.tolist(), timed["name"], timed["dur_ns"], strict=True):
        found.setdefault(side.units[index], []).append((short[name], ns))
    return found
