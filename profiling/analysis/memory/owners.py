"""Which phase and which modules a block of memory was filled for.

A fused kernel's buffer belongs to the innermost module that contains all the kernel's work. What
checkpointing recomputes eagerly belongs to the module whose backward pass asked for it.
"""

import bisect
from dataclasses import dataclass
from functools import cached_property

from compiletui.profiling.analysis.attribution.marks import ForwardMarks
from compiletui.profiling.analysis.kernels.generated import GeneratedCode
from compiletui.profiling.analysis.memory import buffers
from compiletui.profiling.analysis.memory.blocks import MemoryBlock
from compiletui.profiling.records.allocations import AllocatorEvents
from compiletui.profiling.records.labels import Labels, Phase


@dataclass(frozen=True)
class Owner:
    """The work whose result a block holds at some moment."""

    phase: Phase
    modules: frozenset[str]
    """A fused kernel can span several."""
    is_last: bool = True
    """False if compiled code fills the block again later."""


class Owners:
    """Looks up the owner of any block that was allocated during the labelled steps."""

    def __init__(
        self,
        blocks: list[MemoryBlock],
        events: AllocatorEvents,
        labels: Labels,
        code: GeneratedCode,
    ) -> None:
        self._events, self._labels = events, labels
        self._forward = ForwardMarks(labels)
        self._writers = buffers.writers(blocks, events.marks, labels, code)

    def at(self, block: MemoryBlock, mark_number: int) -> Owner:
        if writers := self._writers.get(block):
            writer = writers[max(bisect.bisect_right(writers, mark_number) - 1, 0)]
            phase = self._labels.marks[writer].phase
            return Owner(phase, self._site_modules[writer], writer == writers[-1])
        mark = self._labels.marks[self._events.marks[block.allocated_at]]
        sequence = self._events.sequences[block.allocated_at]
        source = self._forward.of(sequence) if mark.phase is Phase.BACKWARD else None
        return Owner(mark.phase, frozenset({self._labels.places[(source or mark).place].module}))

    def filled_at(self, block: MemoryBlock) -> int:
        """The mark at which it is first filled. Compiled code allocates just before a call site."""
        return self._writers.get(block, [self._events.marks[block.allocated_at]])[0]

    @cached_property
    def _site_modules(self) -> dict[int, frozenset[str]]:
        """By mark. Nodes that a kernel only recomputes say nothing of whose result it writes."""
        labels, found, call = self._labels, {}, None
        computed: set[str] = set()
        for number, mark in enumerate(labels.marks):
            if mark.graph_call != call:
                call, computed = mark.graph_call, set()
            if mark.site is None:
                continue
            nodes = labels.sites[mark.site].origins
            own = [node for node in nodes if node.phase is mark.phase] or nodes
            new = [node for node in own if node.node not in computed] or own
            computed.update(node.node for node in nodes)
            places = [node.place for node in new] or [mark.place]
            found[number] = frozenset(labels.places[place].module for place in places)
        return found
