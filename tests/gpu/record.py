"""Records the runs in `traces/` on this machine's GPU: `python -m tests.gpu.record [NAME...]`."""

import argparse
import gzip
import itertools
import json
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from compiletui import traces
from compiletui.profiling.records.layout import CellFolder, RunFolder
from compiletui.profiling.runs import starting
from compiletui.profiling.runs.request import Request
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.runner import Runner
from compiletui.profiling.sources.patch import export_patch
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.tuning import starting as tuning
from compiletui.profiling.tuning.request import TuneRequest
from compiletui.profiling.tuning.standings import Standings
from tests.gpu.demo import runs as demo
from tests.support import UNSHIPPED

BOTH = ("inductor", "reduce-overhead")
RUNS = {
    "resnet18": Request(("resnet18",), backends=(*BOTH, "aot_eager"), params={"matmul": ("high",)}),
    "pointwise": Request(("pointwise",), backends=BOTH),
    "gpt-train": Request(
        ("gpt",),
        backends=BOTH,
        params={"mode": ("train",), "autocast": ("bfloat16",), "layers": ("2",)},
    ),
    # In inference, as a training step's traces would be four times the size.
    "gpt-deep": Request(("gpt",), params={"dtype": ("bfloat16",), "layers": ("12",)}),
    "tuning": TuneRequest("gpt", params={"dtype": ("bfloat16",), "layers": ("2",)}, budget_s=75),
    "lessons": Request(
        ("graph-break", "recompile", "host-sync"),
        params={"fixed": ("false", "true")},
        timing_s=1,
    ),
    "cuda-graphs": Request(
        ("graph-break", "ops/inplace"), backends=("reduce-overhead",), timing_s=1
    ),
}
MOST_BYTES = 3e6
# IR, PTX and SASS are large, so the other runs keep only their kernels' launch configs.
WITH_LISTINGS = ("pointwise",)
DISTURBANCES = {"kernels-missing", "gpu-shared", "throttled"}
# The part of an absolute path that is the machine's, before the part that means something anywhere.
MACHINE = re.compile(r"(?<![\w.])/(?:[\w.+-]+/)+?(?:site-packages/|(?=compiletui/|inductor/|tmp/))")
TEMPORARY = re.compile(r"(?<![\w.])/tmp/(?:[\w.+-]+/)*")
HOST = re.compile(r'"host_name":\s*"[^"]*",?')
SPACE_OUTSIDE_STRINGS = re.compile(r'("(?:\\.|[^"\\])*")|\s+')
CHECKOUT = Path(__file__).parents[2]


def without_machine(text):
    text = re.sub(rf"{re.escape(str(demo.HERE))}/?", "", text)
    text = re.sub(rf"{re.escape(str(CHECKOUT))}/(compiletui/)?", "compiletui/", HOST.sub("", text))
    # Inside JSON a line break is written \n, and its letter would hide the path after it.
    return "\\n".join(TEMPORARY.sub("", MACHINE.sub("", part)) for part in text.split("\\n"))


def publish(source, target):
    """Copies a run without its machine's name and paths."""
    shutil.rmtree(target, ignore_errors=True)
    for file in source.rglob("[!.]*.*"):
        packed = file.suffix == ".gz"
        text = (gzip.decompress(file.read_bytes()) if packed else file.read_bytes()).decode()
        text = without_machine(text)
        if packed:
            text = SPACE_OUTSIDE_STRINGS.sub(r"\1", text)
            json.loads(text)
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(gzip.compress(text.encode(), mtime=0) if packed else text.encode())
    # A tuning's finalists have runs of their own inside it.
    for plan in (RunFolder(file.parent).plan for file in target.rglob("plan.json")):
        plan.write(replace(plan.read(), id=f"demo-{target.name}", directory="", python=None))
    if target.name not in WITH_LISTINGS:
        drop_listings(target)
    if RunFolder(target).patches.read():
        keep_the_winner(Run(source), RunFolder(target))


def keep_the_winner(run, copy):
    """Of two profiles for each trial, only the patched script's is shipped.

    Its diff is saved unmasked, since the files from which to make that again are not shipped.
    """
    number = Standings(run).patch.number
    for file in copy.trials.glob("*/cells/**/*.gz"):
        if file.parent != copy.trials / str(number) / "cells" / "001-after":
            file.unlink()
    with tempfile.TemporaryDirectory() as folder:
        export_patch(RunSource(run), Path(folder, "whole.patch"), force=False)
        diff = Path(folder, "whole.patch").read_text()
    search = copy.patches.read()
    trials = list(search.trials)
    trials[number] = replace(trials[number], diff=diff, is_masked=False)
    copy.patches.write(replace(search, trials=tuple(trials)))


def drop_listings(run):
    for file in (CellFolder(folder).triton for folder in run.glob("cells/*")):
        if found := file.read():
            kernels = tuple(replace(kernel, listings={}) for kernel in found.kernels)
            file.write(replace(found, kernels=kernels))


def disturbances(run):
    """What makes a run's figures unfit to ship."""
    source = RunSource(run)
    return [
        f"{cell.title}: {warning.message}"
        for cell in run.cells()
        for warning in (source.cell_view("kernels", cell) if cell.profiled else cell.state).warnings
        if warning.code in DISTURBANCES
    ]


def recorded_files(folder):
    return [file for file in folder.glob("*/**/*.*") if file.suffix != ".pyc"]


def record(requests, runner, device, scratch):
    """The runs take turns on the GPU. A tuning has a budget, so it waits until they have ended."""
    runs = [
        runner.start(replace(request, device=device, out=scratch / name))
        for name, request in requests.items()
        if isinstance(request, Request)
    ]
    for run in runs:
        starting.follow(run)
        if spoiled := [cell for cell in run.cells() if cell.spoils_run]:
            raise SystemExit(f"{spoiled[0].title}: {spoiled[0].state.error}\n{spoiled[0].log()}")
        yield run
    for name, request in requests.items():
        if isinstance(request, TuneRequest):
            run = tuning.start(replace(request, device=device, out=str(scratch / name)))
            starting.follow(run)
            if error := run.folder.tuning.read().error:
                raise SystemExit(error)
            yield run


def record_jobs(names, scratch):
    for name in names:
        demo.record(name, scratch / name)
        yield Run(scratch / name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*RUNS, *demo.JOB_RUNS])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--to", type=Path, default=Path(traces.__file__).parent)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Runner() as runner:
        jobs = [name for name in options.names if name in demo.JOB_RUNS]
        requests = {name: RUNS[name] for name in options.names if name not in jobs}
        of_workloads = record(requests, runner, options.device, Path(scratch))
        for run in itertools.chain(of_workloads, record_jobs(jobs, Path(scratch))):
            name = run.folder.path.name
            if found := disturbances(run):
                raise SystemExit("\n".join([f"{name} was disturbed, so it was not saved:", *found]))
            publish(run.folder.path, UNSHIPPED.get(name, options.to / name))
            print(f"Saved {name}", flush=True)
    size = sum(file.stat().st_size for file in recorded_files(options.to))
    if size >= MOST_BYTES:
        raise SystemExit(f"The runs take {size / 1e6:.2f} MB; the limit is {MOST_BYTES / 1e6:g}.")


if __name__ == "__main__":
    main()
