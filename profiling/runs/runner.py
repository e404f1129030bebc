"""A front end's handle on a runner: the detached process that has torch imported."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Self

from compiletui.errors import CompiletuiError, InputError, UsageError
from compiletui.folders import cache_folder
from compiletui.profiling.backends import EAGER
from compiletui.profiling.records import codec, messages
from compiletui.profiling.records.checkup import Checkup
from compiletui.profiling.records.environment import Probe
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs import planning, store
from compiletui.profiling.runs.request import Request
from compiletui.profiling.runs.run import Cell, Run
from compiletui.workloads.parameters import Value

_BOOT = Path(__file__).parent.parent / "capture" / "boot.py"
_LOCK_PATIENCE_S = 0.3


class Runner:
    """Starts at once and imports torch in the background. Its methods may run on any thread.

    Closing it ends an idle runner. Runs that were started go on to their end.
    """

    def __init__(self, python: str | None = None) -> None:
        self.python = python and _interpreter(python)
        self._sending = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        command = [self.python or sys.executable, str(_BOOT), str(cache_folder())]
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [*command, "serve", str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"cannot start {command[0]}: {error.strerror}") from error
        threading.Thread(target=self._process.wait, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()
        self._output.close()

    def probe(self, files: Sequence[str] = ()) -> Probe:
        """What torch can tell of this machine and of users' files. Waits for torch's import."""
        asked = messages.Message("probe", str(Path.cwd()), tuple(files))
        return codec.decode(Probe, self._ask(asked))

    def examine(self, device: str, backends: Sequence[str]) -> Checkup:
        """Tries the toolchain, and each backend on `device`. This compiles, so it takes a while."""
        asked = messages.Message("doctor", "", device=device, backends=tuple(backends))
        return codec.decode(Checkup, self._ask(asked))

    def start(self, request: Request) -> Run:
        """Plans the request, makes its run folder and sets it going."""
        planning.check(request)
        if request.out:
            store.check_free(request.out)
        probe = self.probe(planning.user_files(request))
        plan = replace(planning.make_plan(request, probe), python=self.python)
        run = store.create(plan, request.out)
        if probe.environment:
            run.folder.environment.write(probe.environment)
        with self._taking(run):
            return run

    def resume(self, run: Run) -> None:
        """Runs again every cell that has no measurement."""
        with self._taking(run):
            for cell in run.cells():
                if not cell.state.status.measured:
                    shutil.rmtree(cell.folder.path, ignore_errors=True)

    def add(
        self,
        run: Run,
        beside: Iterable[Cell],
        backend: str,
        params: Mapping[str, Value] | None = None,
    ) -> list[Cell]:
        """Runs the work of each cell on `backend` too, with `params` changed; returns those cells.

        Changed parameters get an eager cell of their own.
        """
        names = planning.backend_names([backend], self.probe())
        wanted: list[CellPlan] = []
        for cell in beside:
            work = replace(cell.plan, params={**cell.plan.params, **(params or {})})
            wanted += [replace(work, backend=name, named=name != EAGER) for name in (EAGER, *names)]
        before = run.cells()
        with self._taking(run):
            plan = run.plan
            run.folder.plan.write(replace(plan, cells=planning.with_cells(plan.cells, wanted)))
            # Cells that a dead runner left must not start again unasked.
            for cell in before:
                if cell.state.status is Status.CANCELLED:
                    cell.folder.path.mkdir(parents=True, exist_ok=True)
                    cell.folder.state.write(cell.state)
        return [
            cell
            for cell in run.cells()
            if cell.plan.backend in names
            and any(replace(w, id=cell.plan.id, named=cell.plan.named) == cell.plan for w in wanted)
        ]

    @contextmanager
    def _taking(self, run: Run) -> Iterator[None]:
        """Locks the run, then hands it over. The lock travels with the message, so the run is
        live from here on, even if this process dies while the runner is still importing."""
        plan = run.plan
        if not Path(plan.directory).is_dir() or not plan.directory:
            raise UsageError("this run was made on another machine or in a folder that is gone")
        if plan.python != self.python:
            raise UsageError(f"this run needs the Python at {plan.python or sys.executable}")
        try:
            with run.folder.lock.open("ab") as lock:
                _acquire(lock)
                run.folder.cancel.unlink(missing_ok=True)
                yield
                self._send(messages.Message("sweep", str(run.folder.path)), lock)
        except OSError as error:
            raise InputError(f"cannot write to {run.folder.path}: {error.strerror}") from error

    def _ask(self, message: messages.Message) -> bytes:
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb") as answer:
            with os.fdopen(writing, "wb") as theirs:
                self._send(message, theirs)
            line = answer.readline()
        if not line:
            raise self._died()
        return line

    def _send(self, message: messages.Message, file: BinaryIO) -> None:
        try:
            with self._sending:
                messages.send(self._socket, message, file.fileno())
        except OSError:
            raise self._died() from None

    def _died(self) -> CompiletuiError:
        printed = b""
        if not self._output.closed:
            self._output.seek(0)
            printed = self._output.read().strip().rpartition(b"\n")[2]
        cause = printed.decode(errors="replace") or "it printed nothing"
        return CompiletuiError(f"the runner in {self.python or sys.executable} stopped: {cause}")


def _acquire(lock: BinaryIO) -> None:
    # A reader that is asking whether the run is live holds the lock for an instant.
    deadline = time.monotonic() + _LOCK_PATIENCE_S
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise UsageError("the run is still going; wait for it, or cancel it") from None
            time.sleep(0.02)


def _interpreter(name: str) -> str:
    """An absolute path, with links kept: a virtual environment is known by its link."""
    path = Path(name).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else str(path))
    if found is None:
        raise UsageError(f"--python: {name} is not a program or an environment's folder")
    return str(Path(found).absolute())
