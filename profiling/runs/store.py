"""The user's saved runs, and the recorded ones that ship with the package."""

import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from compiletui import traces
from compiletui.errors import InputError, UsageError
from compiletui.folders import home_folder
from compiletui.paths import expanded
from compiletui.profiling import locking
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.runs import kept_commands
from compiletui.profiling.runs.run import Run

LAST = "last"
_LOCK_TIMEOUT_S = 0.3
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")


def is_run(path: Path) -> bool:
    try:
        return RunFolder(path).plan.path.is_file()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def is_own(run: Run) -> bool:
    """Whether the user's history holds or links this run. Any other may have come from anyone."""
    folder, run_id = run.folder.path.resolve(), run.plan.id
    entries = (entry for entry in _runs_folder().glob("*") if entry.resolve() == folder)
    return any(not _is_stale(entry, run_id) for entry in entries)


def create(plan: Plan, out: Path | None = None) -> Run:
    """Creates a run folder private to its owner. One at `out` is linked into the history."""
    plan, secrets = kept_commands.split(plan)
    entry = _runs_folder() / plan.id
    path = expanded(out).absolute() if out else entry
    check_free(path)
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir(parents=True, exist_ok=True)
        locking.require_support(path)
        path.chmod(0o700)
        if out:
            # The link comes first, so that a node that sees the plan knows the run as its own.
            entry.symlink_to(path)
        RunFolder(path).plan.write(plan)
    except OSError as error:
        raise InputError(f"cannot create {error.filename or path}: {error.strerror}") from error
    run = Run(path)
    if secrets:
        kept_commands.write(run, secrets)
    return run


def check_free(path: Path) -> None:
    contents = (entry for entry in path.glob("*") if entry != RunFolder(path).lock)
    try:
        is_taken = path.exists() and (not path.is_dir() or any(contents))
    except OSError as error:
        raise InputError(f"cannot create {path}: {error.strerror}") from error
    if is_taken:
        raise UsageError(f"{path} already exists; a run needs a new or empty folder")


def saved() -> list[Run]:
    """The user's saved runs, newest first."""
    return _readable(_runs_folder().glob("*"))


def recorded() -> list[Run]:
    """The runs from a real GPU that `compiletui demo` shows, with whole jobs first."""
    oldest_first = _readable(Path(traces.__file__).parent.glob("*"))[::-1]
    return sorted(oldest_first, key=lambda run: (not run.plan.script, not run.plan.watched))


def find(name: str) -> Run | None:
    """Finds a run by its folder, its id, a prefix of its id, or `last`."""
    path = expanded(name)
    if is_run(path):
        return Run(path)
    if name == LAST:
        if runs := saved():
            return runs[0]
        raise InputError("there are no runs yet; `compiletui run pointwise` makes one")
    if path.exists() or not name:
        return None
    entries = (entry for entry in _runs_folder().glob("*") if entry.name.startswith(name))
    matches = [entry for entry in entries if not _leads_to_another_run(entry)]
    if len(matches) > 1:
        ids = ", ".join(sorted(entry.name for entry in matches)[-8:])
        raise UsageError(f"{name!r} is the start of several runs' ids: {ids}")
    if matches:
        return Run(matches[0].resolve())
    return next((run for run in recorded() if run.plan.id == name), None)


def require(name: str) -> Run:
    run = find(name)
    if run is None:
        raise InputError(f"no such run: {name}")
    return run


def delete(run: Run) -> None:
    """Removes the run's own files, and its folder only if nothing else is left in it."""
    if run.live:
        raise UsageError("the run is still going; cancel it first")
    if any(run.folder.path.samefile(other.folder.path) for other in recorded()):
        raise UsageError("the recorded runs are part of compiletui and cannot be deleted")
    folder = run.folder.path.resolve()
    all_links = filter(Path.is_symlink, _runs_folder().glob("*"))
    links = [link for link in all_links if link.resolve() == folder]
    was_working_folder = folder == Path(run.plan.directory).resolve()
    try:
        if is_own(run):
            kept_commands.forget(run)
        for path in run.folder.contents():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for link in links:
            link.unlink()
        if not (was_working_folder or any(folder.iterdir())):
            folder.rmdir()
    except OSError as error:
        raise InputError(f"cannot delete {error.filename}: {error.strerror}") from error


def acquire(lock: BinaryIO) -> None:
    """Takes a run's lock, or raises if a runner has it."""
    if not try_acquire(lock):
        raise UsageError("the run is still going; wait for it, or cancel it")


def try_acquire(lock: BinaryIO) -> bool:
    """It retries for a moment, because `Run.live` takes the lock briefly to test it."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_S
    while not locking.try_lock(lock):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _runs_folder() -> Path:
    return home_folder() / "runs"


def _is_stale(entry: Path, run_id: str) -> bool:
    """Whether this link of the history was made for an earlier run in the folder of `run_id`.

    That is so after `--out results`, `rm -r results` and `--out results` again.
    """
    return entry.is_symlink() and entry.name != run_id and bool(_RUN_ID.fullmatch(entry.name))


def _leads_to_another_run(entry: Path) -> bool:
    try:
        return _is_stale(entry, Run(entry).plan.id)
    except InputError:
        return False  # Opening it says what is wrong.


def _readable(paths: Iterable[Path]) -> list[Run]:
    """The runs among `paths`, newest first. Unreadable ones are skipped, and fail when opened."""
    dated = []
    for path in paths:
        try:
            if is_run(path):
                run = Run(path.resolve())
                plan = run.plan
                if not _is_stale(path, plan.id):
                    dated.append((plan.created, run))
        except InputError:
            continue
    return [run for _, run in sorted(dated, key=lambda pair: pair[0], reverse=True)]
