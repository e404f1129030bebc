"""Exporting a trace, a report or a reproducer, and getting it to the user's laptop."""

import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.report.writing import export_report
from compiletui.profiling.runs.jobs import Relay
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.sources.watched import WatchSource
from compiletui.profiling.trace.decode.scan import Progress
from compiletui.profiling.trace.export import serving
from compiletui.profiling.trace.export.writer import Part, export_trace
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.app import BaseApp
from compiletui.tui.toolkit.dialogs.dialog import Dialog
from compiletui.tui.toolkit.dialogs.file_name import ask_file_name
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.waiting import ProgressDialog
from compiletui.tui.toolkit.drawing.facts import listed
from compiletui.tui.toolkit.drawing.spans import Line, paragraphs


def ask_and_export(
    app: BaseApp, stem: str, parts: Callable[[], list[Part]], steps: Sequence[int] = ()
) -> None:
    def write(path: Path, force: bool) -> None:
        def work(progress: Callable[[float], None]) -> None:
            export_trace(parts(), path, steps=steps, force=force, progress=progress)

        app.show(
            ProgressDialog(f"Writing {path.name}", work, lambda _: app.show(ExportedDialog(path)))
        )

    hint = "A Chrome trace, for Perfetto or chrome://tracing. End the name in .gz to compress it."
    name = _file_name(stem, ".json.gz")
    ask_file_name(app, "Export the trace", hint, name, (".json", ".json.gz"), write)


def ask_and_report(app: BaseApp, stem: str, export: Callable[[Path, bool, Progress], None]) -> None:
    """`export` takes the path, whether to replace a file there, and a progress callback."""

    def write(path: Path, force: bool) -> None:
        def show_result(_: None) -> None:
            app.show(ExportedDialog(path, is_trace=False))

        app.show(ProgressDialog(f"Writing {path.name}", partial(export, path, force), show_result))

    hint = "One page that loads nothing, with source lines in it. End the name in .md for Markdown."
    ask_file_name(app, "Write a report", hint, _file_name(stem, ".html"), (".html", ".md"), write)


def ask_and_report_run(app: BaseApp, source: RunSource | WatchSource) -> None:
    ask_and_report(app, source.run.plan.id, partial(export_report, source, Selection()))


def ask_and_reproduce(
    app: BaseApp, stem: str, export: Callable[[Path, bool, Relay, bool], Sequence[str]]
) -> None:
    """`export` writes the script, and returns what its sender should know.

    It takes the path, whether to replace a file there, a relay, and whether real data may go in.
    """

    def write(path: Path, force: bool, real_data: bool) -> None:
        def work(progress: Progress) -> Sequence[str]:
            return export(path, force, lambda _: progress(0), real_data)

        def show_result(notes: Sequence[str]) -> None:
            app.show(ExportedDialog(path, is_trace=False, notes=notes))

        app.show(ProgressDialog(f"Writing and running {path.name}", work, show_result))

    def ask_about_data(path: Path, force: bool) -> None:
        options = [
            Option("No", partial(write, path, force, False), "its tensors are random"),
            Option("Yes", partial(write, path, force, True), "as with `export --real-data`"),
        ]
        preface = (
            "Some faults and kernels need the real values. Whoever gets the script then has them."
        )
        app.show(Menu("May it carry your weights and inputs?", options, preface))

    hint = "A script that needs only torch. The cell is run again to make it."
    name = _file_name(stem, ".py")
    ask_file_name(app, "Write a reproducer", hint, name, (".py",), ask_about_data)


def _file_name(stem: str, ending: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", stem) + ending


class ExportedDialog(Dialog):
    """Says how to get the file to the laptop, and serves it for as long as it is open."""

    widest = 120

    def __init__(self, path: Path, is_trace: bool = True, notes: Sequence[str] = ()) -> None:
        super().__init__("Exported")
        self._path, self.is_trace, self._notes = path, is_trace, notes
        self.server: serving.FileServer | None = None

    def content(self, width: int, most: int) -> list[Line]:
        facts = [("written", str(self._path)), ("on your laptop", serving.scp_line(self._path))]
        if self.server:
            facts[1] = ("on your laptop", self.server.ssh_line)
            facts.append(("then open", self.server.perfetto_link))
            facts.append(("serving", "on 127.0.0.1, until this box is closed"))
        said = paragraphs(self.message[0], width, self.message[1]) if self.message else []
        notes = [row for note in self._notes for row in paragraphs(note, width)]
        return [*listed(facts, width), *notes, *said][:most]

    def on_unmount(self) -> None:
        if self.server:
            threading.Thread(target=self.server.shutdown, daemon=True).start()

    @action("y", "copy command", "Copy the command for your laptop", footer=7)
    def copy_command(self) -> None:
        self.app.copy(self.server.ssh_line if self.server else serving.scp_line(self._path))

    @action("l", "copy link", "Copy the link", footer=7, when=lambda dialog: dialog.server)
    def copy_link(self) -> None:
        if self.server:
            self.app.copy(self.server.perfetto_link)

    @action(
        "s",
        "serve to Perfetto",
        "Serve it",
        footer=6,
        when=lambda box: box.is_trace and not box.server,
    )
    def serve(self) -> None:
        server = self.server = serving.serve(self._path)

        def run() -> None:
            with server:
                server.serve_forever()

        threading.Thread(target=run, daemon=True).start()

    @action("enter q", "done", "Close this box")
    def leave(self) -> None:
        self.close()
