"""The front end's side of the runner: the detached process that imports torch and runs cells."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from compiletui.errors import InputError, UsageError
from compiletui.folders import cache_folder
from compiletui.paths import expanded
from compiletui.profiling import locking
from compiletui.profiling.backends import EAGER
from compiletui.profiling.records import codec, messages
from compiletui.profiling.records.checkup import Checkup
from compiletui.profiling.records.environment import Environment, Probe
from compiletui.profiling.records.messages import Submission
from compiletui.profiling.records.plan import CellPlan, Plan, with_cells
from compiletui.profiling.runs import devices, kept_commands, planning, recording, store, trust
from compiletui.profiling.runs.links import ChildLink, LauncherLink
from compiletui.profiling.runs.request import Request
from compiletui.profiling.runs.run import Cell, Run, require_directory
from compiletui.workloads.parameters import Value


class Runner:
    """A handle on a runner process, which starts at once and imports torch in the background.

    Its methods may be called from any thread. Closing it ends an idle runner, but runs that have
    started continue until they finish.
    """

    def __init__(
        self,
        python: str | None = None,
        launcher: str | None = None,
        relay: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`relay` is called with each line that the `launcher` prints."""
        self.python = python and _interpreter(python)
        self._launcher = launcher
        self._last_probe: Probe | None = None
        program = self.python or sys.executable
        self._link = LauncherLink(program, launcher, relay) if launcher else ChildLink(program)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._link.close()

    @property
    def ended(self) -> bool:
        """Whether the runner process has exited."""
        return self._link.ended

    @property
    def ready(self) -> bool:
        """Whether the runner has answered a probe, which means that torch is imported."""
        return self._last_probe is not None

    def probe(self, files: Sequence[str] = ()) -> Probe:
        """Asks for the devices, usable backends and the parameters of `files`. Waits for torch."""
        asked = messages.Message("probe", str(Path.cwd()), tuple(files))
        self._last_probe = probe = codec.decode(Probe, self._link.ask(asked))
        return probe

    def examine(self, device: str, backends: Sequence[str]) -> Checkup:
        """Tries the toolchain, and each backend on `device`. This compiles, so it takes a while."""
        asked = messages.Message("doctor", "", device=device, backends=tuple(backends))
        return codec.decode(Checkup, self._link.ask(asked))

    def start(self, request: Request) -> Run:
        """Plans the request, creates its run folder, and starts it without waiting for the end."""
        return self._begin(*self.plan(request), request.out)

    def plan(self, request: Request) -> tuple[Plan, Probe]:
        """Validates the request and expands it into cells. It waits for torch's import."""
        planning.check(request)
        if request.out:
            store.check_free(request.out)
        # A probe initialises CUDA, which takes a while. Only users' files change between runs.
        files, probe = planning.user_files(request), self._last_probe
        if files or probe is None or probe.gpu_error:
            probe = self.probe(files)
        return replace(planning.make_plan(request, probe), python=self.python), probe

    def submit(self, run: Run, submission: Submission) -> None:
        """Starts the cells of the run's saved plan that have not finished."""
        with self._lock_and_submit(run, submission):
            pass

    def require_can_continue(self, run: Run) -> None:
        """Raises unless cells that this runner adds would be comparable with the run's own."""
        self._require_can_run(run)
        _require_same_environment(run, self.probe())

    def repeat(self, run: Run) -> Run:
        """A new run of the same cells, with users' files as they are now."""
        if run.plan.script:
            return recording.repeat(run)
        self._require_can_run(run)
        plan, probe = planning.again(run.plan), self.probe()
        devices.choose(plan.cells[0].device, probe)
        return self._begin(plan, probe, repeats=run)

    def resume(self, run: Run) -> None:
        """Runs again every cell that has no measurement."""
        if run.plan.script:
            recording.extend(run)
            return
        self.require_can_continue(run)
        with self._lock_and_submit(run, Submission()):
            for cell in run.cells():
                if not cell.state.status.measured:
                    cell.forget()

    def add(
        self,
        run: Run,
        beside: Iterable[Cell],
        backend: str,
        params: Mapping[str, Value] | None = None,
    ) -> list[Cell]:
        """Adds cells that repeat those in `beside` on `backend`, and returns them.

        `params` overrides their parameters. A new set of parameter values also gets an eager cell.
        """
        if run.plan.script:
            if params:
                raise UsageError("a recorded script takes no parameters; edit it and record again")
            return recording.extend(run, [backend])
        self._require_can_run(run)
        probe = self.probe()
        _require_same_environment(run, probe)
        names = planning.backend_names([backend], probe)
        wanted: list[CellPlan] = []
        for cell in beside:
            work = replace(cell.plan, params={**cell.plan.params, **(params or {})}, baseline={})
            wanted += [replace(work, backend=name, named=name != EAGER) for name in (EAGER, *names)]
        with self._lock_and_submit(run, Submission(skipped=run.left_unfinished())):
            plan = run.plan
            run.folder.plan.write(replace(plan, cells=with_cells(plan.cells, wanted)))
        keys = {cell.key for cell in wanted if cell.backend in names}
        return [cell for cell in run.cells() if cell.key in keys]

    def _begin(
        self, plan: Plan, probe: Probe, out: Path | None = None, repeats: Run | None = None
    ) -> Run:
        run = store.create(plan, out)
        if repeats:
            kept_commands.copy(repeats, run)
        with self._lock_and_submit(run, Submission()):
            if probe.environment:
                run.folder.environment.write(probe.environment)
        return run

    def _require_can_run(self, run: Run) -> None:
        plan = run.plan
        run.require_repeatable()
        trust.require(run, uses_launcher=self._launcher == plan.launcher)
        require_directory(plan)
        if plan.launcher and not self._launcher:
            raise UsageError(
                f"this run needs its launcher: use `compiletui run --resume {plan.id}`"
            )
        if plan.python != self.python:
            raise UsageError(f"this run needs the Python at {plan.python or sys.executable}")

    @contextmanager
    def _lock_and_submit(self, run: Run, submission: Submission) -> Iterator[None]:
        """Locks the run while the caller prepares it, then passes it and its lock to the runner.

        From then on the run continues even if this process dies.
        """
        try:
            if run.plan.cells[0].device != "cpu":
                # Runs on one GPU take turns through locks in the cache.
                locking.require_support(cache_folder())
            with locking.open_lock(run.folder.lock) as lock:
                store.acquire(lock)
                run.folder.cancel.unlink(missing_ok=True)
                yield
                sweep = messages.Message(
                    "sweep",
                    str(run.folder.path),
                    variables=kept_commands.variables_of(run),
                    submission=submission,
                )
                self._link.hand_over(sweep, lock)
        except OSError as error:
            raise InputError(f"cannot write to {run.folder.path}: {error.strerror}") from error


def _require_same_environment(run: Run, probe: Probe) -> None:
    """Cells of one run are compared with each other, so they must share their torch and device."""
    name = run.plan.cells[0].device
    then, now = _torch_and_device(run.environment, name), _torch_and_device(probe.environment, name)
    if then != now:
        raise UsageError(f"this run was made with {then}, and here there is {now}; start a new run")


def _torch_and_device(environment: Environment | None, name: str) -> str:
    device = environment.device(name) if environment else None
    if environment is None or device is None:
        return f"no {name}"
    return f"torch {environment.torch} on {device.model}"


def _interpreter(name: str) -> str:
    """The interpreter's absolute path. Resolving symlinks would lose its virtual environment."""
    path = expanded(name)
    found = shutil.which(path / "bin" / "python" if path.is_dir() else str(path))
    if found is None:
        raise UsageError(f"--python: {name} is not a program or an environment's folder")
    return str(Path(found).absolute())
