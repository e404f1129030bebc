"""The tracked files that differ between a revision and the working tree.

Only git's plumbing is used, since `git diff` and `git status` rewrite the index.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from compiletui.errors import UsageError
from compiletui.profiling.runs.versions import git
from compiletui.profiling.runs.versions.files import (
    ChangedFile,
    ChangedFiles,
    FileVersion,
    cannot_swap,
    on_disk,
)

HEAD = "HEAD"

_ABSENT, _EXECUTABLE, _LINK, _SUBMODULE = "000000", "100755", "120000", "160000"
_SHORT_HASH = 7
_PATHS_AT_ONCE = 200


@dataclass(frozen=True)
class _Entry:
    """A line of `git diff-index`. The modes are git's own."""

    name: str
    before_mode: str
    after_mode: str
    before_hash: str


def changes_since(revision: str, folder: Path) -> ChangedFiles:
    """Untracked files are in both versions. Raises if no file differs."""
    root = _root(folder)
    commit = _commit(root, revision)
    entries = _listed(root, commit)
    unchanged = _with_same_hash(root, entries)
    found = (_change(root, entry) for entry in entries if entry not in unchanged)
    files = tuple(change for change in found if change and change.before != change.after)
    name = commit[:_SHORT_HASH]
    if not commit.startswith(revision):
        name = f"{revision} ({name})"
    if not files:
        raise UsageError(
            f"no tracked file differs from {name}, so there is nothing to compare; for an edit "
            "that is committed, give --base HEAD~1, and for a new file, `git add` it",
            code="no-difference",
        )
    return ChangedFiles(name, "the working tree", files)


def _root(folder: Path) -> Path:
    try:
        return git.root_of(folder)
    except git.GitError as error:
        cause = f"git cannot use {folder}: {error}"
        if "not a git repository" in str(error):
            cause = f"{folder} is not in a git repository"
        raise UsageError(
            f"{cause}; give the edit with --patch, or two commands with --before and --after",
            code="no-repository",
        ) from None


def _commit(root: Path, revision: str) -> str:
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
    try:
        # In two steps, since `:/words` would take the suffix for part of its pattern.
        return git.line(root, *verify, f"{git.line(root, *verify, revision)}^{{commit}}")
    except git.GitError:
        pass
    message = f"{revision!r} is not a commit of the repository at {root}"
    if revision == HEAD:
        message = f"the repository at {root} has no commit yet; commit the first version"
    elif git.line(root, "rev-parse", "--is-shallow-repository") == "true":
        message += ", which is a shallow clone; fetch that revision first"
    raise UsageError(message, code="unknown-revision")


def _listed(root: Path, commit: str) -> list[_Entry]:
    """What may differ. It includes every file that was only touched since git last looked."""
    options = ("-z", "--raw", "--no-renames", "--no-abbrev", "--ignore-submodules=untracked")
    fields = git.output(root, "diff-index", *options, commit, "--").split(b"\0")
    entries = []
    for status, name in zip(fields[::2], fields[1::2], strict=False):
        before_mode, after_mode, before_hash = status.decode().removeprefix(":").split()[:3]
        entries.append(_Entry(os.fsdecode(name), before_mode, after_mode, before_hash))
    return entries


def _with_same_hash(root: Path, entries: list[_Entry]) -> set[_Entry]:
    """In a copied checkout every file is listed, and this saves reading each from the revision."""
    plain = [
        entry
        for entry in entries
        if entry.before_mode == entry.after_mode and entry.after_mode not in (_LINK, _SUBMODULE)
        if (root / entry.name).is_file()
    ]
    same = set()
    for start in range(0, len(plain), _PATHS_AT_ONCE):
        batch = plain[start : start + _PATHS_AT_ONCE]
        hashes = git.line(root, "hash-object", "--", *(entry.name for entry in batch)).split()
        same |= {e for e, found in zip(batch, hashes, strict=True) if found == e.before_hash}
    return same


def _change(root: Path, entry: _Entry) -> ChangedFile | None:
    path, modes = root / entry.name, (entry.before_mode, entry.after_mode)
    if _SUBMODULE in modes:
        raise cannot_swap(path, "a submodule that has changed")
    if _LINK in modes:
        if entry.before_mode == _LINK and _is_same_link(root, entry):
            return None
        raise cannot_swap(path, "a symbolic link that has changed")
    before, after = None, on_disk(path)
    if entry.before_mode != _ABSENT:
        # The filters give the file as a checkout would write it, with its line endings.
        arguments = ("cat-file", "--filters", f"--path={entry.name}", entry.before_hash)
        before = FileVersion(git.output(root, *arguments), entry.before_mode == _EXECUTABLE)
    if before and after and entry.before_mode == entry.after_mode:
        # With core.fileMode off, git takes no notice of the mode on disk.
        before = replace(before, is_executable=after.is_executable)
    return ChangedFile(path, before, after)


def _is_same_link(root: Path, entry: _Entry) -> bool:
    path, target = root / entry.name, git.output(root, "cat-file", "blob", entry.before_hash)
    if path.is_symlink():
        return os.readlink(bytes(path)) == target  # noqa: PTH115 - Path would normalise it
    # With core.symlinks off, a link is checked out as a file that holds its target.
    return path.is_file() and path.read_bytes() == target
