"""What the stages need from the code that they measure."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.engine.calls import ReplayableCall
from compiletui.profiling.capture.engine.ranks import RankGroup
from compiletui.profiling.capture.engine.sampling import Sampler
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import RanStep, Steps
from compiletui.profiling.capture.recorder.compile_history import CompileHistory
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.recorder.recorder import LabelledSteps, Recorder
from compiletui.profiling.records.compilation import BypassedCompile, Variables
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import Settings


class ProfilerInUseError(Exception):
    """A script runs a profiler of its own, beside which ours cannot run."""


@dataclass(frozen=True)
class ProfileLength:
    """How many steps a profile of a target takes."""

    warm_up: int
    steps: int
    tries: int
    """How often it may be taken while its steps are unlike those that were timed."""


class Target(ABC):
    """Code that yields steps, switches between sides, and gives calls that can be replayed."""

    is_live: bool
    """Whether its steps are a real job's. A wrong side must then stop at once, and the job may end
    at any step, so results are saved as they come."""
    device: torch.device
    ranks: RankGroup
    recorder: Recorder
    monitor: nvml.Monitor
    settings: Settings
    cache: Path
    history: CompileHistory | None = None
    """What earlier runs compiled, if its results are saved."""
    eager: Side
    """The baseline. It has a folder if its cell is to be filled beside another side's."""
    sides: list[Side]
    steps_in_a_pass = 1
    """How many steps it takes to meet every input once."""
    compiles_alone = True
    """Whether no other process of the run compiles meanwhile."""

    @property
    @abstractmethod
    def modules(self) -> Mapping[str, nn.Module]:
        """Every module, by its path."""

    @property
    def has_loss(self) -> bool:
        """False if the backward pass starts from random gradients."""
        return True

    @property
    def variables(self) -> Variables:
        """What the user's code calls its models and optimizers, as far as is known."""
        return Variables()

    @property
    def steps_so_far(self) -> int:
        """How far a live job has come."""
        return 0

    @property
    def bypassed_compiles(self) -> tuple[BypassedCompile, ...]:
        return ()

    # Reporting. It concerns the side whose turn it is.

    @abstractmethod
    def enter(self, phase: str) -> None:
        """Reports the phase, and waits until the machine is as quiet as that phase needs."""

    @abstractmethod
    def warn(self, notice: Notice) -> None: ...

    @abstractmethod
    def optional(self, code: str) -> contextlib.AbstractContextManager[None]:
        """Turns a failure inside it into the warning `code`, so that the task goes on."""

    @abstractmethod
    def finish(self, side: Side) -> None:
        """Reports that all of this side's results are saved."""

    # Switching between sides.

    @abstractmethod
    def prepare(self, sides: Sequence[Side]) -> Steps[list[Side]]:
        """Comes before anything else. Returns those of `sides` that can run."""

    @abstractmethod
    def apply(self, side: Side) -> None:
        """Makes a further side ready to be replayed. Nothing compiles until it first runs."""

    @abstractmethod
    def begin_turn(self, side: Side) -> Steps[None]:
        """Makes this the side that alternates with eager. Dynamo then holds no other's code."""

    def retire(self, side: Side) -> None:  # noqa: B027 - only a live target must act
        """Makes sure that the job never runs another step on this side."""

    @abstractmethod
    def switch(self, side: Side) -> None:
        """Sets the side of the next steps: eager, or the one whose turn it is."""

    # Stepping.

    @abstractmethod
    def step(self, index: int = 0) -> Steps[RanStep]:
        """Runs one step: a workload on its input `index`, and a script on its next batch."""

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    @abstractmethod
    def keeping_calls(
        self, only_new: bool = False
    ) -> contextlib.AbstractContextManager[list[ReplayableCall]]:
        """When the block ends, the list has the calls that the steps inside it made.

        With `only_new`, it has one call for each set of shapes, however many steps there were.
        """

    def take_late_calls(self) -> list[ReplayableCall]:
        """The calls that have compiled a graph outside any `keeping_calls` block."""
        return []

    def before_replaying(self, calls: Sequence[ReplayableCall]) -> Steps[None]:
        """Every rank comes here before they replay their calls together."""
        yield from ()

    @abstractmethod
    def sampler(self, side: Side) -> Sampler:
        """The policy by which this side is timed against eager."""

    @abstractmethod
    def profile_length(self, sampler: Sampler) -> ProfileLength: ...

    @abstractmethod
    def labelled_steps(self, side: Side) -> LabelledSteps:
        """A profile that labels kernels, which has not been started."""

    @abstractmethod
    def profiling(
        self, profile: ProfiledSteps, is_retake: bool
    ) -> contextlib.AbstractContextManager[object]:
        """Runs the profile during the block. It may raise `ProfilerInUseError`."""

    def sampling_workers(self) -> contextlib.AbstractContextManager[object]:
        """Inside it, a loader's workers sample their own Python."""
        return contextlib.nullcontext()

    def sample_python(self, side: Side, sampler: Sampler) -> Steps[None]:
        """Saves where the host's time goes. A workload has no loop of its own to ask that of."""
        yield from ()

    def resample_python(self, side: Side, sampler: Sampler, reserve: int) -> Steps[None]:
        """Samples again if the timing has since shown that the samples cover too few steps."""
        yield from ()
