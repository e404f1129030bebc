"""Recording the trajectories that a check asks for, side by side where the machine has room."""

import hashlib
import shutil
from pathlib import Path

from compiletui.profiling.capture.supervise.versions.launches import VersionError, VersionLaunches
from compiletui.profiling.capture.supervise.versions.room import LaunchRoom
from compiletui.profiling.records import codec
from compiletui.profiling.records.layout import RecordFile
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.request import BEFORE
from compiletui.profiling.records.versions.trajectory import (
    RankTrajectories,
    Trajectory,
    TrajectoryOrder,
)
from compiletui.profiling.training.attempts import Waiting

_Key = tuple[str, str]


class Trajectories:
    """One that is expected starts as soon as there is room. It may never be asked for."""

    def __init__(self, launches: VersionLaunches, room: LaunchRoom, kept: Path | None) -> None:
        """The first version's are kept in the folder `kept`, for other comparisons with it."""
        self._launches, self._room, self._kept = launches, room, kept
        self._queued: dict[_Key, Waiting[list[Trajectory]]] = {}
        self._running: dict[_Key, Waiting[list[Trajectory]]] = {}
        self._ended: dict[_Key, list[Trajectory] | VersionError] = {}
        self._spare: set[_Key] = set()
        self._last_order = kept and RecordFile(kept / "last-order.json", TrajectoryOrder)

    def last_order(self) -> TrajectoryOrder | None:
        """The last for which any comparison that shares `kept` has recorded its second version."""
        return self._last_order.read() if self._last_order else None

    def expect(self, name: str, order: TrajectoryOrder) -> None:
        key = _key(name, order)
        self._spare.discard(key)
        if not any(key in each for each in (self._queued, self._running, self._ended)):
            file = self._kept_file(key)
            if found := file and file.read():
                self._ended[key] = list(found.ranks)
            else:
                self._queued[key] = self._record(name, order)

    def expect_nothing(self) -> None:
        """Those that have started go on for another comparison, until their room is needed."""
        self._queued.clear()
        self._spare = set(self._running)

    def record(self, name: str, order: TrajectoryOrder) -> Waiting[list[Trajectory]]:
        key = _key(name, order)
        self.expect(name, order)
        while key not in self._ended:
            self._advance(key)
            yield
        result = self._ended[key]
        if not isinstance(result, VersionError):
            self._room.note(name, result)
            if self._last_order and name != BEFORE:
                self._last_order.write(order)
            return result
        if self._room.launches == 1:
            raise result
        # The others may have taken its memory or its port.
        self.close()
        self._room.keep_to_one()
        self._ended = {k: each for k, each in self._ended.items() if isinstance(each, list)}
        return (yield from self.record(name, order))

    def close(self) -> None:
        for recording in self._running.values():
            recording.close()
        self._queued, self._running = {}, {}

    def _advance(self, wanted: _Key) -> None:
        for key in sorted(self._queued, key=lambda key: key != wanted):
            spare = self._spare & self._running.keys()
            if spare and len(self._running) >= self._room.launches:
                self._running.pop(spare.pop()).close()
            if len(self._running) < self._room.launches:
                self._running[key] = self._queued.pop(key)
        for key, recording in list(self._running.items()):
            try:
                next(recording)
                continue
            except StopIteration as end:
                self._ended[key] = end.value
                if file := self._kept_file(key):
                    file.write(RankTrajectories(tuple(end.value)))
            except VersionError as error:
                self._ended[key] = error
            del self._running[key]

    def _kept_file(self, key: _Key) -> RecordFile[RankTrajectories] | None:
        name, digest = key
        if self._kept is None or name != BEFORE:
            return None
        return RecordFile(self._kept / f"{digest}.json", RankTrajectories)

    def _record(self, name: str, order: TrajectoryOrder) -> Waiting[list[Trajectory]]:
        with self._launches.started(name, order) as version:
            launch = version.launch

            def have_all_ended() -> bool:
                """One whose script has ended may be followed by another Python that trains."""
                ranks = launch.result.ranks
                ended = [rank for rank in ranks if rank.exited or rank.status is Status.OK]
                is_done = any(rank.status is Status.OK for rank in ranks)
                return is_done and len(ended) == ranks[0].ranks

            yield from version.until(have_all_ended)
            was_done, error = have_all_ended(), version.error()
            ranks = launch.result.ranks
            count = max((rank.ranks for rank in ranks), default=1)
            found = [
                each for rank in range(count) if (each := launch.folder.trajectory(rank).read())
            ]
            if len(found) < count or not (was_done or error.ran_out_of_steps):
                raise error
        shutil.rmtree(launch.folder.path, ignore_errors=True)
        return found


def _key(name: str, order: TrajectoryOrder) -> _Key:
    return name, hashlib.sha256(codec.encode(order)).hexdigest()
