"""Findings, each with its evidence and its next step. They are sentences, so they wrap."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from compiletui.profiling.views import formats, units
from compiletui.profiling.views.table import View
from compiletui.tui.explorer.subject import ShowsSubject, Subject
from compiletui.tui.tables import saving
from compiletui.tui.toolkit import outside_editor
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, styled, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.pane import ScrollingPane

Finding = dict[str, Any]
"""A row of the `findings` view."""


class FindingsPane(ScrollingPane):
    """A list of findings with a cursor."""

    def __init__(self, trial: Callable[[Finding], Line] = lambda finding: []) -> None:
        """`trial` says what became of trying a finding's advice."""
        super().__init__("Findings")
        self.view: View | None = None
        self.items: list[Finding] = []
        self.cursor = 0
        self._trial = trial
        self._top = 0
        self._on_line: list[int] = []

    def show(self, view: View) -> None:
        self.view, self.items, self.placeholder = view, formats.records(view), None
        self.move_by(0)
        if not self.items:
            self.show_placeholder(self.when_empty(view))

    def when_empty(self, view: View) -> str:
        return f"{view.caption}."

    @property
    def finding(self) -> Finding | None:
        return self.items[self.cursor] if self.items and not self.placeholder else None

    def move_by(self, lines: int) -> None:
        self.cursor = max(0, min(self.cursor + lines, len(self.items) - 1))

    def click_at(self, x: int, y: int) -> bool:
        if 0 <= y < len(self._on_line):
            self.cursor = self._on_line[y]
        return False

    def title_note(self) -> Line:
        return [(f"{self.cursor + 1} of {len(self.items)}", Style.FAINT)]

    def legend(self) -> list[tuple[str, str]]:
        columns = self.view.columns if self.view else ()
        overlap = ("order", "The most time at stake first. Stakes overlap, so they do not add up.")
        return [*((column.title, column.help) for column in columns if column.brief), overlap]

    def body(self, width: int, height: int) -> list[Line]:
        blocks = [self.block(index, width - 2) for index in range(len(self.items))]
        self._top = min(self._top, self.cursor)
        while (
            self._top < self.cursor and sum(map(len, blocks[self._top : self.cursor + 1])) > height
        ):
            self._top += 1
        self._on_line = [n for n in range(self._top, len(blocks)) for _ in blocks[n]]
        return [row for block in blocks[self._top :] for row in block]

    def block(self, index: int, width: int) -> list[Line]:
        finding, here = self.items[index], index == self.cursor
        stake = finding["at_stake_us"]
        head = line(
            "▸" if here else " ",
            (finding["code"], Style.WARN),
            f"  {units.duration(stake)} at stake" if stake is not None else "",
            (f"  {finding['where']}" if finding["where"] else "", Style.ACCENT),
        )
        texts = [
            self._trial(finding),
            line(finding["message"]),
            [(f"→ {finding['advice']}", Style.FAINT)],
        ]
        rest = [line("  ", *row) for text in texts if text for row in wrap(text, width - 1)]
        return [
            styled(fit(head, width + 1), Style.CURSOR) if here and self.has_keys else head,
            *rest,
        ]

    @action("enter", "read", "Read this finding in full", footer=9, when=lambda pane: pane.finding)
    def read(self) -> None:
        index = self.cursor
        code = self.items[index]["try_code"]

        def content(width: int) -> list[Line]:
            rows = [part for row in highlight(f"\n{code}") for part in wrap(row, width - 1, 4)]
            return [*self.block(index, width - 1), *(rows if code else [])]

        self.app.show(TextDialog("Finding", content, self._text()))

    @action(
        "E",
        "edit",
        "Open this finding's line in $EDITOR",
        footer=5,
        when=lambda pane: pane.finding and pane.finding["line"],
        why_not="No line is known for this finding.",
    )
    def edit(self) -> None:
        finding = self.items[self.cursor]
        outside_editor.edit(self.app, Path(finding["file"]), finding["line"])

    @action("y", "copy", "Copy this finding", footer=2, when=lambda pane: pane.finding)
    def copy(self) -> None:
        self.app.copy(self._text())

    @action(
        "S ctrl+s",
        "save",
        "Save the findings as CSV, JSON or Markdown",
        when=lambda pane: pane.finding,
    )
    def save(self) -> None:
        if self.view:
            saving.save_view(self.app, self.view)

    def _text(self) -> str:
        finding = self.items[self.cursor]
        keys = ("code", "where", "message", "advice", "try_code")
        return "\n".join(finding[key] for key in keys if finding[key])


class FindingsTab(Tab, ShowsSubject):
    """The findings, on a tab of their own."""

    def __init__(self, subject: Subject) -> None:
        self.findings = FindingsPane()
        super().__init__("Findings", self.findings)
        self.subject = subject
        self.show_placeholder("Loading…")

    async def load(self) -> None:
        view = await in_thread(lambda: self.subject.view("findings"))
        self.findings.show(view)
        self.warnings = view.warnings
