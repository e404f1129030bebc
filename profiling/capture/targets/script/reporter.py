"""Reporting a script's progress to the supervisor, and leaving the script when it is over."""

import contextlib
import os
import re
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from compiletui.profiling.capture import failures, sources
from compiletui.profiling.capture.process import assignment, process_tree, processes
from compiletui.profiling.capture.targets.script.stacks.slow import running_frames
from compiletui.profiling.records import codec
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.launch import FinishedSide, LaunchFolder, ProcessReport
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status

_POLL_S = 0.25
_ORPHAN_GRACE_S = 2.0
"""Long enough for every rank to leave its script, so that none sees another die."""
SAVES = re.compile(r"save|write_data")


class Reporter:
    """One process's report. Counters are written now and then, and anything else at once."""

    def __init__(self, launch: LaunchFolder, in_backend: Callable[[], bool]) -> None:
        self._launch, self._in_backend = launch, in_backend
        self.report = ProcessReport(socket.gethostname(), os.getpid())
        self.steps = self.calls = 0
        self.stopping = False
        self._is_saved = True
        self._thread: int | None = None
        self._writing = threading.RLock()

    def update(self, **changes: Any) -> None:
        with self._writing:
            self.report = replace(self.report, steps=self.steps, calls=self.calls, **changes)
            try:
                self._launch.report(self.report.host, self.report.pid).write(self.report)
                self._is_saved = True
            except OSError:
                # `_watch` tries again. A disk that stays full is noticed by the supervisor.
                self._is_saved = False

    def warn(self, notice: Notice) -> None:
        """The warning is for the side whose turn it is."""
        report = self.report
        earlier = report.warnings.get(report.cell, ())
        if notice not in earlier:
            self.update(warnings=report.warnings | {report.cell: (*earlier, notice)})

    def finish_side(self, status: Status = Status.OK, error: str | None = None) -> None:
        side = FinishedSide(self.report.cell, status, error)
        self.update(finished=(*self.report.finished, side))

    def optional(self, code: str) -> contextlib.AbstractContextManager[None]:
        """Turns a failure inside it into a warning, so that the measurement goes on."""
        return assignment.optional(code, self.warn)

    def fail(self, error: BaseException, prefix: str, status: Status = Status.FAILED) -> None:
        if self.report.error is None:
            line = failures.user_line(error) or failures.calling_line()
            self.update(
                status=status,
                error=prefix + failures.cause(error),
                error_time=time.time(),
                raised_at=line and SourceLocation(file=sources.public_name(line[0]), line=line[1]),
                out_of_memory=failures.is_out_of_memory(error),
                is_clean_exit=isinstance(error, SystemExit) and not error.code,
            )

    def progressed(self) -> None:
        """Call it wherever it is safe to leave the script."""
        if self.stopping:
            self.park()
        self.calls += 1
        if self._thread is None:
            self._thread = threading.get_ident()
            threading.Thread(target=self._watch, name="compiletui", daemon=True).start()

    def park(self) -> NoReturn:
        """Never returns to the script, so that none of its clean-up code can run.

        The supervisor kills the whole job at once. If this process simply exited, a shell script
        around it would go on, and torchrun would send the other ranks a signal to handle.
        """
        for number in signal.valid_signals():
            with contextlib.suppress(OSError, ValueError):
                signal.signal(number, signal.SIG_IGN)
        processes.flush_output()
        self.update(parked=True, saving=_is_saving())
        while True:
            time.sleep(60)

    def _watch(self) -> None:
        while self._is_needed():
            if self._launch.stop.exists():
                self.stopping = True
                self.update(**self._position(), saving=_is_saving())
            elif self._has_news():
                self.update()
            time.sleep(_POLL_S)
        # The supervisor has died, or cannot reach this node, as when srun started us.
        self.stopping = True
        time.sleep(_ORPHAN_GRACE_S)
        process_tree.kill_descendants()
        os.kill(os.getpid(), signal.SIGKILL)

    def _has_news(self) -> bool:
        counts = (self.report.steps, self.report.calls)
        return not self._is_saved or (self.steps, self.calls) != counts

    def _is_needed(self) -> bool:
        launch = self._launch
        return launch.path.exists() and not launch.ended.exists() and launch.run.is_locked()

    def _position(self) -> dict[str, Any]:
        innermost = running_frames().get(self._thread or 0)
        if self.report.parked or innermost is None:
            return {}
        stack = traceback.walk_stack(innermost)
        lines = [(frame.f_code.co_filename, line) for frame, line in stack]
        theirs = [(file, line) for file, line in lines if sources.is_model_code(file)]
        own = [(file, line) for file, line in theirs if not sources.is_installed(file)]
        if not theirs:
            return {}
        file, line = (own or theirs)[0]
        return {
            "where": f"{Path(file).name}:{line}",
            "in_backend": self._in_backend() or self.report.phase == "checking",
        }


def _is_saving() -> bool:
    """Whether any thread of the script is inside a function that seems to write a checkpoint."""
    stacks = (traceback.walk_stack(frame) for frame in running_frames().values())
    codes = (frame.f_code for stack in stacks for frame, _ in stack)
    return any(SAVES.search(code.co_name) and code.co_filename != codec.__file__ for code in codes)
