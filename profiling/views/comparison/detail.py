"""Drilling down: from a row of `delta` to its kernels, and from a kernel to its source and code."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.attribution.model import Attribution, Unit
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.kernels.generated import Code
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.text import ROOT, file_and_line
from compiletui.profiling.records.labels import Site, SourceLocation
from compiletui.profiling.views.comparison import places, wording
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.traces.kernels import kernels

SOURCE_COLUMNS = (
    Column("module", Kind.TEXT, "module", "The module that ran the line."),
    Column("label", Kind.TEXT, "line", "The file's name and the line's number."),
    Column("text", Kind.TEXT, "source", "The line as it was when it ran."),
    Column("file", Kind.TEXT, "file", "The file.", brief=False),
    Column("line", Kind.COUNT, "number", "The line's number.", brief=False),
)


@dataclass(frozen=True, eq=False)
class Fusion:
    """The kernels and source lines behind one row of `delta`."""

    before: View
    """The `kernels` view of this work alone."""
    after: View
    sources: View


@dataclass(frozen=True, eq=False)
class KernelSource:
    """Where a kernel came from."""

    sources: View
    """The lines behind a kernel, over all its calls."""
    code: Code | None
    """What Inductor generated for it, or the line that calls its library."""


def fusion(comparison: Comparison, *groups: int) -> Fusion:
    """The work of one row of `delta`, or of the several that a row of `folded` adds up."""
    matching = comparison.matching
    found = [matching.groups[group] for group in groups]
    before, after = (
        kernels(side.trace, side.rows_of([unit for group in found for unit in group.sides[index]]))
        for index, side in enumerate(matching.sides)
    )
    sources = _sources(comparison, [key.location for group in found for key in group.keys])
    return Fusion(before, after, sources)


def provenance(comparison: Comparison, name: str, baseline: bool = False) -> KernelSource:
    """The origin of the kernel with this full name, on the second side or on the baseline."""
    matching, profile = comparison.matching, comparison.before if baseline else comparison.after
    units = _units_running(matching.before if baseline else matching.after, name)
    found = [key.location for unit in units for key in unit.keys]
    # A node that Inductor rewrote may name a line where nothing runs, such as the function's `def`.
    ran = {key.location for unit in matching.eager.units for key in unit.keys}
    sources = _sources(comparison, sorted(found, key=lambda location: location not in ran))
    site = site_of(profile, name)
    return KernelSource(sources, profile.generated_code.kernel(site) if site else None)


def site_of(profile: Profile, name: str) -> Site | None:
    """The call in the generated code at which the kernel with this full name takes longest."""
    return next(
        (unit.site for unit in _units_running(profile.attribution, name) if unit.site), None
    )


def export_arguments(comparison: Comparison, baseline: bool = False) -> pd.DataFrame:
    """For each kernel of the cell, or of the baseline: its module, line and row of `delta`."""
    matching = comparison.matching
    side = matching.before if baseline else matching.after
    described: dict[Unit, dict[str, object]] = {}
    for number, group in enumerate(matching.groups):
        label = f"{number}: {wording.label_of([group], matching)}"
        for unit in group.before if baseline else group.after:
            where = [key.location for key in unit.keys]
            lines = dict.fromkeys(f"{place.file}:{place.line}" for place in where if place.file)
            described[unit] = {
                "module": ", ".join(dict.fromkeys(place.module for place in where)) or None,
                "source line": ", ".join(lines) or None,
                "fusion group": label,
            }
    table = pd.DataFrame([described.get(unit, {}) for unit in side.units])
    return table.iloc[side.unit].reset_index(drop=True)


def _units_running(side: Attribution, name: str) -> list[Unit]:
    """Those in which it takes longest come first."""
    timed = side.trace.timed
    weights: Counter[int] = Counter()
    for row in np.flatnonzero(timed["name"] == name).tolist():
        weights[int(side.unit[row])] += int(timed["dur_ns"].iloc[row])
    return [side.units[index] for index, _ in weights.most_common()]


def _sources(comparison: Comparison, found: list[SourceLocation]) -> View:
    rows: list[dict[str, object]] = [
        {
            "module": place.module or ROOT,
            "label": file_and_line(place),
            "text": places.line_text(comparison, place),
            "file": place.file,
            "line": place.line,
        }
        for place in dict.fromkeys(found)
    ]
    return View.of("sources", SOURCE_COLUMNS, rows)
