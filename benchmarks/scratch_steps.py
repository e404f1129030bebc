"""Compares the step times of `compiletui record` on a scratch layer with those of --in-place.

    python benchmarks/scratch_steps.py [--rounds 2] [TRAIN.PY'S OPTIONS]

The script saves checkpoints, and has loader workers and CUDA graphs. It is recorded in place, on
the layer that this machine gets, and on the one that a container without namespaces gets. The
target is that each side's 95% intervals overlap.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from compiletui.profiling.runs import store

_SCRIPT = [sys.executable, str(Path(__file__).with_name("train.py").absolute())]
_OPTIONS = ["--accumulate", "1", "--steps", "2000", "--workers", "4", "--save", "25"]
_FORBID = "echo 0 > /proc/sys/user/max_user_namespaces"
_DROP = 'exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
_WAYS = {
    "in place": ([], ["--in-place"]),
    "layer": ([], []),
    "layer in a container": (["unshare", "-Ur", "sh", "-c", f"{_FORBID}; {_DROP}", "sh"], []),
}


def median_and_interval(samples_us: list[float]) -> str:
    ordered = sorted(us / 1000 for us in samples_us)
    middle, margin = len(ordered) // 2, math.ceil(0.98 * math.sqrt(len(ordered)))
    low, high = ordered[max(middle - margin, 0)], ordered[min(middle + margin, len(ordered) - 1)]
    return f"{ordered[middle]:.3f} ms [{low:.3f}, {high:.3f}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--backend", default="reduce-overhead")
    args, more = parser.parse_known_args()
    for name, (wrapper, flags) in [*_WAYS.items()] * args.rounds:
        record = [sys.executable, "-m", "compiletui", "record", "-b", args.backend, *flags]
        with tempfile.TemporaryDirectory() as folder:
            command = [*wrapper, *record, "--", *_SCRIPT, *_OPTIONS, *more]
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            left = [path.name for path in Path(folder).iterdir()]
        if ended.returncode:
            print(f"{name}: {ended.stderr[-2000:]}", flush=True)
            continue
        timing = store.find("last").cells()[1].timing
        eager, compiled = (median_and_interval(s.blocks_us) for s in (timing.eager, timing.backend))
        print(f"{name}: eager {eager}, compiled {compiled}, left {left}", flush=True)


if __name__ == "__main__":
    main()
