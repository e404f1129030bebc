"""Noticing that memory grows, and only then finding out where it goes."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.hooks.watching import memory
from compiletui.profiling.capture.tasks.watch.holders import Census
from compiletui.profiling.capture.tasks.watch.places import Places
from compiletui.profiling.records.watch.events import (
    STACKS_S,
    AllocatingLine,
    GrowthTrace,
    MemoryPlace,
)

_LEAST_GROWTH = {MemoryPlace.GPU: 2**18, MemoryPlace.HOST: 2**24, MemoryPlace.WORKERS: 2**24}
"""In bytes. The GPU's figure is exact, while the host's moves by itself."""
_RISES = 2
_LONGEST_WINDOW_S = 900.0
_LINES_KEPT = 5
_Line = tuple[str, int, str]


@dataclass
class _BegunTrace:
    step: int
    size: int
    census: Census
    lines: tuple[AllocatingLine, ...] | None = None


class GrowthWatch:
    """Looks at the lowest reading of each window of time.

    Once that has risen twice, and by enough in all, the next window is traced. A window is a second
    at first and doubles with each trace, so that a job whose memory keeps growing pays ever less.
    """

    def __init__(
        self, place: MemoryPlace, device: torch.device, places: Places, root: object = None
    ) -> None:
        """`root` is an object to search besides the script's variables."""
        self._place, self._places, self._root = place, places, root
        self._device = device if place is MemoryPlace.GPU else torch.device("cpu")
        self._window_s, self._window_ends = 1.0, 0.0
        self._readings: list[int] = []
        self._lowest = self._last_floor = float("inf")
        self._rises = 0
        self._begun: _BegunTrace | None = None

    @property
    def wants_stacks(self) -> bool:
        """Whether `trace_allocations` is to run now."""
        has_begun = self._begun is not None and self._begun.lines is None
        return has_begun and self._place is MemoryPlace.GPU

    def note(self, step: int, size: int) -> GrowthTrace | None:
        """Takes a reading between two steps. It gives a trace when one is complete."""
        self._readings.append(size)
        if time.monotonic() < self._window_ends:
            return None
        floor, self._readings = min(self._readings), []
        self._rises += floor > self._last_floor
        self._lowest, self._last_floor = min(self._lowest, floor), floor
        begun, trace = self._begun, None
        if begun and size != begun.size:
            self._begun, self._rises, self._lowest = None, 0, size
            self._window_s = min(2 * self._window_s, _LONGEST_WINDOW_S)
            if size > begun.size:
                trace = self._complete(begun, step, size)
        elif not begun and self._is_growing(floor):
            self._rises = 0
            self._begun = _BegunTrace(step, size, Census(self._root))
        # Readings come a second apart, and not exactly.
        self._window_ends = time.monotonic() + self._window_s - 0.5
        return trace

    def trace_allocations(self) -> Steps[None]:
        """Stacks cost up to a fifth of a step, so they are kept for only a second."""
        begun = self._begun
        assert begun is not None
        begun.lines = ()
        with memory.allocation_stacks():
            # What each step replaces, such as its batch, is in both counts.
            yield
            sizes_before, blocks_before = self._live_blocks()
            deadline = time.monotonic() + STACKS_S
            yield
            while time.monotonic() < deadline:
                yield
            sizes, blocks = self._live_blocks()
        begun.lines = tuple(
            AllocatingLine(self._places.place(*line), size, blocks[line] - blocks_before[line])
            for line, size in (sizes - sizes_before).most_common(_LINES_KEPT)
        )

    def _complete(self, begun: _BegunTrace, step: int, size: int) -> GrowthTrace:
        containers = begun.census.grown(self._device, self._places)
        steps, grown = step - begun.step, size - begun.size
        return GrowthTrace(self._place, begun.step, steps, grown, begun.lines or (), containers)

    def _is_growing(self, floor: int) -> bool:
        return self._rises >= _RISES and floor - self._lowest >= _LEAST_GROWTH[self._place]

    def _live_blocks(self) -> tuple[Counter[_Line], Counter[_Line]]:
        """The bytes and the blocks that each line has allocated since stacks were turned on."""
        sizes, counts = Counter[_Line](), Counter[_Line]()
        for segment in memory.segments(self._device):
            for block in segment["blocks"]:
                line = _allocating_line(block) if block["state"] == "active_allocated" else None
                if line:
                    sizes[line] += block["size"]
                    counts[line] += 1
        return sizes, counts


def _allocating_line(block: dict[str, Any]) -> _Line | None:
    """The innermost line of the user's own code, or else of a library's."""
    theirs = [each for each in block.get("frames", ()) if sources.is_model_code(each["filename"])]
    if not theirs:
        return None
    frame = next((each for each in theirs if sources.is_users_code(each["filename"])), theirs[0])
    return frame["filename"], frame["line"], frame["name"]
