"""The moment of the labelled steps at which most memory is in use, and what is alive then.

The labelled step records every allocation and free, and the addresses of the weights, the gradients
and the optimizer's state. Replaying those events gives the peak and its contents. On the CPU,
PyTorch keeps no running total, so of the tensors that are older than the step only those and a
workload's inputs count.
"""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from compiletui.profiling.analysis.kernels.generated import GeneratedCode
from compiletui.profiling.analysis.memory.blocks import MemoryBlock, replay
from compiletui.profiling.analysis.memory.owners import Owner, Owners
from compiletui.profiling.records.allocations import Allocations, Use
from compiletui.profiling.records.labels import Labels, Phase


class MemoryKind(StrEnum):
    """What memory is used for."""

    WEIGHTS = "weights"
    """Parameters, buffers, and other tensors that a module keeps."""
    GRADIENTS = "gradients"
    OPTIMIZER = "optimizer"
    """Its state, and the temporaries of its step."""
    ACTIVATIONS = "activations"
    """The inputs and all else that the passes allocate, such as autocast's copies of weights."""
    OTHER = "other"
    """On a GPU, the rest: cuBLAS's workspaces, DDP's buckets, and what a script keeps."""


@dataclass(frozen=True)
class Holding:
    """Memory of one kind that belongs to some modules or, without any, is described in words."""

    kind: MemoryKind
    modules: frozenset[str] = frozenset()
    description: str = "(no module)"


INPUTS = Holding(MemoryKind.ACTIVATIONS, description="(inputs)")
TEMPORARIES = Holding(MemoryKind.OPTIMIZER, description="(temporaries)")
UNEXPLAINED = Holding(MemoryKind.OTHER, description="(workspaces and older tensors)")
GRAPH_POOLS = Holding(MemoryKind.OTHER, description="(CUDA graph pools)")

_KINDS = {
    Use.WEIGHT: MemoryKind.WEIGHTS,
    Use.GRADIENT: MemoryKind.GRADIENTS,
    Use.OPTIMIZER_STATE: MemoryKind.OPTIMIZER,
    Use.INPUT: MemoryKind.ACTIVATIONS,
}
"""In order of precedence, for a block that several tensors share."""


@dataclass(frozen=True)
class Peak:
    """One side's peak memory."""

    sizes: dict[Holding, int]
    reached_by: Owner | None
    """The work whose allocation reached it. None if the step never adds to what it began with."""
    classes: dict[str, str]
    """Each module's class name, by its path."""

    @property
    def total(self) -> int:
        return sum(self.sizes.values())

    def size_of(self, kind: MemoryKind) -> int:
        return sum(size for holding, size in self.sizes.items() if holding.kind is kind)


def find_peak(allocations: Allocations, labels: Labels, code: GeneratedCode) -> Peak:
    events, blocks = allocations.events, replay(allocations)
    owners = Owners(blocks, events, labels, code)
    in_use = np.array(events.allocated) if events.allocated else _in_use(blocks, len(events.sizes))
    # Only an allocation can reach a peak. Of equal peaks, the first is taken.
    event = int(np.argmax(in_use * (np.array(events.sizes) > 0))) if len(in_use) else -1
    alive = [block for block in blocks if block.is_alive_after(event)]
    new = [block for block in alive if not block.is_older_than_step]
    mark = owners.filled_at(new[-1]) if new else 0
    owner_of = {block: owners.at(block, mark) for block in new}
    sizes: Counter[Holding] = Counter()
    for block in alive:
        sizes[_holding(block, owner_of.get(block), mark)] += block.size
    if events.allocated:
        sizes[UNEXPLAINED] = events.allocated[event] - allocations.harness_bytes - sizes.total()
    return Peak(dict(+sizes), owner_of[new[-1]] if new else None, labels.classes)


def _in_use(blocks: list[MemoryBlock], count: int) -> np.ndarray:
    """The bytes in use after each of `count` events."""
    changes = np.zeros(count + 1, np.int64)
    for block in blocks:
        changes[max(block.allocated_at, 0)] += block.size
        changes[int(min(block.freed_at, count))] -= block.size
    return changes.cumsum()[:count]


def _holding(block: MemoryBlock, owner: Owner | None, mark: int) -> Holding:
    """`owner` is None for a block that is older than the step."""
    if owner is None:
        use = next(use for use in _KINDS if any(tensor.use is use for tensor in block.tensors))
        return INPUTS if use is Use.INPUT else _of_tensors(block, use)
    # Only gradients are seen during a step. Compiled code may use their blocks for other things
    # first, and it hands them over only at the end of its backward pass.
    is_handed_over = any((tensor.seen_at or 0) <= mark for tensor in block.tensors)
    if is_handed_over or (block.tensors and owner.phase is Phase.BACKWARD and owner.is_last):
        return _of_tensors(block, Use.GRADIENT)
    if owner.phase is Phase.OPTIMIZER:
        return TEMPORARIES
    return Holding(MemoryKind.ACTIVATIONS, owner.modules)


def _of_tensors(block: MemoryBlock, use: Use) -> Holding:
    modules = (tensor.module for tensor in block.tensors if tensor.use is use)
    return Holding(_KINDS[use], frozenset(module for module in modules if module is not None))
