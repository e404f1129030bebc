"""Run folders in chosen states. Their timings are round test values; their traces are real."""

import fcntl
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.environment import Device, Environment
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.measurements import Check, Outcome, Samples, Timing
from compiletui.profiling.records.plan import FORMAT, CellPlan, Plan, with_cells
from compiletui.profiling.records.state import (
    CellState,
    CompiledFunction,
    CompileProgress,
    Recompiling,
    Status,
)
from compiletui.profiling.runs import store

DATA = Path(__file__).parent / "trace" / "data"
TRACES = DATA / "h200"
EAGER, INDUCTOR = (TRACES / f"resnet18.{name}.json.gz" for name in ("eager", "inductor"))
EAGER_US = 1000


def planned(backends, name="staged", workloads=("resnet18",), device="cuda:0", sweep=({},)):
    wanted = [
        CellPlan("", w, {"mode": "inference", **params}, b, device)
        for w in workloads
        for params in sweep
        for b in backends
    ]
    command = f"compiletui run {' '.join(workloads)} -b {','.join(backends)}"
    created = f"2026-01-01T00:00:{len(store.saved()):02}+00:00"
    run = store.create(
        Plan(
            FORMAT,
            name,
            created,
            with_cells((), wanted),
            command=command,
            directory=str(Path.cwd()),
        )
    )
    devices = (Device(device, "Test device", 2**34, 132),)
    run.folder.environment.write(Environment("3.11", "2.11", "linux", devices))
    return run


def put(run, backend, status, wall_us=None, *, trace=None, log="", eager_us=EAGER_US, **state):
    for plan in run.plan.cells:
        if plan.backend != backend:
            continue
        folder = run.folder.cell(plan.id)
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.log.write_text(log)
        if wall_us:
            wobble = (0.99, 1, 1.01) * 4
            sides = (Samples(tuple(us * w for w in wobble), 10) for us in (eager_us, wall_us))
            folder.timing.write(Timing(*sides))
            folder.compilation.write(Compilation(first_call_s=0.1))
            folder.check.write(Check(Outcome.FAILED if status is Status.WRONG else Outcome.PASSED))
        if trace:
            shutil.copy(TRACES / f"resnet18.{trace}.json.gz", folder.trace)
        folder.state.write(CellState(status, started=time.time(), **state))


def keep_recompiling(cell):
    """The cell is at its third compile of `Net.forward`."""
    function = CompiledFunction("Net.forward", SourceLocation("", "/project/train.py", 31), "0/2")
    again = Recompiling(function, 3, "self.calls == 2")
    cell.folder.compile_progress.write(CompileProgress(function, time.time(), 0.0, again))


def finished(name="staged", inductor_us=500, **options):
    run = planned(["eager", "inductor", "reduce-overhead"], name, **options)
    put(run, "eager", Status.OK, EAGER_US, trace="eager")
    put(run, "inductor", Status.OK, inductor_us, trace="inductor")
    put(run, "reduce-overhead", Status.OK, 400, trace="reduce-overhead")
    return run


def troubled():
    """One cell of every way of going wrong, and one that no runner will ever start."""
    backends = ["eager", "inductor", "aot_eager", "tvm", "max-autotune", "cudagraphs", "fx"]
    run = planned(backends, "troubled")
    put(run, "eager", Status.OK, EAGER_US, trace="eager")
    put(run, "inductor", Status.WRONG, 100, trace="inductor", error="output 0 is off by 0.3")
    log = (
        "\x1b[31mTraceback (most recent call last):\x1b[0m\n  deep inside [/x]\nKeyError: 'conv'\n"
    )
    put(run, "aot_eager", Status.FAILED, error="KeyError: 'conv'", log=log)
    put(run, "tvm", Status.UNAVAILABLE, error="pip install apache-tvm")
    put(run, "max-autotune", Status.TIMEOUT, error="still compiling after 1800 s")
    put(run, "cudagraphs", Status.OK, 2000)
    return run


@contextmanager
def going(run):
    """Holds the run as a runner does."""
    with run.folder.lock.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
