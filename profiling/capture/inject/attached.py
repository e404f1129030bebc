"""What every watched process does, whatever it was ordered to do."""

import atexit
import contextlib
import os
import sys
import traceback
from abc import ABC, abstractmethod
from types import TracebackType
from typing import BinaryIO, NoReturn

from compiletui.errors import CompiletuiError
from compiletui.profiling import locking
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.targets.script.reporter import Reporter
from compiletui.profiling.records.launch import LaunchFolder
from compiletui.profiling.records.state import Status


class AttachedProcess(ABC):
    """Reports the script's errors and its end, and keeps its helper processes out of it."""

    def __init__(self, launch: LaunchFolder) -> None:
        self._launch = launch
        self._reporter = Reporter(launch, self._is_in_backend)
        self._claim: BinaryIO | None = None
        self._left = False

    def install(self) -> None:
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self._at_exit)
        show_error = sys.excepthook

        def report_error(
            kind: type[BaseException], error: BaseException, stack: TracebackType | None
        ) -> None:
            show_error(kind, error, stack)
            if not self._left:
                self._report_uncaught(error)

        sys.excepthook = report_error

    @abstractmethod
    def _leave(self) -> None:
        """Lets this process run on as if it were not watched."""

    def _is_in_backend(self) -> bool:
        return False

    def _report_uncaught(self, error: BaseException) -> None:
        self._reporter.fail(error, "the script failed: ")

    def _claims(self, rank: int) -> bool:
        """Only one process records each rank. Any other that steps is left alone."""
        if self._claim is None:
            claim = None
            with contextlib.suppress(FileNotFoundError):
                claim = locking.open_lock(self._launch.claim(rank))
            if claim is None or not locking.try_lock(claim):
                self._leave()
                return False
            self._claim = claim
        return True

    def _give_up(self, error: Exception) -> NoReturn:
        if isinstance(error, CompiletuiError):
            status = Status.UNAVAILABLE if isinstance(error, UnavailableError) else Status.FAILED
            self._reporter.fail(error, "", status)
        else:
            traceback.print_exception(error)
            self._reporter.fail(error, f"{self._reporter.report.phase or 'recording'} failed: ")
        self._reporter.park()

    def _after_fork(self) -> None:
        """A child that is forked before any step may be a rank. A later one is a helper."""
        self._reporter = Reporter(self._launch, self._is_in_backend)
        if self._claim:
            self._claim.close()
            self._leave()

    def _at_exit(self) -> None:
        if not self._left:
            self._reporter.update(exited=True)
