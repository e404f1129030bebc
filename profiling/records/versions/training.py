"""Whether two versions of a job train the same."""

from dataclasses import dataclass
from enum import StrEnum

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice


class Difference(StrEnum):
    """What can differ in a step, in the order in which the step comes to them."""

    INPUTS = "inputs"
    OUTPUT = "output"
    LOSS = "loss"
    GRADIENT = "gradient"
    HYPERPARAMETER = "hyperparameter"
    WEIGHTS = "weights"


@dataclass(frozen=True)
class ComparedStep:
    """One step of both versions. Steps count from 1."""

    step: int
    before_loss: float | None = None
    after_loss: float | None = None
    error: float | None = None
    """The relative error of the tensor that came nearest to its tolerance, or furthest beyond."""
    allowed: float | None = None
    tensor: str | None = None
    """That tensor's name."""


@dataclass(frozen=True)
class TrainingCheck:
    """The verdict, as saved in a run's training.json."""

    outcome: Outcome
    reason: FreeText
    """A clause with no capital or full stop: what differs, why nothing could be judged, or what a
    pass covers. It does not name `first_step`."""
    steps: int = 0
    """How many steps were compared."""
    tensors: int = 0
    """How many tensors were compared, over all those steps."""
    trains: bool = True
    """False for an inference loop."""
    first_step: int | None = None
    first_difference: Difference | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None
    method: str | None = None
    """A clause on what was changed in both versions so that they could be compared, if anything."""
    advice: str | None = None
    """A sentence on what to do next, if there is a particular one."""
    trajectory: tuple[ComparedStep, ...] = ()
    warnings: tuple[Notice, ...] = ()
    attempts: int = 1
    """More than one if the versions had to be run again, as without dropout or in float32."""
