"""What stderr shows of a long job: a progress bar, or a cell's figures as they become known."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from compiletui.cli.output import is_terminal, say

if TYPE_CHECKING:
    from compiletui.profiling.records.plan import RecordedScript
    from compiletui.profiling.runs.run import Cell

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


class Announcer:
    """Prints each message once, however often a run is polled."""

    def __init__(self, prefix: Callable[[], str]) -> None:
        self._prefix = prefix
        self._said: set[str] = set()

    def say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(f"{self._prefix()} {message}")

    def say_step(self, script: "RecordedScript") -> None:
        ranks = f", on {script.ranks} ranks" if script.ranks > 1 else ""
        self.say(f"a step is {script.step}{ranks}")


def stopwatch() -> Callable[[], str]:
    """Returns a function that gives the time since this call, such as `[ 12 s]`."""
    began = time.monotonic()
    return lambda: f"[{time.monotonic() - began:3.0f} s]"


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[float], None] | None]:
    """Yields a function to call with the fraction done, or None if stderr is not a terminal."""
    if not is_terminal(sys.stderr):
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
    elapsed, last = stopwatch(), ""

    def show(doing: str) -> None:
        nonlocal last
        if doing != last:
            say(f"{elapsed()} {doing}")
        last = doing

    return show
