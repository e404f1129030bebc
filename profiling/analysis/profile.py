"""A profile: a trace, and whatever else is known about the work that it recorded."""

import contextlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from compiletui.errors import InputError, UsageError
from compiletui.profiling.analysis.attribution import label_transfer, operand_copies
from compiletui.profiling.analysis.attribution.labelled_step import read_units
from compiletui.profiling.analysis.attribution.matmul_fixup import reassign_matmuls
from compiletui.profiling.analysis.attribution.mix_order import with_mix_order_sites
from compiletui.profiling.analysis.attribution.model import Attribution
from compiletui.profiling.analysis.attribution.ordering import by_order
from compiletui.profiling.analysis.events import cuda_graphs, intervals
from compiletui.profiling.analysis.kernels.families import classify
from compiletui.profiling.analysis.kernels.fused_names import parse_fusion
from compiletui.profiling.analysis.kernels.generated import GeneratedCode
from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.records.allocations import Allocations
from compiletui.profiling.records.compilation import Compilation, CompileEvent, EventKind
from compiletui.profiling.records.environment import Device
from compiletui.profiling.records.host.batches import PaddedBatches
from compiletui.profiling.records.host.samples import PythonSamples
from compiletui.profiling.records.jobs.bisection import Bisection
from compiletui.profiling.records.jobs.kernels import InspectedKernel, TritonKernel
from compiletui.profiling.records.labels import Labels, Texts
from compiletui.profiling.records.measurements import Check, DevicePeaks, Timing
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.patches.cures import TriedCures
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import Trace


@dataclass(frozen=True)
class TraceTotals:
    """The few figures of a trace that a run's summary shows."""

    busy_us: float
    kernels: float
    """Kernels, copies and fills per step. On the CPU, operators."""
    on_gpu: bool
    clock: str
    warnings: tuple[Notice, ...]


