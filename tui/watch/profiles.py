"""The profiles of a watched job: open one, or compare two."""

from collections.abc import Callable

from compiletui.profiling.views.table import View
from compiletui.tui.common.requests import OpenSources
from compiletui.tui.tables.tab import PlainViewTab
from compiletui.tui.toolkit.actions import action


class ProfilesTab(PlainViewTab):
    """The `profiles` view."""

    def __init__(self, view: Callable[[], View]) -> None:
        super().__init__("Profiles", view)
        self.table.when_empty = "There is no profile yet. While the job runs, p takes one."
        self._marked: str | None = None

    def _folder(self) -> str | None:
        folder: str | None = self.here("path")
        return None if self.here("error") else folder

    @action("enter", "open", "Open this profile", footer=9, when=_folder)
    def open_profile(self) -> None:
        self.app.request(OpenSources((self.here("path"),)))

    @action(
        "c space", "compare", "Mark a profile, then press again on another", footer=8, when=_folder
    )
    def compare(self) -> None:
        first, second = self._marked, self.here("path")
        self._marked = second if first is None else None
        if first is None:
            self.app.say("Now move to the profile to compare it with, and press c again.")
        elif first != second:
            self.app.request(OpenSources((first, second)))
