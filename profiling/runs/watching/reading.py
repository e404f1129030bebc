"""Reading a watched job's run: while it grows, from another machine, or after a crash."""

import contextlib

from compiletui.errors import InputError
from compiletui.profiling.records.labels import Texts
from compiletui.profiling.records.watch import liveness
from compiletui.profiling.records.watch.events import RankEvents
from compiletui.profiling.records.watch.folder import WatchFolder
from compiletui.profiling.records.watch.history import HistoryReader
from compiletui.profiling.records.watch.status import RankStatus
from compiletui.profiling.records.watch.watched import WatchedJob, WatchedProfile, WatchedRank
from compiletui.profiling.runs.run import Run


class WatchedRun:
    """Keep it while the job runs: each `read` decodes only what is new."""

    def __init__(self, run: Run) -> None:
        self.run, self.folder = run, WatchFolder(run.folder)
        self._histories: dict[int, HistoryReader] = {}

    def read(self, with_ranks: bool = True) -> WatchedJob:
        """Reading the ranks' histories takes most of the time, so a list of runs skips them."""
        # A job writes its last records before it ends, so ask that first.
        is_running = liveness.is_running(self.folder)
        statuses = liveness.rank_statuses(self.folder) if with_ranks else []
        ranks = tuple(map(self._rank, statuses))
        nodes = tuple(liveness.node_statuses(self.folder))
        return WatchedJob(is_running, ranks, nodes, self.profiles())

    def texts(self) -> Texts:
        """The user's files that any rank's samples and events name."""
        sources: dict[str, str] = {}
        for number in self.folder.rank_numbers():
            with contextlib.suppress(InputError):
                sources = (self.folder.rank(number).texts.read() or Texts()).sources | sources
        return Texts(sources)

    def profiles(self) -> tuple[WatchedProfile, ...]:
        """Those that rank 0 has answered, oldest first."""
        found = []
        for number in self.folder.profile_numbers():
            with contextlib.suppress(InputError):
                answer = self.folder.answer(number, 0).read()
                if answer:
                    found.append(WatchedProfile(number, self.folder.profile(number).path, answer))
        return tuple(found)

    def _rank(self, status: RankStatus) -> WatchedRank:
        folder = self.folder.rank(status.rank)
        reader = self._histories.setdefault(status.rank, HistoryReader(folder.history))
        try:
            events = folder.events.read() or RankEvents()
        except InputError:
            events = RankEvents()  # A machine that lost power may have left it empty.
        return WatchedRank(status, reader.read(), events)
