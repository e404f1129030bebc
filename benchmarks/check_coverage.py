"""How often `record` catches a fault in the loss, in the optimizer and in a later graph.

    python benchmarks/check_coverage.py [--runs 10]

Each fault must be caught in every run, and the same backends must pass every time without it.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import compiletui

SCRIPT = Path(__file__).with_name("planted.py")
BACKENDS = {
    "loss": "aot_eager+scope=blocks-and-loss",
    "optimizer": "aot_eager+optimizer=true",
    "shape": "aot_eager",
}


def checks(faults: str, seed: int, backends: list[str]) -> dict[str, str]:
    command = [sys.executable, str(SCRIPT), "--faults", faults, "--seed", str(seed)]
    summary = compiletui.record(command, backends=backends).view()
    return dict(zip(summary["backend"], summary["check"], strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    counts = Counter[tuple[str, str, str]]()
    for seed in range(options.first_seed, options.first_seed + options.runs):
        # The first two faults lie in code that only one of these backends compiles.
        planted = checks("loss,optimizer", seed, [BACKENDS["loss"], BACKENDS["optimizer"]])
        planted |= checks("shape", seed, [BACKENDS["shape"]])
        sound = checks("", seed, list(BACKENDS.values()))
        for fault, backend in BACKENDS.items():
            counts[fault, "planted", planted[backend]] += 1
            counts[fault, "sound", sound[backend]] += 1
    for (fault, kind, outcome), count in sorted(counts.items()):
        print(f"{fault}, {kind}: {outcome} in {count} of {options.runs}")


if __name__ == "__main__":
    main()
