"""Any view of the subject, laid out by its columns alone."""

from compiletui.tui.explorer import layouts
from compiletui.tui.explorer.subject import ShowsSubject, Subject
from compiletui.tui.tables.rows import ViewRows
from compiletui.tui.tables.tab import ViewTab


class NamedViewTab(ViewTab, ShowsSubject):
    """A tab for the subject's view of the given name."""

    def __init__(self, subject: Subject, view: str, label: str = "") -> None:
        super().__init__(label or view.capitalize())
        self.subject = subject
        self._view = view

    def fetch(self) -> ViewRows:
        subject = self.subject
        view = subject.view(self._view)
        return ViewRows(view, layouts.of(view, subject))
