"""The files of a watched job, inside its run folder.

    watch/
      node-NAME.json     the heartbeat of one `compiletui watch`, and its command's exit code
      request.json       the profile that is being asked for
      problem.txt        why a Python process could not be watched
      ranks/0/
        status.json      the rank's heartbeat, its step, and the error that ended it
        history.jsonl    stretches of steps: their times, waits, memory and stack samples
        events.json      recompiles, traces of growing memory, standstills and out-of-memory errors
        texts.json.gz    the source files that those name, as they were when the job began
    profiles/1/          a profile: a run with one cell, and each rank's answer-N.json

Each rank writes its own files. Such a run has no cells, and saves none of the job's output.
"""

from pathlib import Path

from compiletui.profiling.records.labels import Texts
from compiletui.profiling.records.layout import RecordFile, RunFolder
from compiletui.profiling.records.watch.events import RankEvents
from compiletui.profiling.records.watch.status import (
    NodeStatus,
    ProfileAnswer,
    ProfileRequest,
    RankStatus,
)

PROFILE_CELL = "000-profile"
RUN_VARIABLE = "PYTHON_COMPILETUI_WATCH"
NODE_VARIABLE = "PYTHON_COMPILETUI_WATCH_NODE"
"""They give the job's processes their run folder and `NodeStatus.node`."""


class RankFolder:
    """The files that one rank writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.status = RecordFile(path / "status.json", RankStatus)
        self.history = path / "history.jsonl"
        self.events = RecordFile(path / "events.json", RankEvents)
        self.texts = RecordFile(path / "texts.json.gz", Texts)
        """The user's files that its samples and events name, as they were when it began."""
        self.lock = path / ".lock"
        """The rank's process holds a lock on this file."""


class WatchFolder:
    """The way to each rank's and node's files, and to the profiles."""

    def __init__(self, run: RunFolder) -> None:
        self.run, self.path = run, run.watch
        self.request = RecordFile(self.path / "request.json", ProfileRequest)
        self.request_lock = self.path / ".request-lock"
        self.problem = self.path / "problem.txt"
        """Why a Python process could not be watched. `sitecustomize` writes it."""

    def rank(self, number: int) -> RankFolder:
        return RankFolder(self.path / "ranks" / str(number))

    def rank_numbers(self) -> list[int]:
        return _numbers_in(self.path / "ranks")

    def node(self, name: str) -> RecordFile[NodeStatus]:
        return RecordFile(self.path / f"node-{name}.json", NodeStatus)

    def nodes(self) -> list[RecordFile[NodeStatus]]:
        return [RecordFile(path, NodeStatus) for path in sorted(self.path.glob("node-*.json"))]

    def profile(self, number: int) -> RunFolder:
        """A profile is a run of its own: a recording whose one cell is `PROFILE_CELL`."""
        return RunFolder(self.run.profiles / str(number))

    def profile_numbers(self) -> list[int]:
        return _numbers_in(self.run.profiles)

    def answer(self, number: int, rank: int) -> RecordFile[ProfileAnswer]:
        return RecordFile(self.profile(number).path / f"answer-{rank}.json", ProfileAnswer)


def _numbers_in(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())
