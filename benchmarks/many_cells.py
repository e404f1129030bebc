"""How planning, `diff`, an HTML report and the TUI's grid grow with the number of cells.

    python benchmarks/many_cells.py

Ten times the cells may take at most 15 times as long. The cells have timings but no traces.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.environment import Device, Environment, Probe
from compiletui.profiling.records.measurements import Check, Outcome, Samples, Timing
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.report.writing import export_report
from compiletui.profiling.runs import planning, store
from compiletui.profiling.runs.request import Request
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.pairs import RunPair
from compiletui.profiling.sources.runs import RunSource
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.run.grid_text import GridText

_SIZES = (1_000, 10_000)
_MOST = 15
_PROBE = Probe(Environment("3.11", "2.14", "linux", (Device("cpu", "CPU", 2**34, 2),)))


def plan(cells: int) -> Plan:
    sizes = tuple(str(n + 1) for n in range(cells // 2))
    return planning.make_plan(Request(("pointwise",), params={"n": sizes}, profile=False), _PROBE)


def saved(cells: int) -> Run:
    run = store.create(plan(cells))
    samples = Samples((99.0, 100.0, 101.0) * 4, 10)
    for cell in run.plan.cells:
        folder = run.folder.cell(cell.id)
        folder.path.mkdir(parents=True)
        folder.state.write(CellState(Status.OK))
        folder.timing.write(Timing(samples, samples))
        folder.check.write(Check(Outcome.PASSED))
        folder.compilation.write(Compilation(first_call_s=0.1))
    return run


def diff(run: Run) -> None:
    sources = (RunSource(Run(run.folder.path)) for _ in range(2))
    assert RunPair(*sources).view("changes", Selection()).frame["judged"].all()


def report(run: Run) -> None:
    export_report(RunSource(run), Selection(), run.folder.path / "report.html")


def grid(run: Run) -> None:
    assert GridText(RunSnapshot.read(RunSource(run))).baseline_width


def cpu_seconds(function: Callable[[], object]) -> float:
    started = time.process_time()
    function()
    return time.process_time() - started


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["COMPILETUI_HOME"] = home
        times = {"planning": [cpu_seconds(partial(plan, cells)) for cells in _SIZES]}
        runs = [saved(cells).folder.path for cells in _SIZES]
        for read in (diff, report, grid):
            times[read.__name__] = [cpu_seconds(partial(read, Run(path))) for path in runs]
    for name, (small, large) in times.items():
        print(f"{name:9}{small:7.2f} s{large:7.2f} s{large / small:7.1f}x  at most {_MOST}")
    sys.exit(any(large > _MOST * small for small, large in times.values()))


if __name__ == "__main__":
    main()
