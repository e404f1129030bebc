"""Starts the recording of a command. A detached supervisor runs it and fills the run folder."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from compiletui.errors import InputError, UsageError
from compiletui.paths import expanded
from compiletui.profiling import backends, locking, nofollow, shell
from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.masking import command_line
from compiletui.profiling.records.environment import Probe
from compiletui.profiling.records.launch import Invocation
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.messages import Submission
from compiletui.profiling.records.plan import (
    FORMAT,
    CellPlan,
    Plan,
    RecordedScript,
    Settings,
    with_cells,
)
from compiletui.profiling.records.scratch import Discarded
from compiletui.profiling.runs import detached, kept_commands, planning, protection, store, trust
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.scratch import escapes
from compiletui.workloads import files

_STEP_AT = re.compile(r"(?P<place>.+):\w+(\.[\w<>]+)*")
_JOIN_TIMEOUT_S = 10


@dataclass(frozen=True)
class RecordRequest:
    """The arguments of `compiletui record`, whether they came from the CLI, Python or the TUI."""

    command: tuple[str, ...]
    backends: tuple[str, ...] = ()
    """Empty means `as-written` for a script that compiles, and `inductor` for any other."""
    step_at: str | None = None
    out: Path | None = None
    timeout_s: float | None = None
    cold: bool = False
    timing_s: float | None = None
    """How long to go on sampling while the interval is wide. No flag sets it."""

    def command_line(self) -> str:
        """The command line that makes this same request, with its secrets masked."""
        return f"{self.own_command()} -- {command_line.masked_text(self.command)}"

    def own_command(self) -> str:
        """The part of the command line before the user's command."""
        words = ["compiletui", "record"]
        options = {
            "-b": ",".join(self.backends),
            "--step-at": self.step_at,
            "--timeout": self.timeout_s and f"{self.timeout_s:g}",
        }
        for option, value in options.items():
            if value:
                words += [option, value]
        if self.cold:
            words.append("--cold")
        if protection.is_in_place():
            words.append("--in-place")
        return shlex.join(words)


def start(request: RecordRequest) -> Run:
    """Creates the run and starts its command, without waiting for the end.

    If `request.out` holds a recording that is going on, the command joins it as another node.
    """
    plan, invocation = make_plan(request), invocation_of(request.command)
    if request.out is None:
        run = create(plan, request.command)
        with locked(run) as lock:
            return _supervise(run, invocation, lock)
    folder = RunFolder(expanded(request.out).absolute())
    if not os.path.lexists(folder.lock):
        store.check_free(folder.path)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        lock = locking.open_lock(folder.lock)
    except OSError as error:
        raise InputError(f"cannot create {folder.path}: {error.strerror}") from error
    with lock:
        # Several nodes may come here at once. The one that gets the lock creates the run.
        if store.try_acquire(lock):
            return _supervise(create(plan, request.command, folder.path), invocation, lock)
    run = _run_to_join(folder, plan)
    if invocation.layer:
        raise UsageError(
            f"{folder.path} is being recorded, so this would be a further node, and "
            f"{escapes.SEVERAL_NODES}; {escapes.IN_PLACE}"
        )
    return _supervise(run, replace(invocation, joins=True))


def create(plan: Plan, command: Sequence[str], out: Path | None = None) -> Run:
    """Creates the run of `command`, which is given with its secrets."""
    run = store.create(plan, out)
    kept_commands.keep(run, command)
    return run


def repeat(run: Run) -> Run:
    """Records the same command again, as a new run."""
    plan, script = run.plan, _script_to_run_again(run)
    fresh = planning.again(replace(plan, script=replace(script, step=None, discarded=Discarded())))
    invocation = invocation_to_run_again(run)
    new = store.create(fresh)
    kept_commands.copy(run, new)
    with locked(new) as lock:
        return _supervise(new, invocation, lock)


def extend(run: Run, backend_texts: Sequence[str] = ()) -> list[Cell]:
    """Runs the command again for each of these backends, and returns their cells.

    With no backend it runs the cells that have no measurement.
    """
    invocation = invocation_to_run_again(run)
    names, before = planning.backend_names(backend_texts, Probe()), run.cells()
    with locked(run) as lock:
        skipped = run.left_unfinished()
        for cell in before:
            wanted = not names or cell.plan.backend in (EAGER, *names)
            if wanted and not cell.state.status.measured:
                cell.forget()
                skipped.pop(cell.plan.id, None)
        plan = run.plan
        added = (replace(plan.cells[0], backend=name, named=True) for name in names)
        run.folder.plan.write(replace(plan, cells=with_cells(plan.cells, added)))
        run.folder.cancel.unlink(missing_ok=True)
        _supervise(run, invocation, lock, Submission(skipped=skipped))
    return [cell for cell in run.cells() if cell.plan.backend in names]


def submit(run: Run, invocation: Invocation, submission: Submission) -> None:
    """Runs the command for the cells of the run that have not finished."""
    with locked(run) as lock:
        run.folder.cancel.unlink(missing_ok=True)
        _supervise(run, invocation, lock, submission)


