"""Earlier runs, or the recorded ones: open, compare and delete."""

import contextlib
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from compiletui.errors import InputError
from compiletui.profiling.runs import store
from compiletui.profiling.runs.run import Run
from compiletui.profiling.views.run_state import run_state
from compiletui.tui.common.requests import OpenSources
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.drawing.facts import listed
from compiletui.tui.toolkit.drawing.spans import Line, line
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.rows import Field, ListRows
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.document import Document
from compiletui.tui.toolkit.widgets.table import Table


@dataclass(frozen=True)
class HistoryEntry:
    """A run, with the texts that the list shows for it."""

    run: Run
    id: str
    when: str
    what: str
    cells: str
    device: str
    clock: str
    command: str

    @property
    def folder(self) -> str:
        return str(self.run.folder.path)

    @classmethod
    def read(cls, run: Run) -> "HistoryEntry":
        plan, cells, environment = run.plan, run.cells(), run.environment
        name = cells[0].plan.device if cells else ""
        device = environment.device(name) if environment else None
        try:
            when = f"{datetime.fromisoformat(plan.created).astimezone():%b %d %H:%M}"
        except ValueError:
            when = ""
        clock = "CPU time" if name == "cpu" else "GPU time"
        return cls(
            run,
            plan.id,
            when,
            what=plan.command.removeprefix("compiletui ").removeprefix("run "),
            cells=run_state(run),
            device=f"{device.model}, torch {environment.torch}" if device and environment else name,
            clock=clock if name else "",
            command=plan.command,
        )


class HistoryTab(Tab):
    """The list of runs, with the current one described below."""

    def __init__(self, demo: bool) -> None:
        self.table = Table("Recorded on a real GPU" if demo else "Your runs, newest first")
        self.detail = Document("Details", classes="detail")
        super().__init__("Runs", self.table, self.detail)
        self.table.when_empty = "No runs yet. Press P to start one, or o to open a trace."
        self.marked: HistoryEntry | None = None
        self._demo = demo
        self.show_placeholder("Loading…")

    async def load(self) -> None:
        records = await in_thread(partial(_records, self._demo))

        def field(name: str, title: str, least: int, rank: int, help: str) -> Field:
            def draw(row: int, width: int) -> Line:
                mark = name == "what" and self.marked and self.marked.id == records[row].id
                text = getattr(records[row], name), Style.PLAIN if name == "what" else Style.FAINT
                return line(("before: " if mark else "", Style.KEY), text)

            most = max([len(title), *(len(getattr(record, name)) for record in records)])
            return Field(
                name,
                title,
                draw,
                min(least, most),
                most if rank else most + 8,
                rank=rank,
                help=help,
            )

        fields = [
            field("id", "name", 20, 1, "What `compiletui open` and `report` know it by.")
            if self._demo
            else field("when", "started", 12, 1, "In local time."),
            field("what", "run", 34, 0, "Its command line, in short."),
            field("cells", "cells", 14, 2, "How many cells have each status."),
            field("clock", "times", 8, 3, "Whether its kernels ran on a GPU or on the CPU."),
            field("device", "device", 24, 4, "Where it ran."),
        ]
        self.table.show(
            ListRows(records, fields, lambda r: r.id, lambda r: f"{r.id} {r.what} {r.cells}")
        )

    @property
    def record(self) -> HistoryEntry | None:
        rows = self.table.rows
        return rows.item if isinstance(rows, ListRows) else None

    def sync_panes(self) -> None:
        if record := self.record:
            facts = [
                ("command", record.command),
                ("device", "; ".join(filter(None, (record.device, record.clock)))),
                ("cells", record.cells),
                ("id", record.id) if self._demo else ("folder", record.folder),
            ]
            self.detail.show(partial(listed, facts), top=self.detail.top)
        else:
            self.detail.show_placeholder("")

    @action("enter", "open", "Open this run", footer=9, when=lambda tab: tab.record)
    def open_run(self) -> None:
        if self.record:
            self.app.request(OpenSources((self.record.folder,)))

    @action(
        "c space",
        "compare",
        "Mark a run, then press again on a later one",
        footer=7,
        when=lambda tab: tab.record,
    )
    def compare(self) -> None:
        first, second = self.marked, self.record
        self.marked = second if first is None else None
        self.table.clear_line_cache()
        if first is None:
            self.app.say("Now move to the run to compare it with, and press c again.")
        elif second and first.id != second.id:
            self.app.request(OpenSources((first.folder, second.folder)))

    @action(
        "d delete",
        "delete",
        "Delete this run",
        footer=5,
        when=lambda tab: tab.record and not tab._demo,
        why_not="Only your own runs can be deleted, and none is selected.",
    )
    def delete(self) -> None:
        if record := self.record:
            options = [
                Option("Keep it", lambda: None),
                Option("Delete it", partial(self._delete, record)),
            ]
            preface = f"{record.command}\n{record.run.folder.path}"
            self.app.show(Menu("Delete this run's files?", options, preface))

    def _delete(self, record: HistoryEntry) -> None:
        async def job() -> None:
            await in_thread(partial(store.delete, record.run))
            self.marked = None
            # Closing the menu started a load, which may have listed the run before it went.
            self.app.jobs.cancel(self, "load")
            await self.load()
            self.app.say(f"Deleted {record.id}.")

        self.app.spawn(self, f"delete {record.id}", job, hold_keys=True)


class HistoryPage(Page):
    """The user's earlier runs or, for the demo, the recorded ones."""

    def __init__(self, demo: bool = False) -> None:
        super().__init__("Demo" if demo else "History", [HistoryTab(demo)])
        self.demo = demo

    def on_screen_resume(self) -> None:
        if not self.tab.panes[0].placeholder:
            self.tab.reload()


def _records(demo: bool) -> list[HistoryEntry]:
    records = []
    for run in store.recorded() if demo else store.saved():
        # One that was damaged or deleted since it was listed says why when opened by name.
        with contextlib.suppress(InputError):
            records.append(HistoryEntry.read(run))
    return records
