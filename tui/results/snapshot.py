"""A run at one moment, arranged as work by backend."""

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from compiletui.errors import InputError
from compiletui.profiling.analysis.wall_time import timing_warnings
from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.profiles.selection import (
    Selection,
    short_titles,
    swept_title,
    varying_params,
)
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views import formats
from compiletui.profiling.views.runs.summary import summary
from compiletui.profiling.views.table import View

Figures = dict[str, Any]
"""A cell's row of the summary view."""


@dataclass(frozen=True, eq=False)
class RunSnapshot:
    """A run's cells and their summary, as they were at one moment."""

    profiles: RunProfiles
    summary: View
    against: str
    live: bool
    warnings: tuple[Notice, ...]
    """The summary's warnings, with those about noisy timing last."""

    @classmethod
    def read(cls, source: RunSource, against: str = EAGER) -> "RunSnapshot":
        """It blocks, so call it on a thread."""
        live, profiles = source.run.live, source.profiles()
        titles = short_titles(profiles.cells)
        view = summary(profiles, Selection(against=against), lambda cell: titles[cell])
        noise = set()
        for cell in profiles.cells:
            with contextlib.suppress(InputError):  # The summary has warned of a damaged timing.
                noise |= {each.code for each in timing_warnings(profiles.profile(cell))}
        warnings = sorted(view.warnings, key=lambda warning: warning.code in noise)
        return cls(profiles, view, against, live, tuple(warnings))

    def updated(self, source: RunSource, against: str) -> "RunSnapshot":
        """Reads the run again, and returns this same snapshot if nothing has changed."""
        mine = self.against, self.live, self.plan, [cell.state for cell in self.cells]
        now = against, source.run.live, source.run.plan, [cell.state for cell in source.run.cells()]
        return self if now == mine else RunSnapshot.read(source, against)

    @property
    def plan(self) -> Plan:
        return self.profiles.plan

    @property
    def cells(self) -> list[Cell]:
        return self.profiles.cells

    @cached_property
    def figures(self) -> dict[str, Figures]:
        """Each cell's row of the summary, by the cell's id."""
        ids = (cell.plan.id for cell in self.cells)
        return dict(zip(ids, formats.records(self.summary), strict=True))

    @cached_property
    def backends(self) -> list[str]:
        return list(dict.fromkeys(cell.plan.backend for cell in self.cells))

    @cached_property
    def works(self) -> dict[str, dict[str, Cell]]:
        """The cells, grouped by `label` and then by backend."""
        found: dict[str, dict[str, Cell]] = {}
        for cell in self.cells:
            found.setdefault(self.label(cell), {})[cell.plan.backend] = cell
        return found

    def label(self, cell: Cell) -> str:
        """Names a cell's workload, with the parameters that the run sweeps."""
        return swept_title(cell.plan.workload, cell.plan.params, self.swept)

    def cell(self, cell_id: str) -> Cell | None:
        return next((cell for cell in self.cells if cell.plan.id == cell_id), None)

    def siblings(self, cell: Cell) -> dict[str, Cell]:
        return {c.plan.backend: c for c in self.profiles.same_work(cell)}

    @cached_property
    def swept(self) -> list[str]:
        return varying_params(self.cells)
