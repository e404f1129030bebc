"""The files through which a recorded command's processes and their supervisor talk.

A launch is one run of the command, which measures some backends. Its folder lies inside the run
folder, so that every node of a job sees it, and is removed when the recording ends.
"""

import contextlib
import socket
from dataclasses import dataclass, field
from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.environment import Environment
from compiletui.profiling.records.host.samples import HostSamples
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.layout import RecordFile, RunFolder
from compiletui.profiling.records.measurements import LoaderSettings, RareStep, StepBatch
from compiletui.profiling.records.messages import Submission
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.scratch import LayerKind
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.request import GivenFile
from compiletui.profiling.records.versions.trajectory import Trajectory, TrajectoryOrder
from compiletui.workloads.parameters import Value

LAUNCH_VARIABLE = "PYTHON_COMPILETUI_LAUNCH"
"""The environment variable that gives the command's processes their launch folder. DeepSpeed's
launcher passes only some variables on to other nodes, such as all that begin with PYTHON."""
STEPS_FOR_A_SIDE = 60
"""Roughly how many steps it takes to warm up, time, profile and label a backend beside eager."""


@dataclass(frozen=True)
class Invocation:
    """The command as it was typed. It goes to the supervisor through a pipe, and is never saved."""

    arguments: tuple[str, ...]
    secrets: tuple[str, ...] = ()
    """The tokens and passwords in it, which are masked in everything that is saved."""
    layer: LayerKind | None = LayerKind.LIBRARY
    """The scratch layer to run it on. None lets its writes through."""
    joins: bool = False
    """Whether this is a further node of a job whose run another supervisor created."""


@dataclass(frozen=True)
class TurnOrder:
    """What is known of a version's loop before it is timed."""

    has_optimizer: bool = False
    has_own_graph: bool = False
    saves_steps: bool = False
    """Whether the script is so short that each turn must take as few steps as it can."""


@dataclass(frozen=True)
class JobVersion:
    """A command, and the files that it sees in place of the user's. It too is never saved."""

    invocation: Invocation
    files: tuple[GivenFile, ...] = ()
    loop: TurnOrder | None = None
    """If it is known before the version has run."""


@dataclass(frozen=True)
class VersionsOrder:
    """What the supervisor of two versions is told besides those. Only a trial sets any of it."""

    submission: Submission = field(default_factory=Submission)
    shared: str | None = None
    """A folder that the tuning's trials share, for the first version's trajectories and a lock."""
    draws_differ: bool = False
    arithmetic: str | None = None
    """The coarsest in the baseline's profile."""
    has_slow_steps: bool = False
    """Whether a control that may not be needed would noticeably delay a check."""
    watches_compiler: bool = False
    """Whether each version's compile events during the check are saved in its cell."""

    @property
    def is_a_trial(self) -> bool:
        return self.shared is not None


@dataclass(frozen=True)
class OrderedSide:
    """One backend that a launch is to measure."""

    cell: str
    backend: str | None
    """None means `as-written` if the script compiles, and otherwise the default backend."""
    changed_params: dict[str, Value] = field(default_factory=dict)
    """What a tuning changes on this side alone."""


@dataclass(frozen=True)
class Order:
    """What one launch is to measure."""

    sides: tuple[OrderedSide, ...]
    eager_cell: str | None
    """The eager cell, if this launch is to fill that too."""
    cache: str
    step_at: str | None = None
    only_evaluates: bool = False
    cold: bool = False
    timing_s: float = 3.0
    job: str | None = None
    """The name of a job to run on the script's step, instead of measuring it."""
    on_layer: bool = False
    watches_code: bool = False
    turns: TurnOrder | None = None
    """Set if its one side is timed against other processes, whenever it is given a turn."""
    trajectory: TrajectoryOrder | None = None
    """Set if it is to record what it computes, and measure nothing."""

    @property
    def cells(self) -> list[str]:
        """The ids of all the cells that the launch is to fill."""
        ids = [side.cell for side in self.sides]
        if self.eager_cell and self.eager_cell not in ids:
            ids.append(self.eager_cell)
        return ids


@dataclass(frozen=True)
class FoundStep:
    """What a process learnt about its script by watching the first steps."""

    description: str
    mode: str
    device: str
    compiles_itself: bool
    backend: str
    environment: Environment


@dataclass(frozen=True)
class FinishedSide:
    """A side that one process is done with. Its check, in the cell's folder, may have failed."""

    cell: str
    status: Status = Status.OK
    error: FreeText | None = None


@dataclass(frozen=True)
class TurnTime:
    """The mean step of one turn that a process took while the others were stopped."""

    turn: int
    us: float
    wait_us: float
    steps: int


