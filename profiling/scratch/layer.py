"""One scratch layer, from its folder's creation to its removal."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from compiletui.errors import InputError
from compiletui.paths import expanded
from compiletui.profiling import locking
from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.records.scratch import Discarded, LayerKind
from compiletui.profiling.scratch import contents, escapes, kept, library

FOLDER_VARIABLE = "COMPILETUI_SCRATCH"

_PREFIX = "compiletui-layer-"
_LOCK = "lock"


class ScratchLayer:
    """A layer for one run of one command. Leaving the `with` block removes it."""

    def __init__(self, kind: LayerKind, cache: Path, given: Iterable[FileEdit] = ()) -> None:
        self.kind, self._cache, self._given = kind, cache, list(given)
        _remove_abandoned()
        try:
            with contextlib.ExitStack() as stack:
                self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent_folder()))
                unnamed = self.path / f"{_LOCK}.new"
                stack.callback(shutil.rmtree, self.path, ignore_errors=True)
                self._lock = stack.enter_context(locking.open_lock(unnamed))
                # The lock gets its name once it is held, so nobody takes this layer for abandoned.
                locking.lock(self._lock)
                unnamed.rename(self.path / _LOCK)
                self.temporary = self.path / "temporary"
                """For files of our own that the command writes. Those writes go through."""
                self.temporary.mkdir()
                stack.pop_all()
        except OSError as error:
            raise InputError(
                f"cannot make a scratch layer in {parent_folder()}: {error.strerror}; "
                f"set {FOLDER_VARIABLE} to a local folder with room"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _remove(self.path)
        self._lock.close()

    def wrap(
        self, command: Sequence[str], environment: Mapping[str, str], shared: Iterable[Path] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """The command and the environment that run `command` on this layer, in the working folder.

        Writes to the `shared` folders go through.
        """
        is_preloaded = self.kind is LayerKind.LIBRARY
        folders = [*kept.DEVICES, self.temporary, *(path.resolve() for path in shared)]
        folders += kept.ncu_folders()
        if is_preloaded:
            folders.append(self.path)
        settings = {
            "preloaded": is_preloaded,
            "as_user": self.kind is LayerKind.USER_OVERLAY,
            "kept": [str(path) for path in folders],
            "channels": [] if is_preloaded else list(map(str, kept.channels(command, Path.cwd()))),
            "given": [self._stored(file, number) for number, file in enumerate(self._given)],
        }
        (self.path / "settings.json").write_text(json.dumps(settings))
        escapes.write_stand_ins(self.path / "bin", environment)
        variables = dict(environment)
        variables["PATH"] = f"{self.path / 'bin'}{os.pathsep}{environment.get('PATH', os.defpath)}"
        words = [*self._script("enter.py"), *command]
        if not is_preloaded:
            return [*self._script("mount.py"), *words], variables
        link = self._prepare_library(folders)
        preloaded = filter(None, (environment.get("LD_PRELOAD"), str(link)))
        variables["LD_PRELOAD"] = ":".join(preloaded)
        return words, variables

    def discarded(self) -> Discarded:
        """What the command has done so far. The files that the layer was given are left out."""
        given = {file.path.parent.resolve() / file.path.name for file in self._given}
        return contents.summarize(self.path, self.kind, Path.cwd(), given)

    def _script(self, name: str) -> list[str]:
        return [sys.executable, "-I", "-S", str(Path(__file__).with_name(name)), str(self.path)]

    def _stored(self, file: FileEdit, number: int) -> tuple[str, str | None, int | None]:
        """The path, the file that has its content or None to delete it, and its mode."""
        path = str(file.path.absolute())
        if file.content is None:
            return path, None, file.mode
        source = self.path / f"given-{number}"
        source.write_bytes(file.content)
        return path, str(source), file.mode

    def _prepare_library(self, kept_folders: list[Path]) -> Path:
        if any(character in str(self.path) for character in ": "):
            raise InputError(
                f"LD_PRELOAD cannot name {self.path.parent}; "
                f"set {FOLDER_VARIABLE} to a folder whose path has no space or colon"
            )
        for name in ("origins", "filled", "modes", "copies"):
            (self.path / name).mkdir()
        (self.path / "kept").write_bytes(b"".join(bytes(path) + b"\0" for path in kept_folders))
        # Were it sparse, a full disk would crash whichever process touched it next.
        (self.path / "state").write_bytes(bytes(library.STATE_BYTES))
        link = self.path / "library.so"
        link.symlink_to(library.built(self._cache, kept.is_under_ncu()))
        return link


def parent_folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE) or os.environ.get("TMPDIR") or "/tmp"
    return expanded(chosen).resolve()


def _remove_abandoned() -> None:
    """Removes this user's layers whose owner has died."""
    for lock in parent_folder().glob(f"{_PREFIX}*/{_LOCK}"):
        with contextlib.suppress(OSError, InputError):
            folder = lock.parent
            if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
                continue
            with lock.open("r+b") as file:
                if locking.try_lock(file):
                    _remove(folder)


def _remove(layer: Path) -> None:
    """The lock goes last, so that a removal which is cut short is finished by the next launch."""
    for parent, folders, _ in os.walk(layer):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                with contextlib.suppress(OSError):
                    folder.chmod(0o700)
    with contextlib.suppress(OSError):
        for entry in list(layer.iterdir()):
            shutil.rmtree(entry, ignore_errors=True)
    shutil.rmtree(layer, ignore_errors=True)
