"""Watches job.py with its run on a disk that is full for a while: `PYTHON COMPILETUI...`."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

from compiletui.profiling.runs import store
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.watching.reading import WatchedRun

python, *compiletui = sys.argv[1:]
small = Path("small").absolute()
small.mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "small", small], check=True)
process = subprocess.Popen([*compiletui, "watch", "--out", small / "run", "--", python, "job.py"])


def read():
    return WatchedRun(Run(small / "run")).read()


def wait_for(condition):
    while not condition():
        assert process.poll() is None, "the job has ended"
        time.sleep(0.05)


def fill():
    """Replacing a file frees its pages, so it is done again and again."""
    with contextlib.suppress(OSError), (small / "filler").open("ab") as filler:
        filler.write(bytes(2**20))
    return time.time() - read().ranks[0].status.beat > 3


wait_for(lambda: store.is_run(small / "run") and any(r.history.stretches for r in read().ranks))
wait_for(fill)
(small / "filler").unlink()
Path("stop").touch()
code = process.wait()
saved = sum(each.steps for each in read().ranks[0].history.stretches)
taken = Path("losses-0.txt").read_text().count(",") + 1
print(f"exit code {code}, steps lost {taken - 2 - saved}")
