import sys
import textwrap
import time
from pathlib import Path

from compiletui.profiling.runs import store
from compiletui.profiling.sources.runs import source_of

PATIENCE_S = 300
BRIEF_COMPILETUI = (sys.executable, "-P", str(Path(__file__).with_name("brief.py")))
SITE = Path(__file__).parent / "warm/site"
FIRST_RELEASE_RUN = Path(__file__).parent / "runs/format-1"
UNSHIPPED = {"cuda-graphs": Path(__file__).parent / "analysis/cuda-graphs"}
"""The recorded runs for which the package has no room."""


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def write_file(path, text):
    """A user's Python file. Its first line imports torch, so `text` starts on line 2."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("import torch; from torch import nn\n" + textwrap.dedent(text).lstrip("\n"))
    return path


def line_of(path, words):
    lines = Path(path).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if words in line)
    return number


def cell_of(run, backend, workload="", **params):
    (cell,) = (
        cell
        for cell in run.cells()
        if cell.plan.backend == backend
        and cell.plan.workload.endswith(workload)
        and params.items() <= cell.plan.params.items()
    )
    return cell


def profile_of(run, backend, workload="", **params):
    return source_of(run).profiles().profile(cell_of(run, backend, workload, **params))


def frame_of(run, view, backend, workload="", against="eager", **params):
    cell = cell_of(run, backend, workload, **params)
    assert cell.state.status == "ok", f"{cell.state.error}\n{cell.log()}"
    return source_of(run).cell_view(view, cell, against).frame


def recorded(name):
    """One of the runs from a real GPU."""
    if name in UNSHIPPED:
        return store.find(str(UNSHIPPED[name]))
    (run,) = (run for run in store.recorded() if run.folder.path.name == name)
    return run


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
