"""Keeping a recorded command whole outside its run, so that its owner can run it again.

A command with secrets is split in two. The run holds random bytes, and a file in `COMPILETUI_HOME`
holds the command XORed with them. Neither says anything alone, so a run can be shared, and removing
its folder in any way destroys the secrets. The values of environment variables are never kept.
"""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compiletui.errors import InputError
from compiletui.folders import home_folder
from compiletui.profiling import nofollow
from compiletui.profiling.masking import MASK, known
from compiletui.profiling.records import codec
from compiletui.profiling.runs.run import Run


@dataclass(frozen=True)
class KeptCommand:
    """What a run's plan leaves out of its command."""

    arguments: tuple[str, ...]
    secret_variables: tuple[str, ...] = ()
    """The names of the environment variables that held a secret."""
    saved_as: tuple[str, ...] = ()
    """The plan's directory and arguments. A plan that was changed since gets no secrets."""


def keep(run: Run, arguments: Sequence[str]) -> None:
    """Does nothing if neither the command nor the environment has a secret."""
    kept = KeptCommand(tuple(arguments), tuple(known.secret_variables(os.environ)), _saved_as(run))
    if kept.secret_variables or _is_masked(run):
        _write(run, kept)


def copy(run: Run, repeated: Run) -> None:
    """Keeps the same for `repeated`, a new run of the same command."""
    if kept := _read(run):
        _write(repeated, kept)


def arguments_of(run: Run) -> tuple[str, ...] | None:
    """The run's command as it was typed. None if it had secrets, and they are not kept here."""
    if kept := _read(run):
        return kept.arguments
    assert run.plan.script is not None
    return None if _is_masked(run) else run.plan.script.arguments


def missing_variables(run: Run) -> list[str]:
    """The variables that held a secret when the run was recorded, and are not set now."""
    kept = _read(run)
    return [name for name in kept.secret_variables if name not in os.environ] if kept else []


def forget(run: Run) -> None:
    """Removes what is kept for the run."""
    if _read(run):
        _path(run).unlink(missing_ok=True)


def _write(run: Run, kept: KeptCommand) -> None:
    data = codec.encode(kept)
    pad = os.urandom(len(data))
    try:
        _path(run).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        _write_for_owner(_path(run), _xor(data, pad))
        _write_for_owner(run.folder.command_pad, pad)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or 'the run'}: {error.strerror}") from error


def _read(run: Run) -> KeptCommand | None:
    with contextlib.suppress(OSError, ValueError):
        data = _xor(_path(run).read_bytes(), run.folder.command_pad.read_bytes())
        kept = codec.decode(KeptCommand, data)
        if kept.saved_as == _saved_as(run):
            return kept
    return None


def _is_masked(run: Run) -> bool:
    script = run.plan.script
    return script is not None and any(MASK in word for word in script.arguments)


def _saved_as(run: Run) -> tuple[str, ...]:
    plan = run.plan
    return (plan.directory, *(plan.script.arguments if plan.script else ()))


def _path(run: Run) -> Path:
    return home_folder() / "commands" / Path(run.plan.id).name


def _xor(data: bytes, pad: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(data, pad, strict=True))


def _write_for_owner(path: Path, data: bytes) -> None:
    descriptor = nofollow.open_descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    with os.fdopen(descriptor, "wb") as file:
        os.fchmod(descriptor, 0o600)
        file.write(data)
