"""The GPU memory that each workload took when it last ran, kept in the cache folder."""

import contextlib
import hashlib
from dataclasses import dataclass
from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling.records.layout import RecordFile
from compiletui.profiling.records.plan import CellKey


@dataclass(frozen=True)
class Footprint:
    """The most that one of a workload's cells reserved, leaving out CUDA graphs."""

    reserved_bytes: float


class Footprints:
    """Those of the workloads that are run from one directory. They only save time, so one that
    cannot be read or written is no error."""

    def __init__(self, cache: Path, directory: str) -> None:
        self._folder, self._directory = cache / "footprints", directory

    def read(self, work: CellKey) -> float | None:
        with contextlib.suppress(InputError):
            if known := self._file(work).read():
                return known.reserved_bytes
        return None

    def write(self, work: CellKey, reserved_bytes: float) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            self._file(work).write(Footprint(reserved_bytes))

    def _file(self, work: CellKey) -> RecordFile[Footprint]:
        identity = repr((self._directory, work.workload, sorted(work.params)))
        name = hashlib.sha256(identity.encode()).hexdigest()
        return RecordFile(self._folder / f"{name}.json", Footprint)
