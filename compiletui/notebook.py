"""Showing in a Jupyter cell how long work is going. Anywhere else it shows nothing."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from compiletui.errors import InputError
from compiletui.profiling.report import progress, writing
from compiletui.profiling.report.progress import ProgressPart
from compiletui.profiling.runs.run import Cell, Run

_REDRAW_S = 1.0
"""Drawing more often would take the processor from cells that are being timed."""


class ProgressDisplay:
    """One output of the notebook's cell, which is drawn again as the work goes on."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._drawn_at = -_REDRAW_S
        self._handle: Any = None
        self.run: Run | None = None

    def say(self, doing: str) -> None:
        if self._is_due():
            self._draw(ProgressPart(doing))

    def announce(self, doing: str) -> None:
        """For a stage in which nothing will be drawn again."""
        self._drawn_at = -_REDRAW_S
        self.say(doing)

    def show_cells(self, cells: Sequence[Cell]) -> None:
        if self.run and self._is_due():
            with contextlib.suppress(InputError):  # The result will say what is damaged.
                self._draw(progress.of_run(self.run, cells))

    def end(self, text: str = "") -> None:
        """Leaves only this text."""
        if self._handle:
            self._handle.update({"text/plain": text, "text/html": writing.as_text(text)}, raw=True)

    def _is_due(self) -> bool:
        return _is_in_a_kernel() and time.monotonic() - self._drawn_at >= _REDRAW_S

    def _draw(self, part: ProgressPart) -> None:
        self._drawn_at = time.monotonic()
        html = writing.progress_html(part, self._drawn_at - self._began)
        forms = {"text/plain": part.doing, "text/html": html}
        if self._handle:
            self._handle.update(forms, raw=True)
        else:
            self._handle = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)


@contextlib.contextmanager
def showing_progress(doing: str) -> Iterator[ProgressDisplay]:
    display, last_words = ProgressDisplay(), ""
    display.announce(doing)
    try:
        yield display
    except KeyboardInterrupt:
        if display.run:
            opening = f"compiletui.open({str(display.run.folder.path)!r})"
            last_words = f"Stopped. {opening} has what was measured."
        raise
    finally:
        display.end(last_words)


def _is_in_a_kernel() -> bool:
    """IPython in a terminal has a shell too, but cannot draw an output again."""
    if "IPython.display" not in sys.modules:
        return False
    return hasattr(sys.modules["IPython"].get_ipython(), "kernel")
