"""What every page about a profile can do."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from compiletui.profiling.report import contents, writing
from compiletui.tui.explorer.export import ask_and_export, ask_and_report
from compiletui.tui.explorer.subject import ShownSide, Subject
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.tab import Tab


class SubjectPage(Page):
    """A page about a subject, from which its trace or a report can be exported."""

    lasting_warnings = ("wrong",)

    def __init__(self, crumb: str, subject: Subject, tabs: Sequence[Tab]) -> None:
        super().__init__(crumb, tabs, subject.context)
        self.subject = subject

    @action("e", "export", "Export a Chrome trace for Perfetto, or a report", footer=6)
    def export(self) -> None:
        subject = self.subject

        def of(*sides: ShownSide) -> None:
            stem = subject.file_stem(sides)
            ask_and_export(self.app, stem, partial(subject.export_parts, sides), subject.steps)

        def write_report(path: Path, force: bool, _: object) -> None:
            names = subject.names.get(ShownSide.BEFORE, ""), subject.names[ShownSide.AFTER]
            writing.write_report(contents.of_comparison(subject.comparison, names), path, force)

        options = [
            Option(subject.names[side], partial(of, side), "its trace, for Perfetto")
            for side in (ShownSide.AFTER, ShownSide.BEFORE)
            if side in subject.names
        ]
        if subject.compared:
            options.append(
                Option("both", partial(of, *ShownSide), "in one file, with steps aligned")
            )
        report = partial(
            ask_and_report, self.app, subject.file_stem([ShownSide.AFTER]), write_report
        )
        options.append(Option("report", report, "a page to send, or Markdown for a pull request"))
        self.app.show(Menu("Export what?", [*self.own_exports(), *options]))

    def own_exports(self) -> list[Option]:
        """What only this kind of page can export."""
        return []
