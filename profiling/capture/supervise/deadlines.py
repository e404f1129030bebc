"""When a run or a cell must end: on request, at a tuning's deadline, or over a time limit."""

import time
from dataclasses import dataclass

from compiletui.profiling.capture.process.processes import StopRequest
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.messages import Limits
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status, TimeSpent


@dataclass(frozen=True)
class Interruption:
    """Why a cell is ended before it has a result."""

    status: Status
    cause: str
    """The beginning of its error. The launcher adds what the cell was doing."""


class Deadlines:
    """The one judge of when to give up. Creating it makes stop signals cancel the run."""

    def __init__(self, folder: RunFolder, timeout_s: float, limits: Limits | None = None) -> None:
        self._folder, self._timeout_s, self._limits = folder, timeout_s, limits
        self._request = StopRequest()

    def stop(self) -> Interruption | None:
        """Why the whole run must end now, if it must."""
        if self._request.received or self._folder.cancel.exists():
            return Interruption(Status.CANCELLED, "cancelled")
        if self._limits and time.time() >= self._limits.deadline + self._limits.overtime_s:
            return Interruption(Status.CANCELLED, "the budget ran out")
        return None

    def overdue(self, seconds: float) -> Interruption | None:
        if seconds > self._timeout_s:
            return Interruption(Status.TIMEOUT, f"no result after {self._timeout_s:g} s")
        return None

    def timeout(
        self, cell: CellPlan, spent: TimeSpent, has_answer: bool = False
    ) -> Interruption | None:
        """Why this cell must end now. `has_answer` says that a compiled cell has worked."""
        limits = self._limits
        if limits is None:
            return self.overdue(spent.total_s)
        preparing_s = limits.preparing_s
        if not has_answer:
            preparing_s = max(preparing_s, limits.patient_preparing_s)
        is_over = spent.preparing_s > preparing_s or spent.measuring_s > limits.measuring_s
        if is_over and not cell.is_control:
            return Interruption(Status.TIMEOUT, f"no result after {spent.total_s:.0f} s")
        return None