@dataclass(frozen=True)
class TakenTurns:
    """What a process that takes turns has timed so far."""

    count: int = 0
    times: tuple[TurnTime, ...] = ()
    """Those that are fair samples of the loop, as it is now known."""
    period: int = 1
    rare_steps: tuple[RareStep, ...] = ()
    steps_seen: int = 0
    loader: LoaderSettings | None = None
    peak_bytes: int | None = None
    disturbances: tuple[Notice, ...] = ()
    """What its GPU showed during these turns."""
    queued_share: float = 0.0
    loop_period: int = 1
    """That of the script's own code, without the bursts of its loader's workers."""
    step_us: float = 0.0
    """The mean of all its steps so far, timed or not."""
    batch: StepBatch | None = None


@dataclass(frozen=True)
class NextTurn:
    """What a process is told as it gets a turn."""

    loop_period: int = 1
    """Another version has found this one, so the turn must cover it too."""


@dataclass(frozen=True)
class ProcessReport:
    """How far one Python process of the command has come, and how it ended."""

    host: str
    pid: int
    rank: int | None = None
    """None until the process has found its step."""
    ranks: int = 1
    found: FoundStep | None = None
    cell: str = ""
    """The side whose turn it is."""
    is_fresh: bool = True
    """Whether no other side has run before it, which might be the cause of a failure."""
    finished: tuple[FinishedSide, ...] = ()
    phase: str = ""
    steps: int = 0
    calls: int = 0
    """How many model calls, backward passes and optimizer steps have begun."""
    awaits_training: bool = False
    """Whether its model runs again and again, while its optimizer has yet to step."""
    used_backend: bool = False
    """Whether the backend has run at all, so that it may be the cause of a failure."""
    eager_done: bool = False
    turns: TakenTurns | None = None
    """Set once it is ready for its first turn."""
    warnings: dict[str, tuple[Notice, ...]] = field(default_factory=dict)
    """By the cell in whose turn they came."""
    status: Status = Status.RUNNING
    """`OK` once it has nothing more to measure. `FAILED` and `UNAVAILABLE` come with an `error`."""
    error: FreeText | None = None
    error_time: float | None = None
    raised_at: SourceLocation | None = None
    out_of_memory: bool = False
    is_clean_exit: bool = False
    """Whether its error is only a call of `exit` with no code, or with 0."""
    exited: bool = False
    """Whether the script came to its own end."""
    parked: bool = False
    """Whether the process has left the script for good, and waits to be killed."""
    where: str | None = None
    """The script's line at which it was, when it was asked to stop."""
    in_backend: bool = False
    """Whether it was inside compiled code then, or the compiler or the check."""
    saving: bool = False
    """Whether any of its threads seems to be writing a checkpoint, since it was asked to stop."""


class LaunchFolder:
    """The files of one launch."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.run = RunFolder(path.parents[1])
        self.order = RecordFile(path / "order.json", Order)
        self.stop = path / "stop"
        """Asks the processes to leave the script at its next step."""
        self.ended = path / "ended"
        """Tells the processes, and other nodes' supervisors, that nothing more is needed."""
        self.turns_over = path / "turns-over"
        """Asks a process that takes turns for its profile."""
        self.other_nodes = path / "nodes"
        """Exists if other nodes' supervisors take part."""
        self.python_started = path / "python"
        self.torch_imported = path / "torch"
        self.problem = path / "problem"
        """Why a Python process could not be watched. `sitecustomize` writes these three."""

    @classmethod
    def of(cls, run: RunFolder, number: int) -> "LaunchFolder":
        return cls(run.launches / str(number))

    def report(self, host: str, pid: int) -> RecordFile[ProcessReport]:
        return RecordFile(self.path / f"report-{host}-{pid}.json", ProcessReport)

    def reports(self) -> list[ProcessReport]:
        found = []
        for path in sorted(self.path.glob("report-*.json")):
            with contextlib.suppress(InputError):
                found.append(RecordFile(path, ProcessReport).read())
        return [report for report in found if report]

    def turn(self, number: int) -> RecordFile[NextTurn]:
        """The file that lets a process take that turn."""
        return RecordFile(self.path / f"turn-{number}.json", NextTurn)

    def trajectory(self, rank: int) -> RecordFile[Trajectory]:
        return RecordFile(self.path / f"trajectory-{rank}.json", Trajectory)

    def samples_workers(self, pid: int) -> Path:
        """The file that makes that process's loader workers sample themselves."""
        return self.path / f"samples-{socket.gethostname()}-{pid}"

    def worker_samples(self, pid: int, worker: int) -> RecordFile[HostSamples]:
        return RecordFile(Path(f"{self.samples_workers(pid)}-{worker}.json"), HostSamples)

    def all_worker_samples(self, pid: int) -> list[HostSamples]:
        paths = self.path.glob(f"{self.samples_workers(pid).name}-*.json")
        found = (RecordFile(path, HostSamples).read() for path in paths)
        return [samples for samples in found if samples]

    def claim(self, rank: int) -> Path:
        """The file that the one process recording this rank keeps locked."""
        return self.path / f"rank-{rank}.lock"
