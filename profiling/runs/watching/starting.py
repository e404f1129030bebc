"""Running a real job as our child, with its own terminal and files, and noting how it ends.

Its ranks write the run themselves, so nothing here is needed for the job or the run to go on.
"""

import contextlib
import os
import secrets
import shlex
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from compiletui import machine
from compiletui.errors import InputError, UsageError
from compiletui.paths import expanded
from compiletui.profiling import locking, nofollow, shell
from compiletui.profiling.masking import command_line, known
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import FORMAT, Plan, WatchedCommand
from compiletui.profiling.records.watch import liveness
from compiletui.profiling.records.watch.folder import NODE_VARIABLE, RUN_VARIABLE, WatchFolder
from compiletui.profiling.records.watch.status import NodeStatus
from compiletui.profiling.runs import planning, recording, store
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.watching.signals import SignalRelay

_SITE = Path(__file__).parents[2] / "capture" / "inject" / "site"
_BEAT_S = 5.0
_JOIN_TIMEOUT_S = 10.0
_NO_STEP = (
    "no step was found: no Python that saw our PYTHONPATH stepped a torch optimizer or called a "
    "model again and again; --step-at can name the function that is a step"
)


@dataclass(frozen=True)
class WatchRequest:
    """The arguments of `compiletui watch`."""

    command: tuple[str, ...]
    step_at: str | None = None
    out: Path | None = None


@contextlib.contextmanager
def opened(request: WatchRequest) -> Iterator[Run]:
    """A new run, or the one in `request.out` if that watches the same script.

    So all nodes of a job share one run, and a job that is started again adds to it.
    """
    plan = _make_plan(request)
    if request.out is None:
        path = store.create(plan).folder.path
    else:
        path = expanded(request.out).absolute()
    folder = RunFolder(path)
    if not (os.path.lexists(folder.lock) or store.is_run(path)):
        store.check_free(path)
    with contextlib.ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(locking.open_lock(folder.lock))
            is_first = store.try_acquire(lock)
            if is_first and not store.is_run(path):
                store.create(plan, path)
            run = _run_to_join(folder, plan)
            folder.watch.mkdir(exist_ok=True)
            if is_first:
                _forget_ended_nodes(WatchFolder(folder))
        except OSError as error:
            raise InputError(f"cannot create {path}: {error.strerror}") from error
        yield run


def run_job(request: WatchRequest, run: Run) -> NodeStatus:
    """Runs the command to its end."""
    folder, name = WatchFolder(run.folder), secrets.token_hex(4)
    known.remember(command_line.masked(request.command)[1])
    status, kills = NodeStatus(name, time.time(), time.time()), machine.memory_kills()
    paths = os.pathsep.join(filter(None, (str(_SITE), os.environ.get("PYTHONPATH"))))
    variables = {"PYTHONPATH": paths, RUN_VARIABLE: str(run.folder.path), NODE_VARIABLE: name}
    with _beating(folder, status):
        code = run_plainly(request, variables)
    status = replace(
        status,
        beat=time.time(),
        ended=time.time(),
        exit_code=code,
        killed_for_memory=machine.memory_kills() > kills,
        problem=_problem(folder),
    )
    _save(folder, status)
    return status


def run_plainly(request: WatchRequest, variables: Mapping[str, str] | None = None) -> int:
    """The command's exit code, which is negative if a signal ended it."""
    words = shell.executable(request.command)
    with SignalRelay() as relay:
        try:
            job = subprocess.Popen(words, env={**os.environ, **(variables or {})}, close_fds=False)
        except OSError as error:
            raise UsageError(f"the command cannot be started: {error.strerror}") from None
        return relay.wait_for(job)


def _make_plan(request: WatchRequest) -> Plan:
    if not request.command:
        raise UsageError("give the command after --, as in `compiletui watch -- python train.py`")
    recording.check_options(request.step_at, None, None)
    shell.executable(request.command)
    arguments = command_line.masked(request.command)[0]
    own = ["compiletui", "watch"]
    if request.step_at:
        own += ["--step-at", request.step_at]
    return Plan(
        FORMAT,
        *planning.new_id_and_date(),
        cells=(),
        command=f"{shlex.join(own)} -- {command_line.masked_text(request.command)}",
        directory=str(Path.cwd()),
        watched=WatchedCommand(arguments, shell.script_name(arguments), request.step_at),
    )


def _run_to_join(folder: RunFolder, ours: Plan) -> Run:
    assert ours.watched is not None
    deadline = time.monotonic() + _JOIN_TIMEOUT_S
    while not store.is_run(folder.path) and time.monotonic() < deadline:
        time.sleep(0.05)
    plan = folder.plan.read()
    theirs = plan.watched if plan else None
    # The arguments may differ, as by a node's rank or a checkpoint to resume from.
    is_same = theirs is not None and theirs == replace(ours.watched, arguments=theirs.arguments)
    if not is_same or folder.path.stat().st_uid != os.geteuid():
        raise UsageError(f"{folder.path} holds another run; choose a new or empty folder")
    nofollow.check(folder.contents())
    return Run(folder.path)


def _forget_ended_nodes(folder: WatchFolder) -> None:
    """How an earlier start of the job ended must not be taken for how this one does."""
    for status in liveness.node_statuses(folder):
        if not liveness.is_beating(status):
            folder.node(status.node).path.unlink(missing_ok=True)
    folder.problem.unlink(missing_ok=True)


@contextlib.contextmanager
def _beating(folder: WatchFolder, status: NodeStatus) -> Iterator[None]:
    """In a thread, so that a disk that hangs cannot hold back a signal."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.is_set():
            _save(folder, replace(status, beat=time.time()))
            ended.wait(_BEAT_S)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(_BEAT_S)


def _save(folder: WatchFolder, status: NodeStatus) -> None:
    with contextlib.suppress(OSError):
        folder.node(status.node).write(status)


def _problem(folder: WatchFolder) -> str | None:
    if liveness.rank_statuses(folder):
        return None
    try:
        return folder.problem.read_text(errors="replace").partition("\n")[0]
    except OSError:
        return _NO_STEP
