"""How many of a comparison's launches may run at once."""

from collections.abc import Sequence

from compiletui import machine
from compiletui.profiling.records.versions.room import ROOM_FOR_ALL
from compiletui.profiling.records.versions.trajectory import Trajectory


class LaunchRoom:
    """A tuning knows that beforehand. `compare` learns it from the first launch of each."""

    def __init__(self, launches: int, may_grow: bool) -> None:
        self.launches, self._may_grow = launches, may_grow
        self._fitting: dict[str, int] = {}
        self._has_reserved = False

    @property
    def fits_both(self) -> bool:
        """Whether the two versions are known to fit side by side."""
        return self._has_reserved or self.launches > 1

    def reserve_for_timing(self) -> bool:
        """Sets two launches aside, if that leaves the check enough. Whether they are set aside."""
        if not self._has_reserved and self.launches >= ROOM_FOR_ALL:
            self.launches, self._has_reserved = self.launches - 2, True
        return self._has_reserved

    def note(self, version: str, ranks: Sequence[Trajectory]) -> None:
        """Takes a version's trajectory once its launch has ended."""
        if not self._may_grow:
            return
        self._fitting[version] = _launches_like(ranks)
        if len(self._fitting) == 2:
            self.launches, self._may_grow = min(self._fitting.values()), False

    def keep_to_one(self) -> None:
        self.launches, self._may_grow = 1, False


def _launches_like(ranks: Sequence[Trajectory]) -> int:
    """Ranks need ports of their own."""
    needs, gpu_bytes = ranks[0].needs, ranks[0].gpu_available_bytes
    if needs is None or len(ranks) > 1:
        return 1
    return needs.launches_in(machine.usable_cores(), machine.free_memory(), gpu_bytes)
