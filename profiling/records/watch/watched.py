"""A watched job at one moment, as `runs/watching/reading.py` gives it. None of this is saved."""

from dataclasses import dataclass
from pathlib import Path

from compiletui.profiling.records.watch.events import RankEvents
from compiletui.profiling.records.watch.history import RankHistory
from compiletui.profiling.records.watch.status import NodeStatus, ProfileAnswer, RankStatus


@dataclass(frozen=True)
class WatchedRank:
    """All that one rank has saved. A job of one process has only rank 0."""

    status: RankStatus
    history: RankHistory
    events: RankEvents


@dataclass(frozen=True)
class WatchedProfile:
    """A profile that was asked for. Unless its answer has an error, `path` opens as a run."""

    number: int
    path: Path
    answer: ProfileAnswer


@dataclass(frozen=True)
class WatchedJob:
    """If it is not running and neither a node nor a rank has `ended`, it vanished unseen."""

    is_running: bool
    ranks: tuple[WatchedRank, ...]
    """In order. A rank that has written no `RankStatus` yet is missing."""
    nodes: tuple[NodeStatus, ...]
    profiles: tuple[WatchedProfile, ...]

    @property
    def statuses(self) -> list[NodeStatus | RankStatus]:
        return [*self.nodes, *(rank.status for rank in self.ranks)]

    @property
    def started(self) -> float:
        return min((status.started for status in self.statuses), default=0.0)

    @property
    def exit_code(self) -> int | None:
        """The first that is not 0. None unless every node's command is known to have ended."""
        codes = [node.exit_code for node in self.nodes]
        if not codes or None in codes:
            return None
        return next(filter(None, codes), 0)
