"""Calls that can be run again on any side, with no effect on the job that made them."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.optim import Optimizer

from compiletui.profiling.capture.check.checker import CheckResult, CheckSettings
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.storages import StorageSnapshot
from compiletui.profiling.records.measurements import Check, TensorKey, TensorRole


class CannotReplayError(Exception):
    """Its message completes the sentence "the call cannot be replayed, because ..."."""


@dataclass(frozen=True)
class Replay:
    """A call as a step of its own, for as long as its `replaying` block lasts."""

    eager: Step
    step_on: Callable[[Side], Step]
    """The same step on a side that the target has applied."""
    settings: CheckSettings
    """What the check may do with it."""
    contents: StorageSnapshot | None = None
    """Copies of its tensors as they are now, if the target has some."""
    only_updates: tuple[Optimizer, Mapping[str, Tensor]] | None = None
    """Set if the step is just this optimizer's update of these weights."""


class ReplayableCall(ABC):
    """A workload's whole step, or a script's call of one module or compiled function."""

    name: str
    """That of the class or function that is called."""
    title: str
    """The name, and whatever sets this call apart from others of that name."""
    key: Hashable
    """The same for later calls that differ from this one only in their inputs."""
    is_expendable = False
    """Whether an error in replaying it only skips the check. The job's own call has worked."""

    def tensors(self) -> list[TensorKey]:
        """What goes uncompared if it cannot be replayed, as far as that is known."""
        return [TensorKey("output", TensorRole.OUTPUT)]

    def joined(self, later: Self) -> Self:
        """One call with the inputs of this and of a later one that has the same key."""
        return later

    @abstractmethod
    def replaying(self) -> contextlib.AbstractContextManager[Replay]:
        """It may raise `CannotReplayError`."""

    @abstractmethod
    def conclude(self, side: Side, replay: Replay, result: CheckResult) -> Check:
        """Lets the target act on what the check found, and returns the check to be saved."""
