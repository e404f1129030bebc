"""What the stepping thread and our own thread both know of a rank.

Each field has one writer, so neither thread ever waits for the other.
"""

import threading
import time
from collections import deque
from dataclasses import dataclass, field

import torch

from compiletui.profiling.capture.hooks.watching.recompiles import CompileListener
from compiletui.profiling.capture.recorder.recorder import as_saved
from compiletui.profiling.capture.tasks.watch.events import EventLog
from compiletui.profiling.capture.tasks.watch.places import Places
from compiletui.profiling.records.compilation import CompileEvent
from compiletui.profiling.records.measurements import LoaderSettings
from compiletui.profiling.records.watch.events import TimedRecompile
from compiletui.profiling.records.watch.folder import WatchFolder
from compiletui.profiling.records.watch.status import ProfileRequest
from compiletui.profiling.records.watch.stretches import MemoryReading


@dataclass
class EndedSteps:
    """The raw figures of a stretch, on their way to our thread."""

    series: int
    first_step: int
    times_us: list[float] = field(default_factory=list)
    waits_us: list[float] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)
    ended: float = 0.0
    memory: MemoryReading = field(default_factory=MemoryReading)
    recompiles: int = 0
    compile_us: float = 0.0
    queued_us: float = 0.0
    disturbed: bool = False
    taken: int = 0
    """How many steps our thread has taken already. In a standstill it does not wait for the end."""


@dataclass(frozen=True)
class KnownStep:
    """The step of one series."""

    series: int
    description: str
    trains: bool
    device: torch.device


class LiveRank:
    """The state of one watched process."""

    def __init__(self, folder: WatchFolder) -> None:
        self.folder = folder
        self.log, self.places = EventLog(), Places()
        self.compiler = CompileListener(self._compiled, lambda: self.log.guarded("recompiles"))
        self.number, self.size = 0, 1
        self.note_stepping_thread()
        self.step: KnownStep | None = None
        self.steps = 0
        self.progress = 0
        """It rises with each model call, backward pass, optimizer step and batch."""
        self.is_our_turn = False
        """Whether the stepping thread is doing something slow for us."""
        self.wait_ns = self.calls = self.recompiles = 0
        self.compile_s = 0.0
        """These four are set back to 0 as they are read."""
        self.has_compiled = False
        self.loader: LoaderSettings | None = None
        self.open_steps = EndedSteps(0, 0)
        self.ended_steps: deque[EndedSteps] = deque(maxlen=600)
        self.request: ProfileRequest | None = None
        """Our thread sets it, and the stepping thread clears it."""

    def note_stepping_thread(self) -> None:
        self.thread = threading.get_ident()
        self.thread_clock = time.pthread_getcpuclockid(self.thread)

    def _compiled(self, seconds: float, recompile: CompileEvent | None) -> None:
        self.has_compiled = True
        self.compile_s += seconds
        self.progress += 1
        if recompile:
            self.recompiles += 1
            for frame in recompile.stack:
                self.places.note(frame.file)
            self.log.add("recompiles", TimedRecompile(self.steps, time.time(), as_saved(recompile)))
