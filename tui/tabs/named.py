"""Any view of the subject, laid out by its columns alone."""

from compiletui.tui import looks
from compiletui.tui.state.view_rows import ViewRows
from compiletui.tui.subject import Scope
from compiletui.tui.tabs.view import ViewTab


class NamedViewTab(ViewTab):
    def __init__(self, scope: Scope, view: str, label: str = "") -> None:
        super().__init__(label or view.capitalize())
        self.scope = scope
        self._view = view

    def fetch(self) -> ViewRows:
        subject = self.scope.subject
        view = subject.view(self._view)
        return ViewRows(view, looks.of(view, subject))
