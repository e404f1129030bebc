"""A dialog that stays while something slow is done, with its progress. Esc gives up."""

import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from compiletui import consent
from compiletui.errors import CompiletuiError
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.consent import ConsentDialog
from compiletui.tui.toolkit.dialogs.dialog import Dialog
from compiletui.tui.toolkit.drawing.charts import gauge
from compiletui.tui.toolkit.drawing.spans import Line, line, paragraphs
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread

T = TypeVar("T")
Progress = Callable[[float], None]
Relay = Callable[[str], None]


class WorkAbandoned(CompiletuiError):
    """Raised from the progress callback, to end work that nobody waits for."""


class ProgressDialog(Dialog, Generic[T]):
    """Runs `work` on a thread, and hands its result to `then` or shows its error."""

    def __init__(
        self, heading: str, work: Callable[[Progress], T], then: Callable[[T], None]
    ) -> None:
        super().__init__(heading)
        self.cause: str | None = None
        self._work = work
        self._then = then
        self._fraction = 0.0
        self._began = time.monotonic()
        self._abandoned = False
        self._agreed: set[str] = set()

    def on_mount(self) -> None:
        self._ticking = self.set_interval(0.2, self.redraw)
        self._begin()

    def _begin(self) -> None:
        self._began = time.monotonic()
        self.app.spawn(self, "work", self._job, self._failed, hold_keys=True)

    def on_unmount(self) -> None:
        self._abandoned = True

    async def _job(self) -> None:
        try:
            result = await in_thread(self._attempt)
        except consent.ConsentError as refusal:
            self.app.when_on_top(self, partial(self._ask, refusal.executed))
        else:
            self.app.when_on_top(self, lambda: self._finish(result))

    def _attempt(self) -> T:
        with consent.answered_by(self._agreed.issuperset):
            return self._work(self._report)

    def _ask(self, executed: tuple[str, ...]) -> None:
        """The work stopped before executing someone else's code. With consent it starts again."""

        def answer(agreed: bool) -> None:
            if agreed:
                self._agreed.update(executed)
                self._begin()
            else:
                self.give_up()

        self.app.show(ConsentDialog(executed, answer))

    def _finish(self, result: T) -> None:
        self.app.back()
        self._then(result)

    def _report(self, fraction: float) -> None:
        if self._abandoned:
            raise WorkAbandoned
        self._fraction = fraction

    def _failed(self, cause: str) -> None:
        self._ticking.stop()
        self.cause = cause

    def content(self, width: int, most: int) -> list[Line]:
        if self.cause:
            return paragraphs(self.cause, width, Style.BAD)[:most]
        elapsed = (f" {time.monotonic() - self._began:3.0f} s", Style.FAINT)
        if not self._fraction:
            return [line("Working…", elapsed)]
        return [line(*gauge(self._fraction, width - 12), f" {self._fraction:4.0%}", elapsed)]

    @action("escape q", "give up", "Stop waiting", footer=8, when=lambda box: not box.cause)
    def give_up(self) -> None:
        self._abandoned = True
        self.close()

    @action("enter q", "close", "Close this box", when=lambda box: box.cause)
    def leave(self) -> None:
        self.close()


class TrialsDialog(ProgressDialog[T]):
    """Waits for a job, and shows the trial that it is at."""

    def __init__(self, heading: str, work: Callable[[Relay], T], then: Callable[[T], None]) -> None:
        def relaying(progress: Progress) -> T:
            def relay(doing: str) -> None:
                progress(0.0)  # It raises once the user has given up, which ends the job.
                self._doing = doing

            return work(relay)

        super().__init__(heading, relaying, then)
        self._doing = ""

    def content(self, width: int, most: int) -> list[Line]:
        doing = [] if self.cause else paragraphs(self._doing, width)
        return [*super().content(width, most), *doing][:most]
