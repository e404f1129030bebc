"""The files that a patch changes. `git apply` works on copies of them, in a temporary folder."""

import codecs
import contextlib
import itertools
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from compiletui.errors import InputError, UsageError
from compiletui.paths import expanded
from compiletui.profiling.runs.versions import git
from compiletui.profiling.runs.versions.files import (
    ChangedFile,
    ChangedFiles,
    FileVersion,
    cannot_swap,
    on_disk,
)

_GIT_HEADER = re.compile(rb"^diff --git ", re.MULTILINE)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class _Reading:
    """One way to understand a patch."""

    text: bytes
    folder: Path
    """What its paths are relative to."""
    strip: int
    """How many leading folders of its paths, such as `a/`, are no part of them."""
    ignores_line_endings: bool


def changes_by(patch: Path, folder: Path) -> ChangedFiles:
    """`folder` is where the command was typed. Raises if the patch changes no file there."""
    text = _read(patch)
    ways = itertools.product((False, True), (1, 0), _folders(text, folder))
    readings = [_Reading(text, base, strip, lenient) for lenient, strip, base in ways]
    complaints = []
    for reading in readings:
        try:
            files = _apply(reading)
        except git.GitError as error:
            complaints.append(str(error))
            continue
        if not files:
            raise UsageError(f"{patch} changes no file", code="no-difference")
        return ChangedFiles("the working tree", f"the tree with {patch.name}", files)
    if any(map(_is_applied, readings)):
        message = f"{patch} is already applied; to compare with the last commit, leave out --patch"
    else:
        # A reading that found the files says more than one that looked in the wrong folder.
        cause = min(complaints, key=lambda text: "No such file" in text or "lacks filename" in text)
        message = f"{patch} does not apply: {cause.partition(' (allow with')[0]}"
    raise UsageError(message, code="patch-does-not-apply")


def _read(patch: Path) -> bytes:
    """PowerShell saves the output of `git diff` as UTF-16, and editors drop a last line break."""
    try:
        text = expanded(patch).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {patch}: {error.strerror}") from error
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.decode("utf-16", errors="replace").encode()
    text = text.removeprefix(codecs.BOM_UTF8)
    if _COLOUR.match(text):  # It was saved with git's color.ui set to always.
        text = _COLOUR.sub(b"", text)
    if not text.strip():
        raise UsageError(f"{patch} is empty, so there is nothing to compare", code="no-difference")
    return text if text.endswith(b"\n") else text + b"\n"


def _folders(text: bytes, folder: Path) -> list[Path]:
    """Where its paths may start. The first is where `git apply` would take them to."""
    try:
        root = git.root_of(folder)
    except git.GitError:
        return [folder]
    order = (root, folder) if _GIT_HEADER.search(text) else (folder, root)
    return list(dict.fromkeys(order))


def _is_applied(reading: _Reading) -> bool:
    with contextlib.suppress(git.GitError):
        return bool(_apply(reading, "--reverse"))
    return False


def _apply(reading: _Reading, *options: str) -> tuple[ChangedFile, ...]:
    with tempfile.TemporaryDirectory(prefix="compiletui-patch-") as temporary:
        copies = Path(temporary).resolve()
        originals = {name: on_disk(reading.folder / name) for name in _names(reading, copies)}
        for name, original in originals.items():
            if original:
                _write_copy(copies / name, original, reading)
        _git_apply(reading, copies, *options)
        changes = []
        for name, original in originals.items():
            if (copies / name).is_symlink():
                raise cannot_swap(reading.folder / name, "a symbolic link in the patch")
            if (copies / name).is_dir():
                raise cannot_swap(reading.folder / name, "a submodule or a folder in the patch")
            patched = on_disk(copies / name)
            if reading.ignores_line_endings and original and patched:
                patched = _with_line_endings_of(original, patched)
            changes.append(ChangedFile(reading.folder / name, original, patched))
    return tuple(change for change in changes if change.before != change.after)


def _names(reading: _Reading, copies: Path) -> list[str]:
    """The files that it touches. A renamed file's old name is listed only for the reverse."""
    listed = _git_apply(reading, copies, "--numstat", "-z")
    listed += _git_apply(reading, copies, "--numstat", "-z", "--reverse")
    names = [os.fsdecode(entry.split(b"\t", 2)[2]) for entry in listed.split(b"\0") if entry]
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise git.GitError(f"{name} lies outside {reading.folder}")
    return list(dict.fromkeys(names))


def _write_copy(path: Path, original: FileVersion, reading: _Reading) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = original.content
    path.write_bytes(_with_line_feeds(content) if reading.ignores_line_endings else content)
    path.chmod(0o700 if original.is_executable else 0o600)


def _git_apply(reading: _Reading, copies: Path, *options: str) -> bytes:
    """Git is kept from finding any repository, and from the user's settings for whitespace."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment["GIT_CEILING_DIRECTORIES"] = str(copies.parent)
    text = _with_line_feeds(reading.text) if reading.ignores_line_endings else reading.text
    command = ("-c", "core.autocrlf=false", "apply", "--whitespace=nowarn", f"-p{reading.strip}")
    return git.output(copies, *command, *options, stdin=text, environment=environment)


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def _with_line_endings_of(original: FileVersion, patched: FileVersion) -> FileVersion:
    if b"\r\n" not in original.content:
        return patched
    if patched.content == _with_line_feeds(original.content):
        return replace(patched, content=original.content)
    return replace(patched, content=patched.content.replace(b"\n", b"\r\n"))
