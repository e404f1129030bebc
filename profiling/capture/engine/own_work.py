"""Telling the other ranks when this one is busy with our work, and not with its script.

Ranks that are apart compile and check at different steps. One that communicates may then wait for
another's compiling, or for a rank that this has left behind. The store counts how many pieces of
our work have begun and ended on all ranks together, so no clocks need to agree.
"""

import contextlib
from typing import Any

import torch.distributed as dist

_LONG_PAUSE_S = 0.05
"""A shorter pause between two steps is bookkeeping, which every rank does all the time."""
_BEGUN, _ENDED = "compiletui/work-begun", "compiletui/work-ended"


class OwnWork:
    """One rank's part in those counts."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self._begun = 0
        self._is_busy = False
        self._ended_at_looks = [0, 0]
        """How many pieces the other ranks had ended, at each of the last two looks."""

    def begin(self) -> None:
        if not self._is_busy:
            self._is_busy = True
            self._begun += 1
            self._add(_BEGUN)

    def note_pause(self, seconds: float) -> None:
        """Call it after each step, before the script goes on. It ends whatever has begun."""
        if seconds > _LONG_PAUSE_S:
            self.begin()
        if self._is_busy:
            self._is_busy = False
            self._add(_ENDED)

    def may_have_held_up(self) -> bool:
        """Whether another rank has worked for us since the last look but one.

        Look after steps that communicated. Work that came between their last collective and the
        look delays only the next one, which is why it counts twice.
        """
        try:
            ended_here = self._begun - 1 if self._is_busy else self._begun
            ended = self._store.add(_ENDED, 0) - ended_here
            begun = self._store.add(_BEGUN, 0) - self._begun
        except dist.DistError:
            # The rank that kept the store has ended.
            return False
        ended_before = self._ended_at_looks.pop(0)
        self._ended_at_looks.append(ended)
        return bool(begun > ended_before)

    def _add(self, key: str) -> None:
        with contextlib.suppress(dist.DistError):
            self._store.add(key, 1)
