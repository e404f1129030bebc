"""Records loop.py, and fills a small disk at a stage: `python fill_disk.py run|layer STAGE`."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compiletui.profiling.records.layout import RunFolder

what, stage = sys.argv[1:]
small = Path("small").absolute()
small.mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", small], check=True)
run = RunFolder(small / "run" if what == "run" else Path("run"))
if what == "layer":
    os.environ["COMPILETUI_SCRATCH"] = str(small)


def has_reached_the_stage():
    plan = run.plan.read()
    cell = plan and run.cell(plan.cells[1].id)
    state = cell and cell.state.read()
    if stage == "timing" and not (cell and cell.timing.path.exists()):
        return False
    return state and state.phase == stage and Path("pids").exists()


words = ["record", "-b", "dynamo-eager", "--out", run.path, "--format", "json", "--"]
# Steps are slow, so that the stage lasts, but only from shortly before it can begin.
slow_from = {"timing": "15", "profiling": "30", "labelling": "30"}.get(stage, "0")
script = ["python", "loop.py", "--slow-ms", "120", "--slow-from", slow_from]
with tempfile.TemporaryFile("w+") as errors:
    command = [sys.executable, "-P", Path(__file__).parents[1] / "brief.py", *words, *script]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors)
    while not has_reached_the_stage():
        assert process.poll() is None, "it never reached that stage"
        time.sleep(0.01)
    with contextlib.suppress(OSError):
        (small / "filler").write_bytes(bytes(2**24))
    began = time.monotonic()
    summary = json.loads(process.communicate()[0])
    errors.seek(0)
    printed = errors.read()
ended = {
    "code": process.returncode,
    "seconds": time.monotonic() - began,
    "printed": printed,
    "last_line": printed.splitlines()[-1],
    "rows": {row["backend"]: row for row in summary["rows"]},
    "pids": Path("pids").read_text().split(),
}
print(json.dumps(ended))
