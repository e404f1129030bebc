"""Where the backend departs from eager, as bisecting found it."""

from compiletui.profiling.views.cells import divergence
from compiletui.tui.explorer.subject import Subject
from compiletui.tui.explorer.view_tab import NamedViewTab
from compiletui.tui.results import cell_text
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.drawing.spans import Line, line, paragraphs, wrap
from compiletui.tui.toolkit.drawing.style import Style

_OUTCOMES = {"passed": Style.GOOD, "failed": Style.BAD, "needed": Style.WARN, "unknown": Style.WARN}


class DivergenceTab(NamedViewTab):
    """The `divergence` view, under the answer in words. The cursor starts on the culprit."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, "divergence", "Bisect")
        self._sentences: list[str] = []

    def fetch(self) -> ViewRows:
        def outcome(rows: ViewRows, row: int, width: int) -> Line:
            return [(rows.text(row, "outcome"), _OUTCOMES[rows.value(row, "outcome")])]

        def error(rows: ViewRows, row: int, width: int) -> Line:
            value = rows.value(row, "error")
            return [] if value is None else line(f"{value:.2g}")

        view, found = self.subject.view("divergence"), self.subject.profile().bisection
        self._sentences = divergence.sentences(found) if found else [view.caption]
        layout = TableLayout(
            columns=("outcome", "error", "place", "source"),
            optional=("source",),
            name="place",
            painters={"outcome": outcome, "error": error},
        )
        return ViewRows(view, layout)

    def loaded(self, rows: ViewRows) -> None:
        self.table.heading = "Each part, compiled alone"
        for row in range(len(rows.view.frame)):
            if rows.value(row, "first"):
                rows.select(row)

    def preface(self, width: int) -> list[Line]:
        state = self.subject.profile().state
        lines = wrap(line(*cell_text.status(state), f": {state.error or ''}"), width)
        if self.rows:
            lines += paragraphs("\n".join(self._sentences), width, Style.STRONG)
        return lines
