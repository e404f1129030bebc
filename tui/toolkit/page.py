"""A full screen: breadcrumb, tabs, the current tab's panes, a status line and the keys."""

import itertools
import textwrap
from collections.abc import Callable, Collection, Sequence
from functools import partial

from textual.app import ComposeResult

from compiletui.nouns import counted
from compiletui.tui.toolkit.actions import action, why_unavailable
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.drawing.facts import listed
from compiletui.tui.toolkit.drawing.spans import Line, indented, line, paragraphs, spread, width_of
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.editor import Editor
from compiletui.tui.toolkit.help import help_text
from compiletui.tui.toolkit.screen import BaseScreen
from compiletui.tui.toolkit.tab import PageWarning, Tab
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.chrome import (
    Button,
    ButtonRow,
    breadcrumb,
    key_buttons,
    tab_buttons,
)
from compiletui.tui.toolkit.widgets.pane import Pane

MOST_TABS = 9
CHROME_LINES = 4
"""The breadcrumb, the tabs, the status line and the keys."""
_TYPING_KEYS: list[Button] = [
    ("enter", line(" ", ("enter", Style.KEY), " keep ")),
    ("escape", line(" ", ("esc", Style.KEY), " cancel ")),
]


class Page(BaseScreen):
    """A full screen with numbered tabs."""

    in_trail = True
    """Whether the breadcrumb names it, and Esc comes back to it."""

    lasting_warnings: Collection[str] = ()
    """The codes of the warnings that are spelled out on every tab."""

    def __init__(self, crumb: str, tabs: Sequence[Tab], context: Sequence[Line] = ()) -> None:
        super().__init__()
        self.crumb = crumb
        self.context = list(context)
        """What the right end of the header says, most important first."""
        self.tabs = list(tabs)
        self.tab = self.tabs[0]
        self._typing: tuple[Pane, Editor] | None = None

    def compose(self) -> ComposeResult:
        yield Banner(self._header)
        if len(self.tabs) > 1:
            yield ButtonRow(self._tab_buttons)
        for tab in self.all_tabs():
            tab.display = tab is self.tab
            yield tab
        yield Banner(self._status, most=6)
        yield ButtonRow(self._key_buttons, Style.BAND)

    def all_tabs(self) -> Sequence[Tab]:
        """Returns `tabs`, and any others that may take the place of one later."""
        return self.tabs

    def owners(self) -> list[object]:
        return [self.tab.pane, self.tab, self, self.app]

    def warnings(self) -> tuple[PageWarning, ...]:
        return self.tab.warnings

    def shows_itself(self, warning: PageWarning) -> bool:
        """Says whether a pane spells this warning out, so that the status line need not."""
        return False

    def show_tab(self, tab: Tab) -> None:
        self.tab.display = False
        self.tab, tab.display = tab, True

    def redraw(self) -> None:
        self.tab.ensure_loaded()
        self.tab.sync_panes()
        super().redraw()

    def on_resize(self) -> None:
        self.tab.sync_panes()

    def give_keys(self, pane: Pane) -> None:
        if pane in self.tab.panes:
            self._typing = None
            self.tab.give_keys(pane)

    def start_search(self, pane: Pane) -> None:
        self._typing = pane, Editor()

    def paste(self, text: str) -> None:
        if self._typing:
            pane, editor = self._typing
            editor.insert(text)
            pane.search(editor.text)

    def press(self, key: str) -> None:
        if self._typing:
            self._type(key, *self._typing)
        elif key in list("123456789")[: len(self.tabs)]:
            self.show_tab(self.tabs[int(key) - 1])
        else:
            super().press(key)

    def unused_key(self, key: str) -> None:
        if self._typing:
            return
        if key.isdigit() and key != "0":
            reason = f"This page has {counted(len(self.tabs), 'tab')}."
        else:
            reason = why_unavailable(self.owners(), key)
        self.app.say(reason, Style.FAINT)

    def _type(self, key: str, pane: Pane, editor: Editor) -> None:
        if key in ("enter", "tab"):
            self._typing = None
        elif key == "escape" or (key == "backspace" and not editor.text):
            self._typing = None
            pane.search("")
        elif not editor.press(key):
            super().press(key)
        elif editor.text != pane.search_text:
            pane.search(editor.text)

    def _trail(self) -> list[str]:
        below = itertools.takewhile(lambda screen: screen is not self, self.app.screen_stack)
        return [page.crumb for page in below if isinstance(page, Page) and page.in_trail]

    def _header(self, width: int) -> list[Line]:
        return [breadcrumb(["compiletui", *self._trail(), self.crumb], self.context, width)]

    def _tab_buttons(self, width: int) -> list[Button]:
        return tab_buttons([tab.label for tab in self.tabs], self.tabs.index(self.tab), width)

    def _key_buttons(self, width: int) -> list[Button]:
        return _TYPING_KEYS if self._typing else key_buttons(self.available(), width)

    def _status(self, width: int) -> list[Line]:
        if self._typing:
            return [line((" /", Style.KEY), *self._typing[1].draw(width - 3))]
        if self.message:
            text, style = self.message
            return indented(paragraphs(text, width - 2, style))
        return [self._warning_line(width)]

    def _warning_line(self, width: int) -> Line:
        """Spells out a warning on the tab where it first comes up. After that it names its code."""
        warnings, said = self.warnings(), self.app.warnings_said
        if not warnings:
            return []
        codes = list(dict.fromkeys(warning.code for warning in warnings))
        key = line(("!", Style.KEY), f" read all {len(codes)} " if codes[1:] else " read ")
        for warning in warnings:
            is_due = (
                said.get(warning, self.tab) is self.tab or warning.code in self.lasting_warnings
            )
            if self.shows_itself(warning):
                said.setdefault(warning, self.tabs[0])
            elif is_due:
                said[warning] = self.tab
                # It is cut between words, so that "within 11%" never reads "within 1…".
                room = max(width - width_of(key) - 2, 16)
                text = textwrap.shorten(f"warning: {warning.message}", room, placeholder=" …")
                return spread([(f" {text}", Style.WARN)], key, width)
        return spread([(f" warnings: {', '.join(codes)}", Style.FAINT)], key, width)

    @action(
        "escape",
        "back",
        "Go back",
        footer=8,
        when=_trail,
        why_not="This is the first page. Press q to quit.",
    )
    def go_back(self) -> None:
        self.app.back()

    @action(
        "!",
        "warnings",
        "Read the warnings in full",
        when=lambda page: page.warnings(),
        why_not="There are no warnings here.",
    )
    def read_warnings(self) -> None:
        by_code: dict[str, list[str]] = {}
        for warning in self.warnings():
            by_code.setdefault(warning.code, []).append(warning.message)
        facts = [
            ("" if index else code, message)
            for code, messages in by_code.items()
            for index, message in enumerate(messages)
        ]
        self.app.show(TextDialog("Warnings", lambda width: listed(facts, width)))

    @action(": ctrl+p", "commands", "Search everything that can be done here", footer=1)
    def open_palette(self) -> None:
        options = [
            Option(offer.action.help, offer.perform, key=" ".join(offer.key_names[:1]))
            for offer in self.available()
            if not offer.action.motion and offer.perform != self.open_palette
        ]
        options += [
            Option(f"Show the {tab.label} tab", partial(self.show_tab, tab), key=str(number))
            for number, tab in enumerate(self.tabs, 1)
            if tab is not self.tab
        ]
        self.app.show(Menu("Commands", options))

    @action("? f1", "help", "Explain this pane's keys and columns", footer=10)
    def open_help(self) -> None:
        content = help_text(self.available(), self.tab.pane.legend(), len(self.tabs))
        self.app.show(TextDialog(f"Help: {self.tab.pane.heading or self.tab.label}", content))


PageMaker = Callable[[], Page]
"""What a thread that reads files returns, since widgets must be made on the event loop."""
