r"""Whether a script's tuning gives a patch that applies, runs, and is as fast as an expert's.

    python benchmarks/patches.py [--budget 300] [--allow tf32] [--by-hand FILE.patch]
        [--step-in-log 'ms/batch +([\d.]+)'] [--log-unit ms] [--warm] -- COMMAND...

Run it in the script's folder, which it copies, so keep large data outside that. The patched command
runs to its own end. The targets:

- the command ends within 1.1 times the budget, with a patch that passed its check;
- `git apply` takes the patch, and the same command then exits with 0;
- the step in the script's own log is within 10% of the reported one;
- the speed-up is at least 0.85 of that of the patch by hand.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import compiletui

MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}


def is_met(title: str, ratio: float, least: float, most: float = float("inf")) -> bool:
    met = least <= ratio <= most
    print(
        f"{title} = {ratio:.3f} (from {least} to {most}): {'met' if met else 'MISSED'}", flush=True
    )
    return met


def plain_output(run: Path, command: list[str], scratch: Path) -> str:
    """Of the patched command, in a copy of the working folder. Raises if anything fails."""
    copy, patch = shutil.copytree(".", scratch / "job", symlinks=True), scratch / "faster.patch"
    subprocess.run([sys.executable, "-m", "compiletui", "export", run, "-o", patch], check=True)
    print(patch.read_text(), flush=True)
    subprocess.run(["git", "apply", patch], cwd=copy, check=True)
    return subprocess.run(command, cwd=copy, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("command", nargs="+")
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--allow", default="")
    parser.add_argument("--by-hand", type=Path)
    parser.add_argument("--step-in-log")
    parser.add_argument("--log-unit", choices=MICROSECONDS, default="ms")
    parser.add_argument("--warm", action="store_true")
    options = parser.parse_args()
    command, allow = options.command, [name for name in options.allow.split(",") if name]
    with tempfile.TemporaryDirectory() as scratch:
        caches = ("COMPILETUI_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        os.environ |= {name: f"{scratch}/{name}" for name in caches if not options.warm}
        began = time.monotonic()
        results = compiletui.tune(command, budget=options.budget, allow=allow)
        met = [is_met("time over the budget", (time.monotonic() - began) / options.budget, 0, 1.1)]
        rows = results.view("tuning")
        print(rows[["candidate", "wall_us", "reason"]].to_string(index=False), flush=True)
        print(results.view("patch").attrs["headline"], flush=True)
        winner = rows.iloc[0]
        if "trial" not in winner["params"]:
            sys.exit("no patch has won")
        output = plain_output(results.path, command, Path(scratch))
        if options.step_in_log:
            # The first figure holds the start, and any compiling.
            logged = [float(each) for each in re.findall(options.step_in_log, output)[1:]]
            plain_us = statistics.fmean(logged) * MICROSECONDS[options.log_unit]
            met.append(is_met("logged over reported", plain_us / winner["wall_us"], 0.9, 1.1))
        if options.by_hand:
            rival = compiletui.compare(command, patch=options.by_hand, allow=allow).view().iloc[0]
            by_hand = rival["before_wall_us"] / rival["after_wall_us"]
            title = f"{winner['speedup']:.2f}x over {by_hand:.2f}x by hand"
            met.append(is_met(title, winner["speedup"] / by_hand, 0.85))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
