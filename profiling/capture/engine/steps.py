"""Code that needs a target's steps, and what is known of each step once it has run.

A script calls us between its steps. So code that needs several steps is a generator, in which each
`yield` lets the script run one. On a workload the same generator runs straight through.
"""

from collections.abc import Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Code that lets some steps run, and then returns a `T`."""
Instant = int | torch.cuda.Event
"""Nanoseconds on the host's clock, or a point in the GPU's queue."""


def run_to_end(steps: Steps[T]) -> T:
    """For a workload, which needs nobody else to run its steps."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


@dataclass(frozen=True)
class StepTime:
    """One timed step, or the mean of several in a row."""

    number: int
    compiled: bool
    us: float
    wait_us: float = 0.0
    """The part of `us` in which the device waited for a DataLoader."""
    calls: Hashable = ()
    """Which models it called, and in which modes. An evaluation pass changes this."""
    size: float = 1.0
    """The number of elements in the models' inputs."""
    shapes: str = ""
    """Those of the first call's tensors."""
    call_count: float = 1
    """How many times it called a model."""
    fed: int = 0
    """The elements in the first tensor of each call of the model that it called first."""
    page_faults: int = 0
    batches: int = 0
    """How many it took from a DataLoader."""


@dataclass
class RanStep:
    """A step that has ended on the host. On a GPU, reading its times waits for it."""

    number: int
    compiled: bool
    began: Instant
    ended: Instant = 0
    waits: list[tuple[Instant, Instant]] = field(default_factory=list)
    calls: set[tuple[int, bool, bool]] = field(default_factory=set)
    call_count: int = 0
    size: int = 0
    shapes: list[torch.Size] = field(default_factory=list)
    first_callee: int | None = None
    fed: int = 0
    page_faults: int = 0
    """Counted only on the CPU."""
    compiles: bool = False
    """Whether the compiler ran during it."""
    profiled_by_script: bool = False
    communicates: bool = False
    """Noted only while the ranks are apart."""

    def time(self) -> StepTime:
        return StepTime(
            self.number,
            self.compiled,
            max(microseconds(self.began, self.ended), 1e-3),
            sum(microseconds(*wait) for wait in self.waits),
            frozenset(self.calls),
            max(self.size, 1),
            shapes_text(self.shapes),
            self.call_count,
            self.fed,
            self.page_faults,
            len(self.waits),
        )


def shapes_text(shapes: Iterable[Sequence[int]]) -> str:
    """Such as `[8, 128], [8]`."""
    return ", ".join(str(list(shape)) for shape in shapes)


def microseconds(began: Any, ended: Any) -> float:
    if isinstance(began, int):
        return float(ended - began) / 1e3
    ended.synchronize()
    return float(began.elapsed_time(ended)) * 1e3
