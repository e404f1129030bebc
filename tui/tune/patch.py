"""The first screen of a script's tuning: its patch, edit by edit."""

import shlex
from functools import partial
from pathlib import Path

from textual.app import ComposeResult

from compiletui.errors import UsageError
from compiletui.nouns import capitalized
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.sources.patch import ENDINGS, export_patch
from compiletui.profiling.tuning.request import TuneRequest
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.views.runs.handover import Handover, ShownEdit
from compiletui.tui.common import diffs
from compiletui.tui.common.requests import StartTuning
from compiletui.tui.results.lines import NamesLines
from compiletui.tui.results.watcher import RunWatcher
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.file_name import ask_file_name
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.dialogs.waiting import ProgressDialog
from compiletui.tui.toolkit.drawing.spans import Line, abridged, indented, paragraphs, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.rows import Field, ListRows
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.document import Document
from compiletui.tui.toolkit.widgets.table import Table

_NO_PATCH = "There is no patch."
_TONES = {"good": Style.GOOD, "warn": Style.WARN, "": Style.PLAIN}
_MOST_HEADLINE_LINES = 4


class PatchTab(Tab, NamesLines):
    """The edits in a table. Their reasons and diffs are below, and scroll to the current one."""

    def __init__(self, watcher: RunWatcher) -> None:
        self.table = Table("Edits", classes="edits")
        self.changes = Document()
        super().__init__("Patch", self.table, self.changes)
        self.watcher = watcher
        self.handover: Handover | None = None
        self._explained: tuple[int | None, ...] | None = None
        self.show_placeholder("Loading…")

    def compose(self) -> ComposeResult:
        yield Banner(self._headline)
        yield from self.panes

    async def load(self) -> None:
        handover = await in_thread(lambda: Handover(Standings(self.watcher.source.run)))
        if self.handover is None or self.handover.edits != handover.edits:
            self._explained = None
        self.handover, self.warnings = handover, handover.candidates.warnings
        self.table.heading = "Edits, NOT verified" if handover.tone == "warn" else "Edits"
        self.table.show(_rows(handover.edits))
        self.changes.heading = "Why, and what changes" if handover.edits else "Not in a patch"
        self.table.display = bool(handover.edits)
        self.changes.display = bool(handover.edits or handover.unwritten)
        self.give_keys(self.pane if self.table.display else self.changes)

    def sync_panes(self) -> None:
        handover = self.handover
        if handover is None:
            return
        self.table.styles.height = 2 + len(handover.edits)
        explained = self.table.row, len(handover.unwritten)
        if explained == self._explained:
            return
        self._explained, current = explained, self.table.row or 0
        above = _described(handover.edits[:current], None, self.app.size.width - 2)
        content = partial(_explanation, handover, self.edit_here)
        self.changes.show(content, self._whole_diff(), top=len(above))

    def _headline(self, width: int) -> list[Line]:
        handover, width = self.handover, width - 2
        if handover is None:
            return []
        style = Style.STRONG | _TONES[handover.tone]
        lines = abridged(handover.headline, width, _MOST_HEADLINE_LINES, style)
        if handover.is_beaten:
            best = f"{handover.candidates.caption}. Press u for its code."
            lines = [*paragraphs(best, width, Style.STRONG), *lines]
        elif handover.tone == "good":
            lines += paragraphs("Your files are unchanged. Press e to export the patch.", width)
        else:
            lines += abridged(handover.obstacle_advice("Press R"), width, _MOST_HEADLINE_LINES)
        return indented(lines)

    @property
    def edit_here(self) -> ShownEdit | None:
        row = self.table.row
        return self.handover.edits[row] if self.handover and row is not None else None

    def place(self) -> SourceLocation | None:
        place = self.edit_here.offered.location if self.edit_here else None
        return place if place and place.file and place.line else None

    def _has_patch(self) -> bool:
        return bool(self.handover and self.handover.result)

    def _whole_diff(self) -> str | None:
        """None if the saved one would not apply."""
        result = self.handover.result if self.handover else None
        return result.trial.diff if result and not result.trial.is_masked else None

    @action(
        "e",
        "export",
        "Write the patch to a file, for `git apply`",
        footer=10,
        when=_has_patch,
        why_not=_NO_PATCH,
    )
    def export(self) -> None:
        def write(path: Path, force: bool) -> None:
            def work(progress: object) -> list[str]:
                return export_patch(self.watcher.source, path, force)

            def show_result(notes: list[str]) -> None:
                text = "\n\n".join([f"Wrote {path}.", *notes, "y copies that command."])
                command = shlex.join(["git", "apply", str(path)])
                self.app.show(TextDialog("Exported", partial(paragraphs, text), copies=command))

            self.app.show(ProgressDialog(f"Writing {path.name}", work, show_result))

        hint = "A file for `git apply`. Writing it changes none of your code."
        ask_file_name(self.app, "Export the patch", hint, "faster.patch", ENDINGS, write)

    @action("y", "copy", "Copy the whole patch", footer=8, when=_has_patch, why_not=_NO_PATCH)
    def copy(self) -> None:
        diff = self._whole_diff()
        if diff is None:
            raise UsageError(
                "The saved patch has secrets masked, so it would not apply. "
                "Press e to make it from your files."
            )
        self.app.copy(diff)

    @action(
        "space",
        "leave out",
        "Leave this edit out, and check the rest again",
        footer=9,
        when=lambda tab: tab.edit_here and not tab.edit_here.is_left_out,
        why_not="There is no edit to leave out.",
    )
    def leave_out(self) -> None:
        assert self.handover is not None
        assert self.edit_here is not None
        edit = self.edit_here.offered
        question = f"Leave out {edit.title}?"
        for other in self.handover.edits:
            if edit.name in other.offered.needs and not other.is_left_out:
                question += f" {capitalized(other.offered.title)} needs it, and goes too."
        self._check_again(question, (*self.handover.standings.tuning.left_out, edit.move))

    @action(
        "space",
        "take back",
        "Take this edit back, and check the patch again",
        footer=9,
        when=lambda tab: tab.edit_here and tab.edit_here.is_left_out,
    )
    def take_back(self) -> None:
        assert self.handover is not None
        assert self.edit_here is not None
        edit, standings = self.edit_here.offered, self.handover.standings
        assert standings.edits is not None
        others = tuple(
            each.name
            for each in standings.edits.search.offered
            if each.name in standings.tuning.left_out and each.move != edit.move
        )
        self._check_again(f"Take back {edit.title}?", others)

    def _check_again(self, question: str, without: tuple[str, ...]) -> None:
        plan = self.watcher.snapshot.plan
        assert self.handover is not None
        assert plan.script is not None
        self.watcher.source.run.require_repeatable()
        if self.watcher.snapshot.live:
            raise UsageError("The tuning is still going. Wait for it, or press x to stop it.")
        request = TuneRequest(resume=str(self.watcher.source.path), without=without)
        start = partial(self.app.request, StartTuning(request, in_place=True))
        cost = (
            f"for up to {self.handover.standings.tuning.budget_s:g} s; its writes are thrown away"
        )
        options = [Option("Run it", start, cost), Option("Cancel", lambda: None)]
        preface = (
            f"{question} The patch is then checked again.\n"
            f"$ {shlex.join(plan.script.arguments)}\nin {plan.directory}"
        )
        self.app.show(Menu("Run the script again?", options, preface))


