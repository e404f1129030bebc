"""Whether a watched job is still running, as seen from any machine."""

import contextlib
import time

from compiletui.errors import InputError
from compiletui.profiling import locking
from compiletui.profiling.records.watch.folder import WatchFolder
from compiletui.profiling.records.watch.status import NodeStatus, RankStatus

SILENT_AFTER_S = 20.0
"""Heartbeats come far more often, but a shared disk shows them late and clocks differ."""


def is_running(folder: WatchFolder) -> bool:
    """A lock says so at once. Where locks do not reach, a recent heartbeat does."""
    locks = [folder.run.lock, *(folder.rank(number).lock for number in folder.rank_numbers())]
    if any(map(locking.is_locked, locks)):
        return True
    nodes = node_statuses(folder)
    ended = {node.node: node.ended for node in nodes if node.ended}
    ranks = [rank for rank in rank_statuses(folder) if rank.beat > ended.get(rank.node, 0.0)]
    return any(map(is_beating, nodes)) or any(map(is_beating, ranks))


def node_statuses(folder: WatchFolder) -> list[NodeStatus]:
    found = []
    for file in folder.nodes():
        with contextlib.suppress(InputError):
            found.append(file.read())
    return [status for status in found if status]


def rank_statuses(folder: WatchFolder) -> list[RankStatus]:
    found = []
    for number in folder.rank_numbers():
        with contextlib.suppress(InputError):
            found.append(folder.rank(number).status.read())
    return [status for status in found if status]


def is_beating(status: NodeStatus | RankStatus) -> bool:
    return status.ended is None and time.time() - status.beat < SILENT_AFTER_S
