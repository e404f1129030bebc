"""The size of a watched run after ten million simulated steps. It takes a few minutes.

    python benchmarks/watch_size.py [--steps 10000000] [--step-ms 10] [--ranks 1]

The targets: under 50 MB, and open at most 2 s later than an empty run. The steps go through the
real writer, with noisy times and samples at 200 lines, and further ranks are copies of the first.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace

from compiletui.profiling.records.watch.folder import WatchFolder
from compiletui.profiling.records.watch.stretches import MemoryReading, stretch_of
from compiletui.profiling.runs.run import Run
from tests.watch import staging


def simulate(rank: staging.StagedRank, steps: int, step_us: float) -> None:
    chance = random.Random(0)
    keys = [rank.writer.key_of(staging.site(n % 100 + 1, f"function_{n}")) for n in range(200)]
    count = max(round(1e6 / step_us), 1)
    while rank.step < steps:
        times = [chance.lognormvariate(0, 0.1) * step_us for _ in range(count)]
        rank.now += sum(times) / 1e6
        memory = MemoryReading(*(2**33 + chance.randrange(2**20) for _ in range(7)))
        stretch = replace(
            stretch_of(rank.step, rank.now, times, [us / 9 for us in times], [1] * count),
            memory=memory,
            least_memory=memory,
            main_us=dict.fromkeys(chance.sample(keys, 10), sum(times) // 10),
            workers_us=dict.fromkeys(chance.sample(keys, 30), sum(times) // 10),
        )
        rank.writer.add(stretch)
        rank.step += count
    rank.save()


def opening_s(run: Run) -> float:
    """The least time that a new process takes to print the run's first view."""
    times = []
    for _ in range(3):
        began = time.monotonic()
        command = [sys.executable, "-m", "compiletui", "report", str(run.folder.path)]
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.monotonic() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10**7)
    parser.add_argument("--step-ms", type=float, default=10.0)
    parser.add_argument("--ranks", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["COMPILETUI_HOME"] = home
        empty, run = staging.planned("empty"), staging.planned("long")
        first = staging.StagedRank(run, 0, options.ranks)
        simulate(first, options.steps, options.step_ms * 1e3)
        for number in range(1, options.ranks):
            folder = WatchFolder(run.folder).rank(number)
            shutil.copytree(first.folder.path, folder.path)
            folder.status.write(replace(first.folder.status.read(), rank=number))
        size = sum(path.stat().st_size for path in run.folder.path.rglob("*") if path.is_file())
        print(f"{first.step:,} steps on {options.ranks} ranks take {size / 1e6:.1f} MB", flush=True)
        later_s = opening_s(run) - opening_s(empty)
        print(f"the run opens {later_s:.2f} s later than an empty one")
    sys.exit(size >= 50e6 or later_s > 2)


if __name__ == "__main__":
    main()
