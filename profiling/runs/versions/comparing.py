"""Starts the comparison of two versions of a job. A detached supervisor fills the run folder."""

import os
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from compiletui.errors import UsageError
from compiletui.profiling import shell
from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.masking import command_line
from compiletui.profiling.records.launch import JobVersion, VersionsOrder
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import FORMAT, CellPlan, Plan, RecordedScript
from compiletui.profiling.records.versions.request import (
    AFTER,
    BEFORE,
    USUAL_STEPS,
    ComparedVersions,
)
from compiletui.profiling.runs import planning, protection, recording, store
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions import patch, revision
from compiletui.profiling.runs.versions.files import ChangedFiles


@dataclass(frozen=True)
class CompareRequest:
    """The arguments of `compiletui compare`, whether they came from the CLI or Python."""

    command: tuple[str, ...] = ()
    base: str | None = None
    """None means `HEAD`, unless there is a patch, or two commands."""
    patch: Path | None = None
    before: tuple[str, ...] | None = None
    after: tuple[str, ...] | None = None
    steps: int | None = None
    allow: tuple[str, ...] = ()
    step_at: str | None = None
    out: Path | None = None
    timeout_s: float | None = None
    is_timed: bool = True
    """False if only the check is wanted. No flag sets this or the next."""
    timing_s: float | None = None
    """How long to go on sampling while the interval is wide."""

    @property
    def has_two_commands(self) -> bool:
        return self.before is not None or self.after is not None

    @property
    def commands(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.before or self.command, self.after or self.command

    def check(self) -> None:
        """Raises for any mistake that can be found without looking at the files."""
        if self.has_two_commands:
            self._check_two_commands()
        else:
            self._check_one_command()
        if self.steps is not None and self.steps < 1:
            raise UsageError("--steps must be at least 1")
        recording.check_options(self.step_at, self.out, self.timeout_s)
        for command in self.commands:
            shell.check_command(command)

    def command_line(self) -> str:
        """The command line that makes this same request, with its secrets masked."""
        if self.has_two_commands:
            before, after = map(_as_typed, self.commands)
            return f"{self.own_command()} {shlex.join(['--before', before, '--after', after])}"
        return f"{self.own_command()} -- {command_line.masked_text(self.command)}"

    def own_command(self) -> str:
        """The command line without the user's commands."""
        words = ["compiletui", "compare"]
        options = {
            "--base": self.base,
            "--patch": self.patch,
            "--steps": self.steps,
            "--allow": ",".join(self.allow),
            "--step-at": self.step_at,
            "--timeout": self.timeout_s and f"{self.timeout_s:g}",
        }
        words += [str(word) for option in options.items() if option[1] for word in option]
        if protection.is_in_place():
            words.append("--in-place")
        return shlex.join(words)

    def _check_two_commands(self) -> None:
        if self.base is not None or self.patch is not None:
            raise UsageError(
                "--before and --after name both versions, so take no --base or --patch"
            )
        if self.command:
            raise UsageError(
                "--before and --after each take a whole command in quotes, and no other follows"
            )
        if not (self.before and self.after):
            raise UsageError("give a command to both --before and --after")
        if self.before == self.after:
            raise UsageError(
                "--before and --after are the same command, so there is nothing to compare",
                code="no-difference",
            )

    def _check_one_command(self) -> None:
        if not self.command:
            raise UsageError(
                "give the command after --, as in `compiletui compare -- python train.py`, "
                "or two commands with --before and --after"
            )
        if self.base is not None and self.patch is not None:
            raise UsageError("give --base or --patch, and not both")
        if protection.is_in_place():
            raise UsageError(
                "a revision or a patch is tried on the scratch layer, so --in-place goes only "
                "with --before and --after"
            )


def _as_typed(command: tuple[str, ...]) -> str:
    """The masked string that stands for a command, without the bash that was put around it."""
    masked = command_line.masked(command)[0]
    if command[:2] == ("bash", "-c") and len(command) == 3 and shell.needs_shell(command[2]):
        return masked[2]
    return shlex.join(masked)


def start(request: CompareRequest) -> Run:
    """Creates the run and starts both versions, without waiting for the end."""
    request.check()
    changes = changed_files(request)
    versions = job_versions(request, changes)
    run = store.create(make_plan(request, changes), request.out)
    with recording.locked(run) as lock:
        recording.start_supervisor(run, "compare", [*versions, VersionsOrder()], lock)
    return run


def start_trial(
    folder: RunFolder, plan: Plan, versions: list[JobVersion], order: VersionsOrder
) -> Run:
    """Starts a comparison whose run lies inside another run."""
    shutil.rmtree(folder.path, ignore_errors=True)  # Whoever began it before may have been killed.
    folder.path.mkdir(parents=True)
    folder.plan.write(plan)
    run = Run(folder.path)
    with recording.locked(run) as lock:
        recording.start_supervisor(run, "compare", [*versions, order], lock)
    return run


def changed_files(request: CompareRequest) -> ChangedFiles:
    if request.has_two_commands:
        return ChangedFiles("the --before command", "the --after command")
    if request.patch is not None:
        return patch.changes_by(request.patch, Path.cwd())
    base = revision.HEAD if request.base is None else request.base
    return revision.changes_since(base, Path.cwd())


def job_versions(request: CompareRequest, changes: ChangedFiles) -> list[JobVersion]:
    """Both get their own copy of each changed file, so that a later edit reaches neither."""
    invocations = {
        command: recording.invocation_of(command) for command in dict.fromkeys(request.commands)
    }
    secrets = tuple(dict.fromkeys(s for each in invocations.values() for s in each.secrets))
    given = [file.given() for file in changes.files]
    versions = []
    for side, command in enumerate(request.commands):
        # Removals come first, since a folder may take the place of a file.
        files = sorted((pair[side] for pair in given), key=lambda file: file.encoded is not None)
        versions.append(JobVersion(replace(invocations[command], secrets=secrets), tuple(files)))
    return versions


def make_plan(request: CompareRequest, changes: ChangedFiles) -> Plan:
    """The supervisor completes it once it has seen the scripts."""
    before, after = (command_line.masked(command)[0] for command in request.commands)
    run_id, created = planning.new_id_and_date()
    return Plan(
        FORMAT,
        run_id,
        created,
        version_cells(shell.script_name(after)),
        recording.settings_of(request.timeout_s, request.timing_s),
        command=request.command_line(),
        directory=str(Path.cwd()),
        script=RecordedScript(after, request.step_at, own_command=request.own_command()),
        versions=ComparedVersions(
            before,
            changes.before,
            changes.after,
            tuple(os.path.relpath(file.path) for file in changes.files),
            request.steps or USUAL_STEPS,
            request.allow,
            request.is_timed,
        ),
    )


def version_cells(script: str) -> tuple[CellPlan, CellPlan]:
    first = CellPlan(
        f"000-{BEFORE}", script, {"version": BEFORE}, AS_WRITTEN, "", named=True, in_script=True
    )
    second = replace(first, id=f"001-{AFTER}", params={"version": AFTER}, baseline=first.params)
    return first, second
