"""The files through which a job and the process that started it talk.

The folder lies in compiletui's cache, which a launcher's nodes see too. It is removed when the job
has succeeded. Otherwise its log stays.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from compiletui.errors import CompiletuiError
from compiletui.profiling.masking import text
from compiletui.profiling.records import codec
from compiletui.profiling.records.environment import Environment
from compiletui.profiling.records.launch import Invocation
from compiletui.profiling.records.layout import RecordFile
from compiletui.profiling.records.plan import CellPlan, Plan
from compiletui.profiling.records.scratch import Discarded

T = TypeVar("T")

COMMAND_VARIABLE = "COMPILETUI_JOB_COMMAND"
"""Gives a job the recorded command, which may have secrets and so is in none of its files."""


@dataclass(frozen=True)
class JobOrder:
    """The cell that a job is about, with all that it takes to build that cell again."""

    plan: Plan
    cell: CellPlan
    environment: Environment | None
    cache: str


class JobFolder:
    """One job's order, request, progress and outcome."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "log.txt"
        self.order_file = RecordFile(path / "order.json", JobOrder)
        self.discarded = RecordFile(path / "discarded.json", Discarded)
        self._request = path / "request.json"
        self._result = path / "result.json"
        self._failure = path / "failure.txt"
        self._progress = path / "progress.txt"

    @property
    def order(self) -> JobOrder:
        return _required(self.order_file.read(), self.order_file.path)

    @property
    def invocation(self) -> Invocation:
        """A recorded script's command, as it can be started. It is empty for a workload."""
        given = os.environ.get(COMMAND_VARIABLE)
        return codec.decode(Invocation, given.encode()) if given else Invocation(())

    def ask(self, request: Any) -> None:
        codec.save(self._request, request)

    def request(self, kind: type[T]) -> T:
        return _required(codec.load(self._request, kind), self._request)

    def say(self, doing: str) -> None:
        """Tells the user what the job is doing now, such as "compiling"."""
        codec.write_atomically(self._progress, doing.encode(errors="replace"))

    @property
    def doing(self) -> str:
        return _text(self._progress)

    def finish(self, result: Any) -> None:
        codec.save(self._result, result)

    def fail(self, cause: str) -> None:
        codec.write_atomically(self._failure, text.masked(cause).encode(errors="replace"))

    @property
    def has_ended(self) -> bool:
        return self._result.exists() or self._failure.exists()

    def take_result(self, kind: type[T]) -> T | None:
        """Raises the job's error if it failed. None if it ended without a word."""
        if cause := _text(self._failure):
            raise CompiletuiError(cause)
        result = codec.load(self._result, kind)
        self._result.unlink(missing_ok=True)
        return result


def _required(record: T | None, path: Path) -> T:
    if record is None:
        raise CompiletuiError(f"the job cannot see {path}; COMPILETUI_CACHE must be shared with it")
    return record


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""
