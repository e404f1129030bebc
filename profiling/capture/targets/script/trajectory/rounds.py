"""Telling when all of a step's optimizers have stepped, as a GAN's two do in turn.

Updates are undone only then. A replayed CUDA graph runs no Python between two of its updates, so
undoing each at once would make a version that is replayed differ from one that is not.
"""

from collections.abc import Collection


class UpdateRounds:
    """A round ends with the weights that were the last to get their first update."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._last: set[str] = set()
        self._has_repeated = False

    def ends_with(self, updated: Collection[str], optimized: Collection[str]) -> bool:
        """`optimized` are all that the script's optimizers hold, which some may never update."""
        self._has_repeated |= not self._seen.isdisjoint(updated)
        self._last = set(updated) - self._seen or self._last
        self._seen.update(updated)
        expects_more = not self._has_repeated and not self._seen.issuperset(optimized)
        return not expects_more and not self._last.isdisjoint(updated)
