"""The copy of a caller's live objects, from which workers build their workloads.

It holds weights and data, so it lies in the cache and only while its caller lives. A run's plan has
nothing but the copy's random name. So a run from someone else cannot bring a pickle with it.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from compiletui.errors import UsageError
from compiletui.profiling.records.layout import RecordFile
from compiletui.workloads import live

_NAME = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class SentWorkload:
    """What a worker must know before it unpickles a model and its inputs."""

    python: tuple[int, ...]
    """The caller's major and minor version, whose bytecode the pickle holds."""
    path_before: tuple[str, ...]
    """The caller's own folders of `sys.path` that come before the standard library."""
    path_after: tuple[str, ...]
    sources: dict[str, str]
    """The text of each cell or script whose code was sent, by the file name in that code."""
    main_file: str
    """The one of `sources` that stands for `__main__` as a whole."""
    settings: dict[str, bool | str]
    """The caller's values of torch's process-wide settings."""
    gpu: str | None
    """The one that any of its tensors was on."""
    is_placed: bool
    """Whether the inputs were there too. Any tensor that was left on the CPU then stays there."""


@dataclass(frozen=True)
class SentObjects:
    """What a request needs in order to run its workloads."""

    workloads: tuple[str, ...]
    copy: str | None = None
    """The name of the copy that holds those which are live objects."""
    gpu: str | None = None
    """The one that the live objects are on."""


class ObjectsFolder:
    """The files of one copy."""

    def __init__(self, cache: Path, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise UsageError("this run's plan is damaged: it names no copy of live objects")
        self.name = name
        self.path = all_copies(cache) / name
        self.lock = self.path / ".lock"
        """The caller holds a lock on this file until it ends."""
        self.packages = self.path / "packages"
        """It holds cloudpickle, which the workers' environment need not have."""

    def pickle(self, workload: str) -> Path:
        return self.path / f"{Path(workload.removeprefix(live.PREFIX)).name}.pt"

    def description(self, workload: str) -> RecordFile[SentWorkload]:
        return RecordFile(self.pickle(workload).with_suffix(".json"), SentWorkload)


def all_copies(cache: Path) -> Path:
    return cache / "objects"


def require_objects(cache: Path, name: str | None) -> ObjectsFolder:
    """The copy that a plan names, if it is still there."""
    folder = ObjectsFolder(cache, name) if name else None
    if folder is None or not folder.path.is_dir():
        raise UsageError(
            "this run measured live objects, and their copy is gone: it lasts until the Python "
            "that sent it ends, or sends others. To resume, bisect or inspect, first pass the "
            "objects to compiletui.run or compiletui.tune again"
        )
    return folder
