"""The heartbeats of a watched job, and how it ended. Times are in seconds since the epoch."""

from dataclasses import dataclass

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.compilation import StackFrame


@dataclass(frozen=True)
class RankStatus:
    """Rewritten every second by a thread in the rank's process.

    It begins once the step is found or memory runs out, and in a distributed job at the first batch
    or model call. A rank that is stopped, or stuck in native code that holds the GIL, writes none.
    """

    rank: int
    ranks: int
    started: float
    beat: float
    steps: int = 0
    """How many have ended, which is also the number of the one that is running."""
    stepped: float | None = None
    """When the last one ended."""
    description: str | None = None
    """What is taken as the step, in words, once it is known."""
    device: str | None = None
    gpu_busy: float | None = None
    """The driver's utilization of that GPU, from 0 to 1."""
    node: str = ""
    """As in `NodeStatus`."""
    pid: int = 0
    ended: float | None = None
    """When its Python began to exit. A rank that a signal has killed has none."""
    error: FreeText | None = None
    """The exception that ended it, as `ValueError: ...`."""
    error_stack: tuple[StackFrame, ...] = ()


@dataclass(frozen=True)
class NodeStatus:
    """Rewritten every few seconds by one `compiletui watch`, until its command ends.

    If that process is killed, the job goes on and only its ranks tell of it.
    """

    node: str
    """A random word that stands for that process."""
    started: float
    beat: float
    ended: float | None = None
    exit_code: int | None = None
    """Negative if a signal ended the command."""
    killed_for_memory: bool = False
    """Whether Linux killed any process of its cgroup for lack of memory while it ran."""
    problem: FreeText | None = None
    """Why no step was watched, if none was."""


@dataclass(frozen=True)
class ProfileRequest:
    """Asks every rank for a profile. Only the run's owner can write it."""

    number: int
    first_step: int = 0
    """So that ranks profile the same steps. One that is past it begins at once."""


@dataclass(frozen=True)
class ProfileAnswer:
    """One rank has saved its part of a profile, or could not."""

    first_step: int
    steps: int
    time: float
    error: FreeText | None = None