def invocation_of(command: Sequence[str], directory: str = "") -> Invocation:
    """`command`, given with its secrets, ready to start. Raises if it must not or cannot be."""
    words = shell.executable(command, directory)
    layer = protection.layer_for(words, Path(directory).absolute())
    return Invocation(words, command_line.masked(command)[1], layer)


def make_plan(request: RecordRequest) -> Plan:
    """Validates the request. The supervisor completes the plan once it has seen the script."""
    if not request.command:
        raise UsageError("give the command after --, as in `compiletui record -- python train.py`")
    check_options(request.step_at, request.out, request.timeout_s)
    chosen = planning.backend_names(request.backends, Probe())
    for text in chosen:
        name = BackendSpec.parse(text).name
        if files.is_file(name):
            files.locate(name)
    arguments = command_line.masked(request.command)[0]
    script = RecordedScript(
        arguments, request.step_at, chooses_backend=not chosen, own_command=request.own_command()
    )
    named = planning.named_backends(request.backends, Probe())
    return Plan(
        FORMAT,
        *planning.new_id_and_date(),
        cells=_cells(shell.script_name(arguments), chosen, named),
        settings=settings_of(request.timeout_s, request.timing_s, request.cold),
        command=request.command_line(),
        directory=str(Path.cwd()),
        script=script,
    )


def _cells(workload: str, chosen: Sequence[str], named: Sequence[str]) -> tuple[CellPlan, ...]:
    wanted = (
        CellPlan("", workload, {}, backend, "", backend in named, in_script=True)
        for backend in (EAGER, *(chosen or backends.DEFAULT))
    )
    cells = with_cells((), wanted)
    if chosen:
        return cells
    # This cell's folder is named before it is known whether its backend will be `as-written`.
    eager, other = cells
    return eager, replace(other, id=other.id.removesuffix(other.backend) + "compiled")


def check_options(step_at: str | None, out: Path | None, timeout_s: float | None) -> None:
    if timeout_s is not None and not timeout_s > 0:
        raise UsageError("--timeout must be above 0")
    if step_at is not None and not _STEP_AT.fullmatch(step_at):
        raise UsageError(
            f"--step-at takes FILE.py:FUNCTION or package.module:Class.method, not {step_at!r}"
        )
    is_own_folder = out and expanded(out).resolve() == Path.cwd()
    if is_own_folder and not protection.is_in_place() and not any(Path.cwd().iterdir()):
        raise UsageError("--out must not be the working folder: the scratch layer leaves a run out")


def settings_of(timeout_s: float | None, timing_s: float | None, cold: bool = False) -> Settings:
    defaults = Settings()
    return Settings(
        timeout_s=timeout_s or defaults.timeout_s, cold=cold, timing_s=timing_s or defaults.timing_s
    )


def invocation_to_run_again(run: Run) -> Invocation:
    """A recorded run's command, as it can be started. Raises if it must not or cannot be."""
    _script_to_run_again(run)
    arguments = kept_commands.arguments_of(run)
    if arguments is None:
        raise UsageError("the command's secrets were not saved, so type it again to record it")
    invocation = invocation_of(arguments, run.plan.directory)
    # Libraries take an empty token as none, and a script that only looks one up still starts.
    empty = [f"{name}=" for name in kept_commands.missing_variables(run)]
    if empty:
        return replace(invocation, arguments=("env", *empty, *invocation.arguments))
    return invocation


def _script_to_run_again(run: Run) -> RecordedScript:
    plan = run.plan
    assert plan.script is not None
    run.require_repeatable()
    trust.require(run)
    return plan.script


@contextlib.contextmanager
def locked(run: Run) -> Iterator[BinaryIO]:
    with locking.open_lock(run.folder.lock) as lock:
        store.acquire(lock)
        yield lock


def _run_to_join(folder: RunFolder, ours: Plan) -> Run:
    deadline = time.monotonic() + _JOIN_TIMEOUT_S
    while (plan := folder.plan.read()) is None and time.monotonic() < deadline:
        time.sleep(0.05)
    if plan is None or not _records_the_same_script(plan, ours):
        raise UsageError(f"{folder.path} is in use by another run; choose a new or empty folder")
    run = Run(folder.path)
    trust.require_to_join(run)
    return run


def _records_the_same_script(theirs: Plan, ours: Plan) -> bool:
    if theirs.script is None or theirs.versions is not None:
        return False
    return theirs.cells[0].workload == ours.cells[0].workload


def _supervise(
    run: Run,
    invocation: Invocation,
    lock: BinaryIO | None = None,
    submission: Submission | None = None,
) -> Run:
    start_supervisor(run, "record", [invocation, submission or Submission()], lock)
    return run


def start_supervisor(run: Run, role: str, records: Sequence[object], lock: BinaryIO | None) -> None:
    """It reads the `records`, inherits the run's lock, and keeps that to the end."""
    with nofollow.open_log(run.folder.log) as log:
        detached.start(
            detached.boot_command(None, role, str(run.folder.path)),
            records=records,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()] if lock else [],
        )
