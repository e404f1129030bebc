"""Compares `compiletui record` with separate plain runs of the same training script.

    python benchmarks/record_accuracy.py [off] [default] [reduce-overhead]

The arguments are values of the script's own --compile. It needs a GPU to itself. Each side's plain
run is made before and after the recording, since the host's speed drifts. The targets: both sides'
step times within 5% of the plain runs, 95% of GPU time matched to its source, and a result at most
20 s later than the script's own start-up and compile, both with empty caches.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import compiletui

SCRIPT = [sys.executable, str(Path(__file__).with_name("train.py"))]
PLAIN_STEPS = 80
CASES = {
    "off": ("default", 2),
    "default": ("default", 2),
    "reduce-overhead": ("reduce-overhead", 1),
}
"""For each --compile, the plain mode that the compiled side equals, and --accumulate."""


def arguments(mode: str, accumulate: int, steps: int) -> list[str]:
    return [*SCRIPT, "--compile", mode, "--accumulate", str(accumulate), "--steps", str(steps)]


def plain(mode: str, accumulate: int, cache: str) -> tuple[float, float]:
    """The median step in microseconds, and the seconds of start-up and compiling."""
    caches = {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": f"{cache}/triton"}
    began = time.monotonic()
    with subprocess.Popen(
        arguments(mode, accumulate, PLAIN_STEPS),
        env={**os.environ, **caches, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        text=True,
    ) as script:
        line, seconds = script.stdout.readline(), time.monotonic() - began
    step_us = float(re.search(r"median step (\S+) ms", line)[1]) * 1000
    return step_us, seconds - PLAIN_STEPS * step_us / 1e6


def recorded(mode: str, accumulate: int) -> tuple[dict, float, float]:
    """The backend's row of the summary, the seconds until it was printed, and the matched share."""
    command = [sys.executable, "-m", "compiletui", "record", "--cold", "--format", "json", "--"]
    began = time.monotonic()
    printed = subprocess.run(
        [*command, *arguments(mode, accumulate, 2000)], stdout=subprocess.PIPE, check=True
    )
    seconds, delta = time.monotonic() - began, compiletui.open().view("delta")
    times = delta["before_us"] + delta["after_us"]
    return (
        json.loads(printed.stdout)["rows"][-1],
        seconds,
        times[delta["matched"]].sum() / times.sum(),
    )


def beside_plain(recorded_us: float, *plain_us: float) -> str:
    runs = " and ".join(f"{us / 1000:.2f}" for us in plain_us)
    ratio = recorded_us / statistics.fmean(plain_us)
    return f"{recorded_us / 1000:.2f} ms, {ratio:.3f} of plain ({runs} ms)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list(CASES))
    for mode in parser.parse_args().modes:
        equal_mode, accumulate = CASES[mode]
        with tempfile.TemporaryDirectory() as cache:
            eager_us, _ = plain("off", accumulate, cache)
            compiled_us, start_s = plain(equal_mode, accumulate, cache)
            row, seconds, matched = recorded(mode, accumulate)
            compiled_after_us, _ = plain(equal_mode, accumulate, cache)
            eager_after_us, _ = plain("off", accumulate, cache)
        print(
            f"--compile {mode}\n"
            f"  eager: {beside_plain(row['eager_wall_us'], eager_us, eager_after_us)}\n"
            f"  {row['backend']}: {beside_plain(row['wall_us'], compiled_us, compiled_after_us)}\n"
            f"  {matched:.1%} matched; {seconds:.1f} s, {seconds - start_s:.1f} s more than plain",
            flush=True,
        )


if __name__ == "__main__":
    main()
