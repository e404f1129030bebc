"""Keeping the ranks of a job in step, through the store that torch.distributed already has."""

import itertools
import json
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch.distributed as dist

from compiletui.profiling.capture.hooks import live

T = TypeVar("T")

_FOREVER = timedelta(days=7)
"""The supervisor ends a job that hangs, and says which rank did."""


class RankGroup:
    """This process's place in its job. A script without torch.distributed is rank 0 of 1."""

    def __init__(self, alone: bool = False) -> None:
        """With `alone`, a process group that the code has made for itself is ignored."""
        in_a_job = not alone and dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if in_a_job else 0
        self.size = dist.get_world_size() if in_a_job else 1
        self._store: Any = live.job_store() if self.size > 1 else None
        self._rounds = itertools.count()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, which must be plain JSON. It waits for all ranks to call it."""
        if self.size == 1:
            return [value]
        prefix = f"compiletui/{next(self._rounds)}"
        if self.rank == 0:
            others = [self._read(f"{prefix}/{rank}") for rank in range(1, self.size)]
            self._store.set(prefix, json.dumps([value, *others]))
        else:
            self._store.set(f"{prefix}/{self.rank}", json.dumps(value))
        return cast(list[T], self._read(prefix))

    def any(self, flag: bool) -> bool:
        return any(self.gather(flag))

    def decide(self, value: T) -> T:
        """Rank 0's value, for decisions that rest on times, which differ from rank to rank."""
        return self.gather(value)[0]

    def _read(self, key: str) -> Any:
        self._store.wait([key], _FOREVER)
        return json.loads(self._store.get(key))
