"""Whether `compiletui tune` keeps its budget, from the start of the command to its exit.

    python benchmarks/tune_budget.py [--device cpu] [--budgets 30,60]

Every case has more to do than its budget allows, and starts from an empty cache, so a compile is
usually in flight when the time runs out. The target is at most 1.1 times the budget.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TARGET = 1.1
SCRIPT = str(Path(__file__).with_name("train.py"))
SMALL = ["--dim", "64", "--layers", "2", "--vocab", "256", "--batch", "2", "--seq", "32"]


def never_ends() -> Any:
    """A workload that hangs in eager too, so that only the budget can end it."""
    import torch

    return lambda x: time.sleep(10**6), torch.zeros(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--budgets", default="30,60")
    options = parser.parse_args()
    device = ["--device", options.device]
    cases = {
        "a workload": ["gpt", "--train", "-p", "optimizer=adamw", *device],
        "a command": ["--", sys.executable, SCRIPT, *SMALL, "--steps", "20000"],
        "a hang": [f"{__file__}:never_ends", *device],
    }
    worst = 0.0
    for budget in options.budgets.split(","):
        for name, arguments in cases.items():
            seconds, rows = _tune(["--budget", budget, "--format", "json", *arguments])
            worst = max(worst, ratio := seconds / float(budget))
            statuses = ", ".join(row["status"] for row in rows)
            print(
                f"{name}, {budget} s: {seconds:.1f} s, ratio {ratio:.2f} ({statuses})", flush=True
            )
    print(f"worst ratio {worst:.2f} (target {TARGET})")
    sys.exit(worst > TARGET)


def _tune(arguments: list[str]) -> tuple[float, list[dict[str, Any]]]:
    with tempfile.TemporaryDirectory() as scratch:
        names = ("COMPILETUI_HOME", "COMPILETUI_CACHE", "TRITON_CACHE_DIR")
        empty = {name: f"{scratch}/{name.lower()}" for name in names}
        began = time.monotonic()
        ended = subprocess.run(
            [sys.executable, "-m", "compiletui", "tune", *arguments],
            env=os.environ | empty,
            capture_output=True,
            check=False,
        )
        seconds = time.monotonic() - began
    if not ended.stdout:
        sys.exit(ended.stderr.decode())
    return seconds, json.loads(ended.stdout)["rows"]


if __name__ == "__main__":
    main()
