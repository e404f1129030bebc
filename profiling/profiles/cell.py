"""One cell of a run as a profile."""

from functools import cached_property

from compiletui.errors import InputError, UsageError
from compiletui.profiling.analysis.profile import Profile, TraceTotals
from compiletui.profiling.records.allocations import Allocations
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.environment import Device
from compiletui.profiling.records.host.batches import PaddedBatches
from compiletui.profiling.records.host.samples import PythonSamples
from compiletui.profiling.records.jobs.bisection import Bisection
from compiletui.profiling.records.jobs.kernels import InspectedKernel, TritonKernel
from compiletui.profiling.records.labels import Labels, Texts
from compiletui.profiling.records.measurements import Check, DevicePeaks, Timing
from compiletui.profiling.records.patches.cures import TriedCures
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.trace.damage import INCOMPLETE
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.trace.read.reader import read_trace

_LOST_EVENTS = (INCOMPLETE, "trace-empty")


class CellProfile(Profile):
    """A profile that reads each of a cell's files when it is first needed."""

    def __init__(
        self,
        cell: Cell,
        run: Run | None = None,
        eager: "CellProfile | None" = None,
        known_totals: dict[Cell, TraceTotals] | None = None,
    ) -> None:
        """`known_totals` outlives the profile, so that a summary reads each trace only once."""
        self.cell, self.plan, self.state = cell, cell.plan, cell.state
        self.name, self.title = cell.plan.version or cell.plan.backend, cell.title
        self.run, self._eager = run, eager
        self._known_totals = {} if known_totals is None else known_totals

    @property
    def timing(self) -> Timing | None:
        return self.cell.timing

    @property
    def compilation(self) -> Compilation | None:
        return self.cell.compilation

    @property
    def check(self) -> Check | None:
        return self.cell.check

    @property
    def cures(self) -> TriedCures | None:
        """It is read each time, since it is added after the cell has finished."""
        return self.cell.folder.cures.read()

    @property
    def bisection(self) -> Bisection | None:
        """It is read each time, since it is added after the cell has finished."""
        return self.cell.folder.bisection.read()

    @cached_property
    def python_samples(self) -> PythonSamples | None:
        return self.cell.folder.python.read()

    @cached_property
    def padded_batches(self) -> PaddedBatches | None:
        return self.cell.folder.padding.read()

    @cached_property
    def texts(self) -> Texts:
        return self.cell.folder.texts.read() or Texts()

    @cached_property
    def device(self) -> Device | None:
        environment = self.run.environment if self.run else None
        return environment.device(self.cell.plan.device) if environment else None

    @cached_property
    def cores(self) -> int | None:
        environment = self.run.environment if self.run else None
        cpu = environment.device("cpu") if environment else None
        if self.run is None or cpu is None:
            return None
        script = self.run.plan.script
        return max(cpu.processors // (script.ranks if script else 1), 1)

    @cached_property
    def peaks(self) -> DevicePeaks | None:
        """Only the eager cell measures them."""
        return self.eager.cell.folder.limits.read() if self.eager else None

    @property
    def eager(self) -> "CellProfile | None":
        return self if self.is_eager else self._eager

    @property
    def has_trace(self) -> bool:
        return self.cell.profiled

    @property
    def has_labels(self) -> bool:
        return self.has_trace and self.cell.folder.labels.path.exists()

    @property
    def has_allocations(self) -> bool:
        return self.has_labels and self.cell.folder.allocations.path.exists()

    @cached_property
    def totals(self) -> TraceTotals:
        if self.cell not in self._known_totals:
            self._known_totals[self.cell] = super().totals
        return self._known_totals[self.cell]

    @cached_property
    def damage(self) -> str | None:
        folder = self.cell.folder
        try:
            if folder.state.read() is None and folder.timing.path.exists():
                return f"{folder.state.path} is missing"
            if self.state.status is not Status.OK:
                return None
            for file in (folder.timing, folder.check, folder.compilation):
                if file.read() is None:
                    return f"{file.path} is missing"
            if not self.has_trace:
                return self._why_no_trace() if self._profile_was_planned() else None
            lost = (w.message for w in self.totals.warnings if w.code in _LOST_EVENTS)
            return next((f"{folder.trace} is damaged: {message}" for message in lost), None)
        except InputError as error:
            return str(error)

    @property
    def has_counters(self) -> bool:
        return self.cell.folder.counters.path.exists()

    @property
    def inspected(self) -> tuple[InspectedKernel, ...]:
        found = self.cell.folder.counters.read()
        return found.kernels if found else ()

    def load_triton_kernels(self) -> tuple[TritonKernel, ...]:
        found = self.cell.folder.triton.read()
        return found.kernels if found else ()

    def load_trace(self) -> Trace:
        if not self.has_trace:
            raise UsageError(f"{self.title} has no profile: {self._why_no_trace()}")
        return read_trace(self.cell.folder.trace)

    def load_labelled_trace(self) -> Trace:
        return read_trace(self.cell.folder.labelled_trace)

    def load_labels(self) -> Labels | None:
        return self.cell.folder.labels.read()

    def load_allocations(self) -> Allocations | None:
        return self.cell.folder.allocations.read()

    def _profile_was_planned(self) -> bool:
        return self.run is None or self.run.settings.profile

    def _why_no_trace(self) -> str:
        if not self.state.status.measured:
            return self.state.cause
        if not self._profile_was_planned():
            return "the run was made with --no-profile"
        failure = (each.message for each in self.state.warnings if each.code == "no-profile")
        return next(failure, f"{self.cell.folder.trace} is missing")
