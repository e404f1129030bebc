"""Meetings of a job's ranks, held in the store that torch.distributed already has.

A meeting must never block a job that would run by itself. Say rank 0 waits for rank 1, which is in
an all-reduce that rank 0 would have joined next. Rank 0 posts how many collectives it has begun. A
thread of rank 1 sees that its own rank has begun more, and calls the meeting off.
"""

import contextlib
import json
import threading
import time
from typing import Any

import torch.distributed as dist

from compiletui.profiling.capture.hooks.watching import traffic

_LOOK_EVERY_S = 0.2
"""How soon a rank says that it waits, and how often the others look for that."""
_SHORTEST_SLEEP_S, _LONGEST_SLEEP_S = 0.0002, 0.05
_PRESENT = "compiletui/present"
_CALLED_OFF = json.dumps(None)


class Meetings:
    """One rank's part in them. They are numbered, and each has one outcome for all ranks."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        """Nothing else may wait on `store`, which is one connection."""
        self._store, self._rank, self._size = store, rank, size
        self.stays_away = False
        """Whether this rank calls off every meeting."""
        self._number = 0
        self._is_attending = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="compiletui-ranks", daemon=True)
        self._thread.start()
        store.add(_PRESENT, 1)

    @property
    def are_all_present(self) -> bool:
        """Whether every rank is able to call a meeting off."""
        return bool(self._store.add(_PRESENT, 0) >= self._size)

    def catch_up(self) -> None:
        """Skips the meetings that were called off while this rank stayed away."""
        self._number = self._first_open()

    def hold(self, value: Any) -> list[Any] | None:
        """Every rank's value, which must be plain JSON. None if the meeting was called off."""
        key = _key(self._number)
        self._is_attending = True
        try:
            self._store.set(f"{key}/{self._rank}", json.dumps(value))
            self._wait_for(key)
            outcome: list[Any] | None = json.loads(self._store.get(key))
        except dist.DistError:
            # The rank that kept the store has ended.
            return None
        finally:
            self._is_attending = False
        self._number += 1
        return outcome

    def close(self) -> None:
        """For a rank whose script has ended, so that no other waits for it."""
        self._closed.set()
        self._thread.join()
        with contextlib.suppress(dist.DistError):
            self._store.compare_set(_key(self._first_open()), "", _CALLED_OFF)

    def _wait_for(self, key: str) -> None:
        store, began, has_said_so = self._store, time.monotonic(), False
        arrivals = [f"{key}/{rank}" for rank in range(self._size)]
        while not store.check([key]):
            waited_s = time.monotonic() - began
            if self._rank == 0 and store.check(arrivals):
                values = [json.loads(each) for each in store.multi_get(arrivals)]
                store.compare_set(key, "", json.dumps(values))
            elif waited_s > _LOOK_EVERY_S and not has_said_so:
                store.append(f"{key}/waiting", json.dumps([self._rank, traffic.counts()]) + "\n")
                has_said_so = True
            else:
                time.sleep(min(max(waited_s / 10, _SHORTEST_SLEEP_S), _LONGEST_SLEEP_S))

    def _watch(self) -> None:
        with contextlib.suppress(dist.DistError):
            while not self._closed.wait(_LOOK_EVERY_S):
                key = _key(self._first_open())
                if self._store.check([f"{key}/waiting"]) and self._cannot_come(key):
                    self._store.compare_set(key, "", _CALLED_OFF)

    def _cannot_come(self, key: str) -> bool:
        if self._is_attending:
            return False
        if self.stays_away:
            return True
        own = traffic.counts() or {}
        waiting = map(json.loads, self._store.get(f"{key}/waiting").splitlines())
        return any(theirs and traffic.is_ahead(own, rank, theirs) for rank, theirs in waiting)

    def _first_open(self) -> int:
        number = self._number
        while self._store.check([_key(number)]):
            number += 1
        return number


def _key(number: int) -> str:
    return f"compiletui/{number}"
