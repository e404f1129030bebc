"""What a run of `compiletui compare` has found, whether it has ended or is still going."""

from dataclasses import dataclass
from typing import Self

from compiletui.profiling import speedup
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.progress import CheckRun
from compiletui.profiling.records.versions.request import ComparedVersions
from compiletui.profiling.records.versions.training import TrainingCheck
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.speedup import Speedup, Verdict


@dataclass(frozen=True, eq=False)
class VersionsResult:
    """The two cells and the check's verdict, as they were at one moment."""

    plan: Plan
    before: Cell
    after: Cell
    training: TrainingCheck | None
    """None until the check has its verdict, and for good if a version ended before that."""
    check_run: CheckRun | None = None
    """None unless the check is going on."""

    @classmethod
    def read(cls, run: Run) -> Self:
        """The verdict and the timing are those of the whole job, so they are rank 0's."""
        whole = Run(run.folder.path) if run.rank else run
        # The cells come first, since the verdict is saved before they end.
        before, after = whole.cells()
        training = whole.folder.training.read()
        is_checking = training is None and not after.state.status.finished
        check_run = whole.folder.check_run.read() if is_checking else None
        return cls(whole.plan, before, after, training, check_run)

    @property
    def versions(self) -> ComparedVersions:
        assert self.plan.versions is not None
        return self.plan.versions

    @property
    def cells(self) -> tuple[Cell, Cell]:
        return self.before, self.after

    @property
    def is_finished(self) -> bool:
        return all(cell.state.status.finished for cell in self.cells)

    @property
    def outcome(self) -> Outcome | None:
        """None while the check is still going on."""
        if self.training:
            return self.training.outcome
        return Outcome.SKIPPED if self.is_finished else None

    @property
    def failed_cell(self) -> Cell | None:
        """The version that crashed or ran out of time. The other one is then cancelled."""
        failures = (Status.FAILED, Status.TIMEOUT)
        return next((cell for cell in self.cells if cell.state.status in failures), None)

    @property
    def is_cancelled(self) -> bool:
        stopped = any(cell.state.status is Status.CANCELLED for cell in self.cells)
        return stopped and self.failed_cell is None

    @property
    def gain(self) -> Speedup | None:
        """A version that trains differently has none."""
        state = self.after.state
        is_still_timing = state.status is Status.RUNNING and state.phase == "timing"
        if state.status not in (Status.OK, Status.RUNNING) or is_still_timing:
            return None
        if self.outcome in (None, Outcome.FAILED) or self.after.timing is None:
            return None
        return speedup.of(self.after.timing)

    @property
    def walls_us(self) -> tuple[float, float] | None:
        timing = self.after.timing
        return (speedup.eager_wall_us(timing), speedup.wall_us(timing)) if timing else None

    @property
    def peaks_bytes(self) -> tuple[int | None, int | None]:
        timing = self.after.timing
        return (timing.eager.peak_bytes, timing.backend.peak_bytes) if timing else (None, None)

    def is_slower_than(self, percent: float) -> bool | None:
        """Whether the step grew by more than that, even at the kinder end of its interval."""
        if self.gain is None:
            return None
        return self.gain.verdict is Verdict.SLOWER and 1 / self.gain.high > 1 + percent / 100