def _rows(edits: list[ShownEdit]) -> ListRows[ShownEdit]:
    def field(name: str, help: str, cells: list[tuple[str, Style]], rank: int) -> Field:
        most = max([len(name), *(len(text) for text, _ in cells)])
        least = min(most, 24)
        return Field(name, name, lambda row, _: [cells[row]], least, most, rank=rank, help=help)

    places = [(file_and_line(edit.offered.location), Style.ACCENT) for edit in edits]
    titles = [(e.offered.title, Style.FAINT if e.is_left_out else Style.PLAIN) for e in edits]
    gains = [("left out", Style.WARN) if e.is_left_out else (e.gain, Style.PLAIN) for e in edits]
    about_gain = "On top of the edits that led at the time. Empty if it was never timed by itself."
    fields = [
        field("where", "The line that it is about.", places, 2),
        field("edit", "What it changes.", titles, 0),
    ]
    if any(text for text, _ in gains):
        fields.append(field("by itself", about_gain, gains, 1))
    return ListRows(edits, fields, lambda e: e.offered.name, lambda e: e.offered.title)


def _explanation(handover: Handover, current: ShownEdit | None, width: int) -> list[Line]:
    lines = _described(handover.edits, current, width)
    if handover.edits and handover.unwritten:
        lines.append([("Not in the patch", Style.WARN | Style.STRONG)])
    for notice in handover.unwritten:
        lines += paragraphs(f"! {capitalized(notice.message)}.", width, Style.WARN, hang=2)
    return lines


def _described(edits: list[ShownEdit], current: ShownEdit | None, width: int) -> list[Line]:
    lines: list[Line] = []
    for edit in edits:
        style = Style.STRONG | (Style.RESTING if edit == current else Style.PLAIN)
        note = " (left out)" if edit.is_left_out else ""
        lines += wrap([(capitalized(edit.offered.title), style), (note, Style.WARN)], width)
        lines += paragraphs(edit.offered.reason, width)
        lines += [*diffs.drawn(edit.offered.diff, width), []]
    return lines
