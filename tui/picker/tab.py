"""The picker's three lists, and what the keys do to the choice."""

from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Container

from compiletui.profiling import backends, shell
from compiletui.profiling.runs import planning
from compiletui.tui.common.backend_options import BackendOptions
from compiletui.tui.picker import entries, options, scripts
from compiletui.tui.picker.choice import Choice, check_workload
from compiletui.tui.picker.entries import Entry, EntryKind
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.prompt import Prompt
from compiletui.tui.toolkit.drawing.spans import Line, indented, line, paragraphs, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.editor import path_completions
from compiletui.tui.toolkit.rows import ListRows
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.table import Table
from compiletui.workloads import files
from compiletui.workloads.catalogue import CATALOGUE

_ON_OPTIONS = (EntryKind.PARAMETER, EntryKind.SETTING)


class PickTab(Tab):
    """The lists of workloads, backends and options, above the equivalent command line."""

    def __init__(self, choice: Choice, devices: Callable[[], list[tuple[str, str]]]) -> None:
        self.workloads = Table("Workloads", "workloads", titles=False)
        self.backends = Table("Backends", "backends", titles=False)
        self.options = Table("Options", "options", titles=False)
        super().__init__("Pick", self.workloads, self.backends, self.options)
        self.choice = choice
        self.cell_count: Line = []
        """How many cells the choice makes, or what is wrong with it."""
        self._devices = devices
        self._own_workloads = [name for name in choice.workloads if name not in CATALOGUE]
        self._own_backends = list(choice.backends)
        self._folded = entries.folded_at_first(choice)
        self.sync_panes()
        first = choice.script or choice.suite or next(iter(choice.workloads), next(iter(CATALOGUE)))
        self._go_to(self.workloads, first)
        self._go_to(self.backends, next(iter(choice.backends), backends.DEFAULT[0]))

    def compose(self) -> ComposeResult:
        yield Container(*self.panes, classes="row")
        yield Banner(self._summary)

    def sync_panes(self) -> None:
        folded = set() if self.workloads.rows.query else self._folded
        listed = entries.workload_entries(self.choice, self._own_workloads, folded)
        self.workloads.show(entries.rows_of(listed))
        self.backends.show(
            entries.rows_of(entries.backend_entries(self.choice, self._own_backends))
        )
        self.options.show(entries.rows_of(entries.option_entries(self.choice)))
        # While filtering, the cursor skips a group's own line for its first member.
        rows = self.workloads.rows
        if rows.query and (entry := self._entry(self.workloads)) and entry.what is EntryKind.GROUP:
            rows.move_to(rows.cursor + (rows.cursor == 0))

    @property
    def entry(self) -> Entry | None:
        return self._entry(self.pane)

    def pick_under_cursor(self) -> None:
        """Picks the workload under the cursor, for a user who runs with nothing picked."""
        entry = self._entry(self.workloads)
        if entry and entry.what in (EntryKind.WORKLOAD, EntryKind.SUITE, EntryKind.SCRIPT):
            self._toggle(entry)

    def _entry(self, pane: object) -> Entry | None:
        rows = pane.rows if isinstance(pane, Table) else None
        return rows.item if isinstance(rows, ListRows) else None

    def _go_to(self, table: Table, name: str) -> None:
        if isinstance(rows := table.rows, ListRows):
            rows.select(next((n for n, e in enumerate(rows.items) if e.name == name), None))

    def _reveal(self, table: Table, name: str) -> None:
        """Puts the cursor on an entry that has just been added."""
        table.search("")
        self.sync_panes()
        self._go_to(table, name)

    def _summary(self, width: int) -> list[Line]:
        """Two lines on the entry under the cursor, and two to four on the whole choice."""
        about = paragraphs(self.entry.about if self.entry else "", width - 2, Style.FAINT)
        command = list(self.cell_count)
        if not self.choice.is_empty:
            command += line("  $ ", (self.choice.command_line(), Style.STRONG))
        lines = _padded(about[:2], 2) + _padded(wrap(command, width - 2, 2)[:4], 2)
        return [[("─" * (width - 1), Style.RULE)], *indented(lines)]

    def _toggle(self, entry: Entry) -> None:
        if entry.what is EntryKind.WORKLOAD:
            self.choice.toggle_workload(entry.name)
        elif entry.what is EntryKind.SCRIPT:
            self.choice.toggle_script(entry.name)
        elif entry.what is EntryKind.SUITE:
            self.choice.toggle_suite(entry.name)
        else:
            self.choice.toggle_backend(entry.name)

    def _toggle_group(self, group: str) -> None:
        members = entries.groups(self.choice, self._own_workloads)[group]
        names = [member.name for member in members if member.what is EntryKind.WORKLOAD]
        missing = [name for name in names if name not in self.choice.workloads]
        for name in missing or names:
            self.choice.toggle_workload(name)

    def _add_workload(self, name: str) -> None:
        if name not in (*CATALOGUE, *self._own_workloads):
            self._own_workloads.append(name)
        if name not in self.choice.workloads:
            self.choice.toggle_workload(name)
        self._reveal(self.workloads, name)

    def _check_backend(self, text: str) -> str:
        (name, *_) = planning.backend_names([text], self.choice.probe)
        if files.is_file(path := backends.BackendSpec.parse(name).name):
            files.locate(path)
        return name

    def _add_backend(self, text: str) -> None:
        name = self._check_backend(text)
        self._own_backends.append(name)
        if name not in self.choice.backends:
            self.choice.toggle_backend(name)
        self._reveal(self.backends, name)

    def _on_option(self) -> bool:
        return self.entry is not None and self.entry.what in _ON_OPTIONS

    @action("enter space", "edit", "Change this option", footer=9, when=_on_option)
    def edit(self) -> None:
        if self.entry and self.entry.what is EntryKind.PARAMETER:
            options.edit_parameter(self.app, self.choice, self.entry.name)
        elif self.entry:
            options.edit_setting(self.app, self.choice, self.entry.name, self._devices())

    @action(
        "backspace delete",
        "default",
        "Set this option back to its default",
        when=_on_option,
        why_not="Only an option has a default. Press x to clear all that is picked.",
    )
    def reset(self) -> None:
        if entry := self.entry:
            chosen = (
                self.choice.params if entry.what is EntryKind.PARAMETER else self.choice.settings
            )
            chosen.pop(entry.name, None)

    @action(
        "enter",
        "fold",
        "Fold or unfold this group",
        footer=9,
        when=lambda tab: tab.entry and tab.entry.what is EntryKind.GROUP,
    )
    def fold(self) -> None:
        if self.entry:
            self._folded ^= {self.entry.group}

    @action("space enter", "select", "Pick this, or drop it", footer=9, when=lambda tab: tab.entry)
    def select(self) -> None:
        entry = self.entry
        if entry is None:
            return
        if entry.what is EntryKind.GROUP:
            self._toggle_group(entry.group)
        elif entry.what is EntryKind.NEW_SCRIPT:
            self.ask_for_script()
        elif entry.what is EntryKind.NEW_WORKLOAD:
            self.ask_for_workload()
        elif entry.what is EntryKind.NEW_BACKEND:
            ask = Prompt(
                "A backend",
                entry.about,
                self._add_backend,
                check=self._check_backend,
                complete=path_completions,
            )
            self.app.show(ask)
        else:
            self._toggle(entry)

    @action(
        "+",
        "options",
        "Add this backend with options, such as what to compile",
        footer=7,
        when=lambda tab: tab.entry and tab.entry.what is EntryKind.BACKEND,
        why_not="Move to a backend first: + adds it with options.",
    )
    def add_with_options(self) -> None:
        if self.entry:
            settings = self.choice.probe.inductor_options
            BackendOptions(self.app, self.entry.name, self._add_backend, settings).show()

    @action("c", "your script", "Record a command of your own, such as python train.py", footer=6)
    def ask_for_script(self) -> None:
        def add(text: str) -> None:
            name, self.choice.script = self.choice.scripts.add(text), None
            self.choice.toggle_script(name)
            self._reveal(self.workloads, name)

        entry = self._entry(self.workloads)
        start = entry.name if entry and entry.what is EntryKind.SCRIPT else self.choice.script
        ask = Prompt(
            "Your own script",
            entries.SCRIPT_HINT,
            add,
            text=start or "",
            check=lambda text: shell.check_command(scripts.parse_command(text)),
            complete=scripts.last_word_completions,
        )
        self.app.show(ask)

    @action("f", "your file", "Add a file of your own, or a model by its library's name", footer=4)
    def ask_for_workload(self) -> None:
        hint = (
            "FILE.py[:FUNCTION], where the function (by default `workload`) returns "
            "(model, inputs). Or torchvision:NAME, timm:NAME or hf:NAME."
        )
        ask = Prompt(
            "Your own model",
            hint,
            self._add_workload,
            check=check_workload,
            complete=path_completions,
        )
        self.app.show(ask)

    @action("x", "clear", "Drop everything that is picked")
    def clear_choice(self) -> None:
        self.choice.clear()

    @action("right l", "next list", "Move to the next list", motion=True)
    def right(self) -> None:
        self.next_pane()

    @action("left h", "previous list", "Move to the previous list", motion=True)
    def left(self) -> None:
        self.previous_pane()


def _padded(lines: list[Line], least: int) -> list[Line]:
    return lines + [[]] * (least - len(lines))
