"""Whether `advice` begins with a planted bottleneck, and predicts the step once it is mended.

    python benchmarks/bottlenecks.py [--out FOLDER] [--all-on-gpu] [BOTTLENECK...]

Each bottleneck of `bottleneck_job.py` is recorded. The first row of `advice` must have its code and
its line. Then the job is timed plainly, as planted and as mended, and the ratio of those times must
be within 20% of the predicted one. The targets are 11 and 10 of the 12.

Those that need a GPU take turns on it, and are skipped without one. The others run on two cores
each, side by side if there are cores to spare.
"""

import argparse
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

JOB = Path(__file__).resolve().with_name("bottleneck_job.py")
COMPILETUI = (sys.executable, "-m", "compiletui")
CODES = {
    "few-workers": ["data-wait"],
    "slow-transform": ["slow-data-code"],
    "slow-collator": ["slow-data-code"],
    "unpinned": ["unpinned-copy"],
    "item": ["host-sync"],
    "python-loop": ["slow-python"],
    "garbage": ["garbage-collection"],
    "tiny-kernels": ["host-bound"],
    "float32": ["tf32-off", "low-precision-unused"],
    "padding": ["padding"],
    "unfused-optimizer": ["slow-optimizer"],
    "straggler": ["straggler"],
}
NEED_A_GPU = ("unpinned", "item", "tiny-kernels", "float32")
TOLERANCE = 0.2


@dataclass(frozen=True)
class Result:
    is_named: bool = False
    is_predicted: bool = False


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


def rows_of(run: Path, view: str) -> list[dict]:
    command = *COMPILETUI, "report", str(run), "--view", view, "--format", "json"
    return json.loads(output_of(*command))["rows"]


def marked_lines(name: str) -> set[int]:
    comments = (line.partition("  # ")[2].split(", ") for line in JOB.read_text().splitlines())
    return {number for number, names in enumerate(comments, 1) if name in names}


def measure(name: str, device: str, out: Path) -> Result:
    began, run = time.monotonic(), out / name
    ranks = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    job = [sys.executable, *(ranks if name == "straggler" else []), str(JOB), name]
    job += ["--device", device]
    output_of(*COMPILETUI, "record", "-b", "eager", "--out", str(run), "--", *job)
    plan, wall_us = rows_of(run, "advice"), rows_of(run, "summary")[0]["wall_us"]
    if not plan:
        print(f"{name} on {device}: MISS, no advice", flush=True)
        return Result()
    row = plan[0]
    is_followed = row["code"] in CODES[name]
    is_named = is_followed and row["file"] == str(JOB) and row["line"] in marked_lines(name)

    job += ["--mend", row["code"] if is_followed else CODES[name][0]]
    if workers := re.search(r"(\d+) worker", row["action"]):
        job += ["--workers", workers[1]]
    plain = json.loads(output_of(*job).splitlines()[-1])
    predicted = row["expected_wall_us"] / wall_us
    measured = plain["mended_us"] / plain["planted_us"]
    error = measured / predicted - 1
    is_predicted = is_followed and abs(error) <= TOLERANCE
    print(
        f"{name} on {device} [{time.monotonic() - began:.0f} s]\n"
        f"  {'ok  ' if is_named else 'MISS'} {row['code']}, line {row['line']}: {row['action']}\n"
        f"  {'ok  ' if is_predicted else 'MISS'} {error:+.0%}: predicted {predicted:.3f} of "
        f"{wall_us / 1e3:.1f} ms, measured {measured:.3f} of {plain['planted_us'] / 1e3:.1f} ms",
        flush=True,
    )
    return Result(is_named, is_predicted)


def measure_on_free_cores(name: str, device: str, free: queue.Queue, out: Path) -> Result:
    cores = free.get()
    os.sched_setaffinity(0, cores)  # Of this thread, and so of the processes that it starts.
    try:
        return measure(name, device, out)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        print(f"{name} on {device}: MISS, {error}\n{(error.stderr or '')[-2000:]}", flush=True)
        return Result()
    finally:
        free.put(cores)


def free_cores() -> dict[str, queue.Queue]:
    """The GPU's jobs get the last four cores. Half of the others stay idle, to keep all quiet."""
    cores = sorted(os.sched_getaffinity(0))
    free: dict[str, queue.Queue] = {"cpu": queue.Queue(), "cuda": queue.Queue()}
    free["cuda"].put(cores[-4:])
    for first in range(0, max(len(cores) - 5, 1), 4):
        free["cpu"].put(cores[first : first + 2])
    return free


def has_gpu() -> bool:
    try:
        return b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
    except OSError:
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bottlenecks", nargs="*", default=list(CODES))
    parser.add_argument("--out", type=Path, help="keeps the runs in this folder")
    parser.add_argument("--all-on-gpu", action="store_true", help="but for the straggler")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    on_gpu = set(CODES) - {"straggler"} if options.all_on_gpu else set(NEED_A_GPU)
    skipped = [] if has_gpu() else [name for name in options.bottlenecks if name in on_gpu]
    names = [name for name in options.bottlenecks if name not in skipped]
    free = free_cores()
    together = len(CODES) if len(os.sched_getaffinity(0)) >= 6 else 1
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(together) as pool:

        def run(name: str) -> Result:
            device = "cuda" if name in on_gpu else "cpu"
            return measure_on_free_cores(name, device, free[device], options.out or Path(scratch))

        results = list(pool.map(run, names))
    if skipped:
        print(f"skipped for lack of a GPU: {', '.join(skipped)}")
    print(f"{sum(each.is_named for each in results)} of {len(names)} came first, on their line")
    print(f"{sum(each.is_predicted for each in results)} of {len(names)} were within 20%")


if __name__ == "__main__":
    main()
