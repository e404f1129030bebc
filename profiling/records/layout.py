"""The names of the files in a run folder, and the record that each one holds.

A cell that stopped early lacks the later files. A run of `compare` has the cells `000-before` and
`001-after`, each with its own log. In the second one's timing, the samples under `eager` are the
before version's.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from compiletui.profiling import locking
from compiletui.profiling.output.saved import OutputSpan
from compiletui.profiling.records import codec
from compiletui.profiling.records.allocations import Allocations
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.environment import Environment
from compiletui.profiling.records.host.batches import PaddedBatches
from compiletui.profiling.records.host.samples import PythonSamples
from compiletui.profiling.records.jobs.bisection import Bisection
from compiletui.profiling.records.jobs.kernels import InspectedKernels, TritonKernels
from compiletui.profiling.records.labels import Labels, Texts
from compiletui.profiling.records.measurements import Check, DevicePeaks, ProfilerTotals, Timing
from compiletui.profiling.records.migrations.compile_causes import with_causes
from compiletui.profiling.records.migrations.own_command import with_own_command
from compiletui.profiling.records.migrations.tensor_roles import with_tensor_roles
from compiletui.profiling.records.patches.code import CodeFacts
from compiletui.profiling.records.patches.cures import TriedCures
from compiletui.profiling.records.patches.search import PatchSearch
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.records.state import CellState, CompileProgress
from compiletui.profiling.records.tuning import Tuning
from compiletui.profiling.records.versions.progress import CheckRun
from compiletui.profiling.records.versions.training import TrainingCheck

T = TypeVar("T")
UNCOMPILED = "uncompiled"


class RecordFile(Generic[T]):
    """A JSON file that holds one record of type `T`."""

    def __init__(self, path: Path, kind: type[T], migrate: Callable[[T], T] | None = None) -> None:
        """`migrate` completes a record that an earlier release saved."""
        self.path = path
        self._kind = kind
        self._migrate = migrate

    def read(self) -> T | None:
        record = codec.load(self.path, self._kind)
        if record is None or self._migrate is None:
            return record
        return self._migrate(record)

    def write(self, record: T) -> None:
        codec.save(self.path, record)


class CellFolder:
    """The files that a worker writes for one cell."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = RecordFile(path / "state.json", CellState)
        self.compilation = RecordFile(path / "compile.json", Compilation, with_causes)
        self.compile_progress = RecordFile(path / "compiling.json", CompileProgress)
        self.cures = RecordFile(path / "cures.json", TriedCures)
        self.check = RecordFile(path / "check.json", Check, with_tensor_roles)
        self.bisection = RecordFile(path / "bisection.json", Bisection)
        self.timing = RecordFile(path / "timing.json", Timing)
        self.profile = RecordFile(path / "profile.json", ProfilerTotals)
        self.python = RecordFile(path / "python.json", PythonSamples)
        self.padding = RecordFile(path / "padding.json", PaddedBatches)
        self.code = RecordFile(path / "code.json.gz", CodeFacts)
        self.limits = RecordFile(path / "limits.json", DevicePeaks)
        self.labels = RecordFile(path / "labels.json.gz", Labels)
        self.texts = RecordFile(path / "texts.json.gz", Texts)
        self.allocations = RecordFile(path / "allocations.json.gz", Allocations)
        self.triton = RecordFile(path / "triton.json.gz", TritonKernels)
        self.counters = RecordFile(path / "counters.json", InspectedKernels)
        self.trace = path / "trace.json.gz"
        self.labelled_trace = path / "labelled.json.gz"
        self.log = path / "log.txt"
        self.output_span = RecordFile(path / "output.json", OutputSpan)
        """A recorded cell has this in place of a log: its part of the run's output."""

    def uncompiled(self) -> "CellFolder":
        """The profile of a compared version with its own compile calls turned off."""
        return CellFolder(self.path / UNCOMPILED)

    def rank(self, number: int) -> "CellFolder":
        """The measurements of one rank of a recorded job. Rank 0's are the cell's own."""
        if not number:
            return self
        folder = CellFolder(self.path / "ranks" / str(number))
        folder.bisection, folder.output_span = self.bisection, self.output_span
        folder.state, folder.log, folder.limits = self.state, self.log, self.limits
        return folder


class RunFolder:
    """The files of a run as a whole, and the way to its cells' folders."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan = RecordFile(path / "plan.json", Plan, with_own_command)
        self.environment = RecordFile(path / "environment.json", Environment)
        self.log = path / "runner.txt"
        self.lock = path / ".lock"
        """The runner holds a lock on this file for as long as it works on the run."""
        self.cancel = path / ".cancel"
        """Creating this file asks the runner to stop."""
        self.output = path / "output.txt"
        """What a recorded command printed."""
        self.command_pad = path / ".command-pad"
        """Random bytes, without which the command that is kept outside the run cannot be read."""
        self.launches = path / ".launches"
        self.training = RecordFile(path / "training.json", TrainingCheck)
        self.tuning = RecordFile(path / "tuning.json", Tuning)
        self.patches = RecordFile(path / "patches.json", PatchSearch)
        self.trials = path / "trials"
        self.finals = path / "finals"
        self.cells = path / "cells"
        self.cure_trials = path / ".cure-trials"
        self.tuning_log = path / "tuner.txt"
        self.tuning_lock = path / ".tuning-lock"
        """The tuner holds a lock on this file, also while no runner has any cell to work on."""
        self.stop_tuning = path / ".stop-tuning"
        self.watch = path / "watch"
        self.profiles = path / "profiles"
        """`watch/folder.py` names what these two hold."""

    @property
    def check_run(self) -> RecordFile[CheckRun]:
        return RecordFile(self.launches / "check.json", CheckRun)

    def contents(self) -> list[Path]:
        """Every file and folder that a run may have here. The plan comes last."""
        named = [getattr(value, "path", value) for value in vars(self).values()]
        return [path for path in reversed(named) if path != self.path]

    def is_locked(self) -> bool:
        """Whether a runner is working on this run now."""
        return locking.is_locked(self.lock)

    def is_being_tuned(self) -> bool:
        return locking.is_locked(self.tuning_lock)

    def final(self, number: int) -> "RunFolder":
        """The run in which a tuning's finalists were timed again."""
        return RunFolder(self.finals / str(number))

    def trial(self, number: int) -> "RunFolder":
        """The run that compares two versions of a tuned script."""
        return RunFolder(self.trials / str(number))

    def cell(self, cell_id: str) -> CellFolder:
        return CellFolder(self.cells / cell_id)
