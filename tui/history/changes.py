"""Two runs, cell by cell."""

from functools import partial

from compiletui.errors import UsageError
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.profiles.selection import swept_title, varying_params
from compiletui.profiling.views.table import View
from compiletui.tui.explorer.page import ExplorerPage
from compiletui.tui.explorer.subject import Subject, device_context
from compiletui.tui.tables.layouts import told_apart
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.tables.tab import PlainViewTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.waiting import ProgressDialog
from compiletui.tui.toolkit.drawing.facts import listed
from compiletui.tui.toolkit.drawing.spans import Line, line, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.widgets.document import Content

_FIGURES = {"status": "status", "speedup": "speed-up", "wall_us": "wall", "busy_us": "busy"}


class ChangesTab(PlainViewTab):
    """The `changes` view, with a row for each cell of two runs."""

    def describe(self, rows: ViewRows, row: int) -> Content:
        def text(name: str) -> str:
            return rows.text(row, name) or "-"

        title = [(f"{text('workload')} {text('params')} on {text('backend')}", Style.STRONG)]
        facts = [
            ("regressed" if rows.value(row, "judged") else "unknown", rows.text(row, "reason"))
        ]
        for name, label in _FIGURES.items():
            facts.append((label, f"{text(f'before_{name}')} → {text(f'after_{name}')}"))
        return lambda width: [*wrap(title, width), *listed(facts, width)]


class ChangesPage(Page):
    """Two runs compared, with the gate's verdict on each cell."""

    def __init__(self, before: RunProfiles, after: RunProfiles, view: View) -> None:
        def regressed(rows: ViewRows, row: int, width: int) -> Line:
            if not rows.value(row, "judged"):
                return [("unknown", Style.WARN)]
            return [("regressed", Style.BAD)] if rows.value(row, "regressed") else []

        swept, backends = varying_params(after.cells), tuple(view.frame["backend"])
        labels = tuple(
            swept_title(workload, params, swept)
            for workload, params in zip(view.frame["workload"], view.frame["params"], strict=True)
        )
        paired = "wall_us", "speedup", "busy_us"
        layout = TableLayout(
            ("workload", "backend", "regressed", "after_wall_us", "after_speedup", "after_busy_us"),
            optional=("after_wall_us", "after_speedup", "after_busy_us"),
            merged=tuple(f"before_{name}" for name in paired),
            name="workload",
            titles={"regressed": "gate"} | {f"after_{name}": _FIGURES[name] for name in paired},
            helps={f"after_{name}": "In the first run → in the second." for name in paired},
            painters={
                "workload": told_apart(labels),
                "backend": told_apart(backends),
                "regressed": regressed,
                **{f"after_{name}": partial(_change, name) for name in paired},
            },
            always=("regressed",),
        )
        self.changes = ChangesTab("Changes", lambda: view, layout)
        about = device_context(after.run, after.plan.cells[0].device)
        super().__init__(f"{before.plan.id} vs {after.plan.id}", [self.changes], about)
        self._runs = before, after

    @action(
        "enter",
        "why",
        "Explain how this cell changed between the two runs",
        footer=9,
        when=lambda page: page.changes.here("backend"),
    )
    def explain_cell(self) -> None:
        before, after = self._runs
        wanted = tuple(map(self.changes.here, ("workload", "params", "backend")))
        cell = next(
            c for c in after.cells if (c.plan.workload, c.plan.params, c.plan.backend) == wanted
        )
        subject = Subject.of_two_runs(before, after, cell)
        if not all(profile.has_trace for profile in subject.comparison.profiles):
            raise UsageError("This cell has no profile in one of the runs.")
        crumb = f"{cell.plan.workload} on {cell.plan.backend}"
        self.app.show(
            ProgressDialog(
                f"Reading {crumb}",
                lambda progress: subject.views(),
                lambda views: self.app.show(ExplorerPage(crumb, subject, views)),
            )
        )


def _change(figure: str, rows: ViewRows, row: int, width: int) -> Line:
    before, after = (rows.cell(row, f"{side}_{figure}") or "-" for side in ("before", "after"))
    return line((f"{before} → ", Style.FAINT), after)
