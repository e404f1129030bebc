"""Keeping a command's secrets outside its run, so that its owner can run it again.

A command with secrets is split in two. The run holds random bytes, and a file in `COMPILETUI_HOME`
holds the command XORed with them. Neither says anything alone, so a run can be shared, and removing
its folder in any way destroys the secrets. The values of environment variables are never kept.
"""

import contextlib
import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compiletui.errors import InputError, UsageError
from compiletui.folders import home_folder
from compiletui.profiling import nofollow
from compiletui.profiling.masking import MASK, command_line, known, parameters
from compiletui.profiling.records import codec
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.runs.run import Run
from compiletui.workloads.parameters import Value


@dataclass(frozen=True)
class KeptCommand:
    """What a run's plan leaves out of its command."""

    arguments: tuple[str, ...] = ()
    secret_variables: tuple[str, ...] = ()
    """The names of the environment variables that held a secret."""
    parameters: dict[str, str] = field(default_factory=dict)
    """The real value of each stand-in among a workload's parameters."""
    launcher: str | None = None
    saved_as: tuple[str, ...] = ()
    """What the plan executes. A plan that was changed since gets no secrets."""


def keep(run: Run, arguments: Sequence[str]) -> None:
    """Does nothing if neither the command nor the environment has a secret."""
    kept = KeptCommand(tuple(arguments), tuple(known.secret_variables(os.environ)))
    if kept.secret_variables or _is_masked(run):
        write(run, kept)


def split(plan: Plan) -> tuple[Plan, KeptCommand | None]:
    """Takes the secrets out of the parameters and the launcher of a plan of workloads."""
    stand_ins: dict[str, str] = {}

    def saved(name: str, value: Value) -> Value:
        if not parameters.is_secret(name, value):
            return value
        return stand_ins.setdefault(str(value), parameters.stand_in(len(stand_ins) + 1))

    cells = tuple(
        replace(cell, params={name: saved(name, value) for name, value in cell.params.items()})
        for cell in plan.cells
    )
    words, in_launcher = command_line.masked(shlex.split(plan.launcher or ""))
    if not (stand_ins or in_launcher):
        return plan, None
    command, launcher = plan.command, plan.launcher
    if plan.launcher and in_launcher:
        launcher = shlex.join(words)
        command = command.replace(shlex.quote(plan.launcher), shlex.quote(launcher))
    for secret in sorted(stand_ins, key=len, reverse=True):
        # The space makes `quote` put it in quotes, as it does the word that holds the secret.
        escaped = shlex.quote(f" {secret}")[2:-1]
        command = command.replace(escaped, MASK)
    values = {stand_in: secret for secret, stand_in in stand_ins.items()}
    kept = KeptCommand(parameters=values, launcher=plan.launcher)
    return replace(plan, cells=cells, command=command, launcher=launcher), kept


def launcher_of(run: Run) -> str | None:
    """The run's launcher as it was typed."""
    kept, launcher = _read(run), run.plan.launcher
    if kept and kept.launcher:
        return kept.launcher
    if launcher and MASK in launcher:
        raise UsageError("the launcher's secrets were not saved, so give --launcher again")
    return launcher


def parameters_of(run: Run) -> dict[str, str]:
    """The real value of each stand-in among the run's parameters."""
    parent = run.folder.path.parent
    tuning = RunFolder(parent.parent)
    if parent == tuning.finals and tuning.tuning.path.exists():
        run = Run(tuning.path)
    kept = _read(run)
    return kept.parameters if kept else {}


def variables_of(run: Run) -> dict[str, str]:
    """What a process needs in its environment to build the run's workloads."""
    values = parameters_of(run)
    return {known.PARAMETERS_VARIABLE: json.dumps(values)} if values else {}


def write(run: Run, kept: KeptCommand) -> None:
    data = codec.encode(replace(kept, saved_as=_saved_as(run)))
    pad = os.urandom(len(data))
    try:
        _path(run).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        _write_for_owner(_path(run), _xor(data, pad))
        _write_for_owner(run.folder.command_pad, pad)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or 'the run'}: {error.strerror}") from error


def copy(run: Run, repeated: Run) -> None:
    """Keeps the same for `repeated`, a new run of the same command."""
    if kept := _read(run):
        write(repeated, kept)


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
    if plan.script:
        return (plan.directory, *plan.script.arguments)
    return (plan.directory, plan.launcher or "", *sorted({cell.workload for cell in plan.cells}))


def _path(run: Run) -> Path:
    return home_folder() / "commands" / Path(run.plan.id).name


def _xor(data: bytes, pad: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(data, pad, strict=True))


def _write_for_owner(path: Path, data: bytes) -> None:
    descriptor = nofollow.open_descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    with os.fdopen(descriptor, "wb") as file:
        os.fchmod(descriptor, 0o600)
        file.write(data)
