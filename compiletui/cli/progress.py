"""What stderr shows of a long job: a progress bar, or a cell's figures as they become known."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from compiletui.errors import InputError

if TYPE_CHECKING:
    from compiletui.profiling.runs.run import Cell

from compiletui.cli.output import say

_SHOW_AFTER_S = 0.3
_FIRST_NEWS_S = 5.0
_LONGEST_SILENCE_S = 60.0


class CompileNews:
    """Picks what to print about cells that compile, so that a short compile prints nothing.

    A cell's work is named after 5 s of compiling, then whenever that time has doubled, and at
    least once a minute. A function that keeps recompiling is named at once, and only once.
    """

    def __init__(self) -> None:
        self._due_s: dict[Path, float] = {}
        self._warned: set[object] = set()

    def of(self, cell: "Cell") -> list[str]:
        from compiletui.profiling.views.runs import compile_progress

        progress = cell.compile_progress()
        if progress is None:
            return []
        news, folder, now = [], cell.folder.path, time.time()
        again = progress.recompiling
        if again:
            subject = folder, again.function.name, again.function.location
            if subject not in self._warned:
                self._warned.add(subject)
                news.append(compile_progress.recompile_warning(again))
        work, total_s = compile_progress.current_work(progress, now), progress.total_s(now)
        if work and total_s >= self._due_s.get(folder, _FIRST_NEWS_S):
            self._due_s[folder] = total_s + min(total_s, _LONGEST_SILENCE_S)
            news.append(work)
        return news


def figures_so_far(cell: "Cell") -> dict[str, str]:
    """A backend's figures in words, by name. It leaves pandas out, as others are being timed."""
    from compiletui.profiling import speedup
    from compiletui.profiling.analysis.text import duration

    found: dict[str, str] = {}
    state = cell.state
    if cell.plan.is_control:
        return found
    with suppress(InputError):
        if (compilation := cell.compilation) and compilation.compile_s is not None:
            cached = ", with cached graphs" if compilation.cached_graphs else ""
            found["compile"] = f"compiled in {compilation.compile_s:.1f} s{cached}"
        if cell.check:
            found["check"] = f"check {cell.check.outcome}"
        # The warnings about a timing are saved when the next phase begins.
        if state.phase != "timing" and cell.timing and speedup.is_valid(state.status, cell.check):
            gain = speedup.of(cell.timing)
            wall_us = speedup.wall_us(cell.timing)
            codes = ", ".join(dict.fromkeys(notice.code for notice in state.warnings))
            verdict = str(gain.verdict)
            if gain.verdict is speedup.Verdict.SLOWER:
                verdict = f"so {1 / gain.value:.2f}x slower"
            found["speedup"] = (
                f"speed-up {gain.value:.2f}x [{gain.low:.2f}, {gain.high:.2f}], {verdict}: "
                f"{duration(wall_us)} a step, eager {duration(wall_us * gain.value)}"
            ) + (f" (warnings: {codes})" if codes else "")
    return found


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[float], None] | None]:
    """Yields a function to call with the fraction done, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(doing, total=1.0)
    began = time.monotonic()

    def update(done: float) -> None:
        bar.update(task, completed=done)
        if time.monotonic() - began > _SHOW_AFTER_S:
            bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def stages() -> Callable[[str], None]:
    """Returns a function that prints what a job is doing, whenever that changes."""
    began, last = time.monotonic(), ""

    def show(doing: str) -> None:
        nonlocal last
        if doing != last:
            say(f"[{time.monotonic() - began:3.0f} s] {doing}")
        last = doing

    return show
