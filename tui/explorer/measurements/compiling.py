"""What the compiler did: graphs, breaks and recompiles, and where its time went."""

from textual.app import ComposeResult
from textual.containers import Container

from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.views import formats
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.comparison.places import line_text
from compiletui.profiling.views.table import Kind, View
from compiletui.tui.explorer.subject import ShowsSubject, Subject
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.tables.tab import ViewTab
from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, paragraphs, text_of, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.document import Content, Document


class CompileTab(ViewTab, ShowsSubject):
    """The `compile` view above the compile time by phase."""

    has_own_layout = True

    def __init__(self, subject: Subject) -> None:
        super().__init__("Compile")
        self.phases = Document("Compile time by phase", classes="phases")
        self.panes.append(self.phases)
        self.table.when_empty = "This backend records no graphs or breaks."
        self.subject = subject

    def compose(self) -> ComposeResult:
        yield Banner(self._summary)
        yield self.table
        yield Container(self.detail, self.phases, classes="under")

    def _summary(self, width: int) -> list[Line]:
        caption = self.rows.view.caption if self.rows else ""
        return [line(" ", *row) for row in paragraphs(caption, width - 2, Style.STRONG)]

    def fetch(self) -> ViewRows:
        def kind(rows: ViewRows, row: int, width: int) -> Line:
            text = rows.text(row, "kind")
            return [(text, Style.FAINT if text == "graph" else Style.WARN)]

        def description(rows: ViewRows, row: int, width: int) -> Line:
            return line(rows.text(row, "description"))

        layout = TableLayout(
            name="description",
            painters={"kind": kind, "description": description},
            merged=("line",),
        )
        return ViewRows(self.subject.view("compile"), layout)

    async def load(self) -> None:
        await super().load()
        self.table.heading = "Breaks, costliest first; then recompiles and graphs"
        view = await in_thread(lambda: self.subject.view("phases"))
        self.phases.show(lambda width: _phases(view, width))

    def describe(self, rows: ViewRows, row: int) -> Content:
        file, number = rows.value(row, "file"), rows.value(row, "line")
        place = SourceLocation("", file, None if number is None else int(number))
        code = highlight(line_text(self.subject.comparison, place) or "")
        where = [(f"{file}:{rows.text(row, 'line')}", Style.FAINT)] if file else []
        return lambda width: [
            *(part for each in code if text_of(each) for part in wrap(each, width, 2)),
            *paragraphs(rows.value(row, "description") or "", width),
            *wrap(where, width),
        ]


def _phases(view: View, width: int) -> list[Line]:
    rows = formats.records(view)
    show_time = column_format(Kind.SECONDS, [row["seconds"] for row in rows])
    names = min(max((len(row["phase"]) for row in rows), default=0), width - 9)
    return [
        line(
            *fit(line(row["phase"]), names),
            f"{show_time(row['seconds']):>8} ",
            *(charts.bar(row["share"], width - names - 9) if width - names > 13 else []),
        )
        for row in rows
    ]
