"""The application, which wires the features together and has the keys that work everywhere."""

import os
from collections.abc import Sequence
from functools import partial

from textual.widget import Widget

from compiletui.tui.common.preferences import Preferences
from compiletui.tui.common.requests import AskForSource, OpenHistory, OpenPicker, require_source
from compiletui.tui.common.session import Session
from compiletui.tui.leaving import QuitDialog
from compiletui.tui.navigation import Navigator
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.app import BaseApp, PageRequest
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.drawing.glyphs import locale_is_utf8
from compiletui.tui.toolkit.drawing.themes import THEMES, Theme, choose_theme
from compiletui.tui.toolkit.page import Page


class Compiletui(BaseApp):
    """The TUI. It opens on `sources` (two are compared), the demo's runs, or else the picker."""

    TITLE = "compiletui"
    CSS_PATH = "layout.tcss"

    def __init__(self, sources: Sequence[str] = (), demo: bool = False) -> None:
        # A mistyped name is reported before the app takes over the terminal.
        for name in sources:
            require_source(name)
        super().__init__()
        self.session = Session()
        self.preferences = Preferences.load()
        self.colours = choose_theme(os.environ, self.console.color_system, self.preferences.theme)
        chosen = self.preferences.ascii_only
        self.ascii_only = not locale_is_utf8(os.environ) if chosen is None else chosen
        self._navigator = Navigator(self, self.session, self.preferences)
        self._first_page = partial(self._navigator.first_page, tuple(sources), demo)

    def get_default_screen(self) -> Page:
        return self._first_page()

    def on_mount(self) -> None:
        self.call_after_refresh(self._navigator.preload)

    def request(self, request: PageRequest) -> None:
        self._navigator.handle(request)

    def _restyle(self) -> None:
        self.preferences.save()
        for screen in self.screen_stack:
            for widget in screen.walk_children(Widget):
                widget.refresh()

    def _set_theme(self, theme: Theme) -> None:
        self.colours, self.preferences.theme = theme, theme.name
        self._restyle()

    @action("P", "new run", "Pick workloads and backends for a new run", footer=1)
    def pick(self) -> None:
        self.request(OpenPicker())

    @action("H", "history", "Open, compare or delete earlier runs", footer=1)
    def browse(self) -> None:
        self.request(OpenHistory())

    @action("o", "open", "Open a trace file, a folder of ranks or a run")
    def open_any(self) -> None:
        self.request(AskForSource())

    @action("T", "theme", "Choose a theme: dark, light, terminal or mono")
    def pick_theme(self) -> None:
        options = [
            Option(t.name, partial(self._set_theme, t), t.description) for t in THEMES.values()
        ]
        self.show(Menu("Theme", options, start=self.colours.name))

    @action("", "glyphs", "Switch between Unicode and ASCII drawing")
    def switch_glyphs(self) -> None:
        self.ascii_only = self.preferences.ascii_only = not self.ascii_only
        self._restyle()

    @action("ctrl+l", "repaint", "Repaint the screen", motion=True)
    def repaint(self) -> None:
        self.screen.refresh()

    @action("ctrl+z", "suspend", "Suspend to the shell; fg comes back")
    def to_shell(self) -> None:
        self.action_suspend_process()

    @action("q ctrl+c", "quit", "Quit", footer=5)
    def leave(self) -> None:
        live = self.session.live_runs()
        if live and not isinstance(self.screen, QuitDialog):
            self.show(QuitDialog(live))
        else:
            self.exit()
