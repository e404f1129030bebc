"""Bisecting a cell from its page."""

from collections.abc import Callable

from compiletui.profiling.runs import bisecting
from compiletui.profiling.runs.run import Cell, Run
from compiletui.tui.toolkit.app import BaseApp
from compiletui.tui.toolkit.dialogs.waiting import TrialsDialog


def bisect(app: BaseApp, run: Run, cell: Cell, then: Callable[[], None]) -> None:
    app.show(
        TrialsDialog(
            "Bisecting", lambda relay: bisecting.bisect(run, cell, relay), lambda _: then()
        )
    )
