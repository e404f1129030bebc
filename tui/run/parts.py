"""Where a recorded job's step goes, by part and by line."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from compiletui.profiling.sources.runs import RunSource
from compiletui.tui.tables.tab import PlainViewTab
from compiletui.tui.toolkit import outside_editor
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.spans import Line
from compiletui.tui.toolkit.page import Page


class JobViewTab(PlainViewTab):
    """A view of the job as its author runs it, whose rows have source lines."""

    def __init__(self, label: str, source: RunSource, view: str) -> None:
        super().__init__(label, partial(source.job_view, view))
        self._directory = source.run.plan.directory

    @action(
        "E",
        "edit",
        "Open this row's line in $EDITOR",
        footer=8,
        when=lambda tab: tab.here("line"),
        why_not="No line is known for this row.",
    )
    def edit(self) -> None:
        file = Path(self._directory, self.here("file"))
        outside_editor.edit(self.app, file, int(self.here("line")))


def parts_page(source: RunSource, context: Sequence[Line]) -> Page:
    tabs = [JobViewTab("Parts", source, "breakdown"), JobViewTab("Python", source, "python")]
    return Page("where the step goes", tabs, context)
