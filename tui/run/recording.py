"""The tabs that only the run of a recorded script has."""

import shlex
from dataclasses import replace
from typing import cast

import pandas as pd
from textual.app import ComposeResult

from compiletui.errors import UsageError
from compiletui.profiling.records.state import Status
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.traces import ranks
from compiletui.tui.common.log import LogPane
from compiletui.tui.results import cell_text
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.results.watcher import OpenCell, RunWatcher
from compiletui.tui.run.grid import GridTab
from compiletui.tui.tables.ranks import RanksTab
from compiletui.tui.toolkit.drawing.glyphs import CRUMB
from compiletui.tui.toolkit.drawing.spans import Line, clip, indented, joined, line, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.widgets.canvas import Banner

_STAGES = ("starting", "compiling", "checking", "timing", "profiling", "labelling")
_OUTPUT_LINES = 100
_BACKEND = Column("backend", Kind.TEXT, "backend", "How the script was compiled.")


class ScriptGridTab(GridTab):
    """The grid, between the stage that the recording has reached and the script's last output."""

    def __init__(self, snapshot: RunSnapshot) -> None:
        super().__init__(snapshot)
        self.output = LogPane(
            "The script's output", snapshot.profiles.run.output, last=_OUTPUT_LINES
        )
        self.output.show_placeholder("")
        self.panes.append(self.output)
        self.add_class("script")

    def compose(self) -> ComposeResult:
        yield Banner(self._progress)
        yield from self.panes

    async def load(self) -> None:
        await self.output.load()

    def sync_panes(self) -> None:
        super().sync_panes()
        self.grid.styles.height = min(self.grid.rows.count, 6) + 2
        # Until a cell has figures, the output is what there is to read.
        cell = self.cell
        self.detail.display = cell is None or cell.state.status.finished
        if not self.pane.display:
            self.give_keys(self.grid)

    def _progress(self, width: int) -> list[Line]:
        snapshot, script = self.snapshot, self.snapshot.plan.script
        assert script is not None
        lines = [clip(line(("$ ", Style.FAINT), shlex.join(script.arguments)), width - 2)]
        if script.step:
            ranks = f", on {script.ranks} ranks" if script.ranks > 1 else ""
            lines += wrap(line(("A step is ", Style.FAINT), f"{script.step}{ranks}"), width - 2)
        running = [cell.state for cell in snapshot.cells if cell.state.status is Status.RUNNING]
        running = [state for state in running if state.phase != "waiting"]
        if running:
            lines.append(_stages(running[-1].phase or _STAGES[0]))
        for cell in snapshot.cells:
            lines += cell_text.compiling(cell, width - 2)
        return indented(lines)


def _stages(phase: str) -> Line:
    reached = _STAGES.index(phase) if phase in _STAGES else None
    if reached is None:
        return [(phase, Style.SELECTED)]
    styles = [*[Style.PLAIN] * reached, Style.SELECTED, *[Style.FAINT] * len(_STAGES)]
    return joined(([span] for span in zip(_STAGES, styles, strict=False)), CRUMB)


class JobRanksTab(RanksTab):
    """Every rank on every backend. A row opens the cell's page with that rank's profiles."""

    def __init__(self, watcher: RunWatcher) -> None:
        super().__init__(self._all_backends, watcher.source.path)
        self._watcher = watcher

    def _all_backends(self) -> View:
        cells = [cell for cell in self._watcher.snapshot.cells if cell.profiled]
        if not cells:
            raise UsageError("No cell has been profiled, so there is nothing to show for a rank.")
        views = {cell.plan.backend: self._watcher.source.ranks_view(cell) for cell in cells}
        frame = pd.concat(view.frame.assign(backend=name) for name, view in views.items())
        warnings = tuple(
            replace(warning, message=f"{name}: {warning.message}")
            for name, view in views.items()
            for warning in view.warnings
        )
        columns = (replace(c, brief=c.brief and c.name != "file") for c in ranks.COLUMNS)
        clock = "; communication is CPU time" if cells[0].plan.device == "cpu" else ""
        caption = f"Time per step on each rank, under the profiler{clock}"
        return View.of("ranks", (_BACKEND, *columns), frame, caption, warnings)

    def open_rank(self) -> None:
        number, backend = int(self.here("rank")), self.here("backend")
        page = cast(Page, self.screen)

        async def read() -> None:
            watcher = await in_thread(lambda: self._watcher.of_rank(number))
            watcher.start(self.app, self)
            cell = next(cell for cell in watcher.snapshot.cells if cell.plan.backend == backend)
            self.app.when_on_top(page, lambda: self.app.request(OpenCell(watcher, cell)))

        self.app.spawn(self, "rank", read, hold_keys=True)
