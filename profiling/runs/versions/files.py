"""The files in which two versions of a job differ."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from compiletui.errors import InputError, UsageError
from compiletui.profiling.records.versions.request import GivenFile


@dataclass(frozen=True)
class FileVersion:
    """One version's content of a file."""

    content: bytes = field(repr=False)
    is_executable: bool = False


@dataclass(frozen=True)
class ChangedFile:
    """A file as each version has it. None means that the version lacks it."""

    path: Path
    before: FileVersion | None
    after: FileVersion | None

    def given(self) -> tuple[GivenFile, GivenFile]:
        """What each version is to see. A private file stays as private as the user's is."""
        usual = 0o644
        if self.path.is_file():
            usual = stat.S_IMODE(self.path.stat().st_mode) & 0o666
        return self._given(self.before, usual), self._given(self.after, usual)

    def _given(self, version: FileVersion | None, mode: int) -> GivenFile:
        if version is None:
            return GivenFile.of(str(self.path), None)
        if version.is_executable:
            mode |= (mode & 0o444) >> 2  # Whoever may read it may execute it.
        return GivenFile.of(str(self.path), version.content, mode)


@dataclass(frozen=True)
class ChangedFiles:
    """Where each version comes from, in words, and the files that differ between them."""

    before: str
    after: str
    files: tuple[ChangedFile, ...] = ()


def on_disk(path: Path) -> FileVersion | None:
    """The file as it is now. Raises if it is a link or a folder, which a layer cannot be given."""
    if path.is_symlink():
        raise cannot_swap(path, "a symbolic link")
    if path.is_dir():
        raise cannot_swap(path, "a folder in one version and a file or submodule in the other")
    try:
        return FileVersion(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def cannot_swap(path: Path, what: str) -> UsageError:
    return UsageError(
        f"{os.path.relpath(path)} is {what}, and only plain files can differ between the versions; "
        "check each version out in a folder of its own, and use --before and --after",
        code="unsupported-change",
    )
