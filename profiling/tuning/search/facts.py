"""What the search knows: about what is tuned, and about each candidate that it has tried."""

import math
import statistics
from dataclasses import dataclass, field
from functools import cached_property

from compiletui.profiling.records.measurements import TensorCheck, Timing
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Goal
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.tuning.search.recipe import Change, Recipe
from compiletui.workloads.parameters import Value, with_defaults


@dataclass(frozen=True)
class TuningSubject:
    """The workload or script that is being tuned, as its eager cell shows it."""

    goal: Goal = field(default_factory=Goal)
    params: dict[str, Value] = field(default_factory=lambda: with_defaults({}))
    """The user's own values, with the defaults filled in."""
    changeable: frozenset[str] = frozenset()
    """The parameters that a candidate may change."""
    compiler: str = "inductor"
    other_backends: tuple[str, ...] = ()
    is_script: bool = False
    compiles_itself: bool = False
    has_loss: bool = True
    on_gpu: bool = False
    uses_tf32: bool = False
    optimizer: str | None = None
    """The name of its optimizer's class in lower case, such as `adamw`, if that is not fused."""
    classes: dict[str, str] = field(default_factory=dict)
    """Each module's class, by its path."""
    block_kinds: tuple[tuple[str, ...], ...] = ()
    """The paths of its repeated blocks, grouped by the shapes that they compute with."""
    draws: bool = False
    """Whether its step draws random numbers, as dropout does."""
    side_by_side: int = 1
    """How many candidates a wave may hold. For a workload, the cores and the memory limit it."""

    @property
    def trains(self) -> bool:
        return self.params["mode"] == "train"


@dataclass(frozen=True)
class Move:
    """A change that may be worth making to a candidate."""

    change: Change
    gain: float
    """The share of the step's time that it is hoped to save, which is below 1."""
    why: str
    has_evidence: bool = False
    """Whether eager's findings suggest it too."""
    is_planned: bool = False
    """Whether it is a row of eager's plan, and so is worth making together with the others."""

    def hoped_for(self, score: float) -> float:
        """The score that a candidate would have after this change, if its gain came true."""
        return score / (1 - self.gain)


@dataclass(frozen=True)
class Proposal:
    """A candidate to try, and the reason."""

    candidate: Recipe
    why: str
    gain: float = 0.0
    parent: Recipe | None = None


@dataclass(frozen=True)
class Measurement:
    """How one process that ran a candidate ended."""

    status: Status
    error: str | None = None
    speedup: Speedup | None = None
    """Over eager with the user's own parameters."""
    eager_us: float | None = None
    compile_s: float | None = None
    timing: Timing | None = None
    """The samples of its own step time."""
    paired: Speedup | None = None
    """Over eager in the same process, where `speedup` is over eager's usual time instead."""


@dataclass(frozen=True)
class Result:
    """A candidate that was tried, with its first measurement and any later ones."""

    candidate: Recipe
    first: Measurement
    repeats: tuple[Measurement, ...] = ()
    """Those taken in fresh processes, after it had been chosen as a finalist."""
    parent: Recipe | None = None
    unchecked: str | None = None
    """Why its results could not be compared with eager's, if so."""
    peak_bytes: int | None = None
    wrong_tensors: tuple[TensorCheck, ...] = ()
    """Those that failed the check, in the model's order."""
    compiled_paths: tuple[str, ...] = ()
    """The modules that it compiled, unless it compiled the whole step."""
    recompiles: int = 0
    failed_with_dynamic_shapes: bool = False
    hints: tuple[Move, ...] = ()
    """What the findings in its profile suggest."""
    idle_share: float | None = None
    """The share of its step in which the GPU has nothing to do."""
    preparing_s: float = 0.0
    measuring_s: float = 0.0

    @property
    def decisive(self) -> Measurement:
        """A candidate that went wrong in any process is judged by that one."""
        return next((each for each in self.repeats if each.status is not Status.OK), self.first)

    @property
    def status(self) -> Status:
        return self.decisive.status

    @cached_property
    def speedup(self) -> Speedup | None:
        """The first figure is why it became a finalist, so is too high. Later ones replace it."""
        gains = [each.speedup for each in self.repeats or [self.first] if each.speedup]
        if self.status is not Status.OK or not gains:
            return None
        value = math.exp(statistics.fmean(math.log(gain.value) for gain in gains))
        return Speedup(value, min(gain.low for gain in gains), max(gain.high for gain in gains))

    @property
    def reported_speedup(self) -> Speedup | None:
        """`speedup`, with an interval that also covers how eager's time varied beside it."""
        if self.speedup is None:
            return None
        gains = [self.speedup, *(m.paired for m in self.repeats or [self.first] if m.paired)]
        return Speedup(self.speedup.value, min(g.low for g in gains), max(g.high for g in gains))

    @property
    def eager_us(self) -> float | None:
        """Eager's step in the processes that `speedup` comes from."""
        times = [each.eager_us for each in self.repeats or [self.first] if each.eager_us]
        return statistics.fmean(times) if times else None

    @property
    def wall_us(self) -> float | None:
        """The step time that goes with `speedup` and `eager_us`."""
        return self.eager_us / self.speedup.value if self.eager_us and self.speedup else None