class Profile(ABC):
    """One side of a comparison: a cell of a run, one rank of a job, or a plain trace file.

    A fact that was not measured is None. Subclasses supply the facts, and may read them lazily.
    What is derived from them here is computed once and kept with the profile.
    """

    name: str
    """A short name: the backend, the version of a job, or the trace's file."""
    title: str
    """The name in full, for messages."""
    plan: CellPlan | None = None
    state: CellState = CellState(Status.OK)

    @property
    def version(self) -> str | None:
        """`before` or `after`, if it is one of two versions of a job."""
        return self.plan.version if self.plan else None

    @property
    def timing(self) -> Timing | None:
        return None

    @property
    def compilation(self) -> Compilation | None:
        return None

    @property
    def check(self) -> Check | None:
        return None

    @property
    def python_samples(self) -> PythonSamples | None:
        return None

    @property
    def padded_batches(self) -> PaddedBatches | None:
        return None

    @property
    def cures(self) -> TriedCures | None:
        return None

    @property
    def bisection(self) -> Bisection | None:
        return None

    @property
    def device(self) -> Device | None:
        return None

    @property
    def cores(self) -> int | None:
        """The CPU cores that it could use. The ranks of a job share those of their machine."""
        return None

    @property
    def peaks(self) -> DevicePeaks | None:
        return None

    @property
    def texts(self) -> Texts:
        """The source files and the generated code, as they were when it ran."""
        return Texts()

    @property
    def eager(self) -> "Profile | None":
        """The same work run eagerly. Its modules and lines are what all backends are matched on."""
        return None

    @property
    def damage(self) -> str | None:
        """Names a result that was measured but is now missing or unreadable, if there is one."""
        return None

    @property
    def has_trace(self) -> bool:
        return True

    @property
    def has_labels(self) -> bool:
        return False

    @property
    def has_allocations(self) -> bool:
        return False

    @property
    def has_counters(self) -> bool:
        return False

    @property
    def inspected(self) -> tuple[InspectedKernel, ...]:
        """The kernels whose hardware counters have been read, the latest first."""
        return ()

    def load_triton_kernels(self) -> tuple[TritonKernel, ...]:
        return ()

    @abstractmethod
    def load_trace(self) -> Trace:
        """The profiled steps as they were recorded. Raises, with the cause, if there are none."""

    def load_labelled_trace(self) -> Trace | None:
        return None

    def load_labels(self) -> Labels | None:
        return None

    def load_allocations(self) -> Allocations | None:
        return None

    @property
    def backend(self) -> BackendSpec | None:
        return BackendSpec.parse(self.plan.backend) if self.plan else None

    @property
    def is_eager(self) -> bool:
        return self.plan is not None and self.plan.backend == EAGER

    @property
    def is_uncompiled(self) -> bool:
        """Whether it is eager, perhaps replayed as a CUDA graph."""
        return self.backend is not None and self.backend.name == EAGER

    @property
    def shared_gpu(self) -> bool:
        return any(warning.code == "gpu-shared" for warning in self.state.warnings)

    @property
    def has_attribution(self) -> bool:
        """Whether its kernels can be traced to modules and source lines."""
        return self.has_labels and self.eager is not None and self.eager.has_labels

    def events(self, kind: EventKind) -> list[CompileEvent]:
        events = self.compilation.events if self.compilation else ()
        return [event for event in events if event.kind is kind]

    @cached_property
    def trace(self) -> Trace:
        """The profiled steps. Raises UsageError, with the cause, unless `has_trace`."""
        trace = self._recorded_trace
        if cuda_graphs.replayed(trace).any():
            # If the labelled step is damaged, kernel names must do. `attribution` reports it.
            with contextlib.suppress(InputError):
                if labelled := self._labelled_trace:
                    return label_transfer.with_replayed_families(trace, labelled, self._alignments)
        return trace

    @cached_property
    def totals(self) -> TraceTotals:
        trace = self._recorded_trace
        kernels = len(trace.timed) / trace.step_count
        return TraceTotals(
            intervals.busy_us(trace), kernels, trace.on_gpu, trace.clock, trace.warnings
        )

    @cached_property
    def families(self) -> "pd.Series[str]":
        """The kernel family of each row of `trace.timed`."""
        return classify(self.trace)

    @cached_property
    def is_fused(self) -> Array:
        """Which rows of `trace.timed` are kernels that Inductor generated."""
        names = self.trace.timed["name"].cat
        fused = np.array([parse_fusion(name) is not None for name in names.categories], bool)
        return np.asarray(fused[names.codes])

    @cached_property
    def input_copies(self) -> Array:
        """Which rows of `trace.timed` copy inputs to a CUDA graph's fixed addresses."""
        return cuda_graphs.input_copies(self._recorded_trace)

    @cached_property
    def generated_code(self) -> GeneratedCode:
        return GeneratedCode(self.texts.code)

    @cached_property
    def attribution(self) -> Attribution:
        """Each kernel's modules and lines. Raises UsageError unless `has_attribution`."""
        trace, labels, eager = self.trace, self.load_labels(), self.eager
        if labels is None or eager is None or self._labelled_trace is None:
            raise UsageError(f"{self.title} has no labels of modules and lines; its log says why")
        labels = operand_copies.assign_to_library_calls(labels, self.generated_code)
        labels = with_mix_order_sites(labels, self.generated_code)
        no_provenance = not self.is_uncompiled and not labels.sites
        step = read_units(self._labelled_trace, labels, inside_functions=no_provenance)
        if no_provenance:
            step = by_order(step, eager.attribution.labelled)
        elif not self.is_uncompiled:
            step = reassign_matmuls(step, eager.attribution.labelled)
        step = operand_copies.mark_weight_writers(step, self.generated_code)
        return label_transfer.transfer_labels(step, trace, self._alignments, self.input_copies)

    @cached_property
    def _recorded_trace(self) -> Trace:
        return self.load_trace()

    @cached_property
    def _labelled_trace(self) -> Trace | None:
        return self.load_labelled_trace()

    @cached_property
    def _alignments(self) -> list[label_transfer.StepAlignment]:
        assert self._labelled_trace is not None
        return label_transfer.align(self._recorded_trace, self._labelled_trace, self.input_copies)


class TraceProfile(Profile):
    """A profile of which only the trace is known, such as a file from another profiler run."""

    def __init__(self, trace: Trace) -> None:
        self.name = self.title = trace.path.name if trace.path else "the trace"
        self._trace = trace

    def load_trace(self) -> Trace:
        return self._trace
