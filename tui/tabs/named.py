"""Any view of the subject, laid out by its columns alone."""

from compiletui.tui import looks
from compiletui.tui.state.view_rows import ViewRows
from compiletui.tui.subject import Scope
from compiletui.tui.tabs.view import ViewTab


class NamedViewTab(ViewTab):
    def __init__(self, scope: Scope, view: str) -> None:
        super().__init__(view.capitalize())
        self.scope = scope
        self._view = view

    def fetch(self) -> ViewRows:
        subject = self.scope.subject
        view = subject.view(self._view)
        return ViewRows(view, looks.of(view, subject))
