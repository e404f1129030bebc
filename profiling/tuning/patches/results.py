"""What a trial of a patch has shown."""

import contextlib
from dataclasses import dataclass, replace
from typing import Self

from compiletui.errors import InputError
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.patches.search import PatchTrial
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Goal
from compiletui.profiling.records.versions.progress import CheckRun
from compiletui.profiling.records.versions.training import TrainingCheck
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.speedup import WIDE, Speedup, Verdict

CLEAR_GAIN = 1 + 2 * WIDE
"""A speed-up that no noise is allowed to explain away."""


@dataclass(frozen=True)
class PatchResult:
    """Each pair of figures is of the trial's base, and then of its edits."""

    number: int
    trial: PatchTrial
    status: Status
    error: str | None = None
    """While it runs, its phase."""
    check: TrainingCheck | None = None
    """None unless it is checked, and has its verdict."""
    speedup: Speedup | None = None
    walls_us: tuple[float, float] | None = None
    compiles_s: tuple[float, float] = (0.0, 0.0)
    peak_bytes: int | None = None
    allowed: tuple[str, ...] = ()
    """The lower precisions for which its check was widened."""
    check_run: CheckRun | None = None
    base_failed: bool = False
    """Whether `error` is the base's, which is no fault of the edits on trial."""

    @classmethod
    def read(cls, tuning: Run, number: int, trial: PatchTrial) -> Self:
        if trial.error:
            return cls(number, trial, Status.FAILED, trial.error)
        try:
            found = VersionsResult.read(Run(tuning.folder.trial(number).path))
            status, error = _status(found, trial)
            result = cls(number, trial, status, error, found.training if trial.is_checked else None)
            if status is not Status.OK:
                base_failed = status is Status.FAILED and found.failed_cell is found.before
                return replace(result, check_run=found.check_run, base_failed=base_failed)
            return replace(
                result,
                speedup=found.gain,
                walls_us=found.walls_us,
                compiles_s=(_compile_s(found.before), _compile_s(found.after)),
                peak_bytes=found.peaks_bytes[1],
                allowed=found.versions.allow,
            )
        except InputError as problem:
            return cls(number, trial, Status.FAILED, str(problem))

    @property
    def has_passed(self) -> bool:
        return self.check is not None and self.check.outcome is Outcome.PASSED

    @property
    def is_rejected(self) -> bool:
        """Whether its edits must not be handed over together: they failed, or cannot be checked."""
        if not self.trial.is_checked:
            return False
        return self.status is Status.FAILED or (self.check is not None and not self.has_passed)

    @property
    def was_cut_short(self) -> bool:
        return self.status in (Status.CANCELLED, Status.TIMEOUT) and not self.is_rejected

    @property
    def is_inconclusive(self) -> bool:
        """Whether the machine was so noisy that a clear gain may have gone unseen."""
        gain = self.speedup
        return gain is not None and gain.verdict is Verdict.NOISE and gain.high >= CLEAR_GAIN

    def merit(self, goal: Goal) -> Speedup | None:
        """Its speed-up or, given a number of steps, the ratio of the times with compiling."""
        if self.speedup is None or self.walls_us is None or goal.steps is None:
            return self.speedup
        steps_s, (before_s, after_s) = goal.steps * self.walls_us[0] / 1e6, self.compiles_s
        ends = self.speedup.value, self.speedup.low, self.speedup.high
        return Speedup(*((before_s + steps_s) / (after_s + steps_s / end) for end in ends))

    def fits(self, goal: Goal) -> bool:
        limit = goal.max_memory_bytes
        return limit is None or (self.peak_bytes is not None and self.peak_bytes <= limit)

    def gains(self, goal: Goal) -> bool:
        merit = self.merit(goal)
        return merit is not None and merit.verdict is Verdict.FASTER and self.fits(goal)


def _status(found: VersionsResult, trial: PatchTrial) -> tuple[Status, str | None]:
    if not found.is_finished:
        phases = [cell.state.phase for cell in found.cells if cell.state.phase != "waiting"]
        return Status.RUNNING, next(filter(None, phases), "waiting")
    state = (found.failed_cell or found.after).state
    if not (state.error and state.raised_at and trial.raised_at):
        return state.status, state.error
    # The error names a line of the edited file, which the user has never seen.
    own_line = file_and_line(trial.raised_at) or "on a line that an edit wrote"
    return state.status, state.error.replace(f"({file_and_line(state.raised_at)})", f"({own_line})")


def _compile_s(cell: Cell) -> float:
    with contextlib.suppress(InputError):
        return (cell.compilation and cell.compilation.compile_s) or 0.0
    return 0.0
