"""Bisecting a saved cell, and writing its reproducer. `capture/tasks/bisect/` does the work."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from compiletui.errors import CompiletuiError, InputError, UsageError
from compiletui.folders import cache_folder
from compiletui.profiling.backends import EAGER
from compiletui.profiling.records.jobs.bisection import (
    Bisection,
    BisectRequest,
    BisectResult,
    WrittenReproducer,
)
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.jobs import Relay, run_job
from compiletui.profiling.runs.run import Cell, Run


def has_fault(cell: Cell) -> bool:
    """Whether it is wrong or failed, on a backend that could be the cause."""
    return cell.plan.backend != EAGER and cell.state.status in (Status.WRONG, Status.FAILED)


def bisect(run: Run, cell: Cell, relay: Relay = lambda _: None) -> Bisection:
    """Bisects a cell that has a fault, and keeps the result in its folder."""
    if not os.access(cell.folder.path, os.W_OK):
        raise InputError(f"cannot write to {cell.folder.path}; copy the run, and bisect the copy")
    return _run(run, cell, BisectRequest(), relay).bisection


def reproducer(
    run: Run, cell: Cell, relay: Relay = lambda _: None
) -> tuple[WrittenReproducer, bytes, bytes | None]:
    """A reproducer that has been run, its text, and the file of tensors that it needs, if any."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    # A launcher's nodes see the cache, and may not see the folder that the user named.
    with tempfile.TemporaryDirectory(prefix="reproducer-", dir=cache_folder()) as folder:
        script = Path(folder) / "reproducer.py"
        request = BisectRequest(str(script), cell.folder.bisection.read())
        result = _run(run, cell, request, relay)
        if result.reproducer is None:
            why = result.no_reproducer or "the fault did not show again"
            raise CompiletuiError(f"no reproducer was written for {cell.title}: {why}")
        data = script.with_suffix(".pt")
        return result.reproducer, script.read_bytes(), data.read_bytes() if data.exists() else None


def _run(run: Run, cell: Cell, request: BisectRequest, relay: Relay) -> BisectResult:
    if not has_fault(cell):
        raise UsageError(
            f"nothing to reproduce: {cell.title} is {cell.state.status}, and this needs a backend "
            "that is wrong or has failed; for a script of one kernel, give --kernel"
        )
    saved = ["a script made from its saved bisection"] if request.known else []
    step = cell.check.last_step if cell.check else 0
    request = replace(request, error=cell.state.error, step=step, raised_at=cell.state.raised_at)
    result = run_job(run, cell, "bisect", request, BisectResult, relay, saved_code=saved)
    if os.access(cell.folder.path, os.W_OK):
        cell.folder.bisection.write(result.bisection)
    return result
