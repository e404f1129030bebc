"""How often the verdict is right when the answer is known.

    python benchmarks/verdicts.py [--device cuda:0] [--runs 20] [--load] [--slower 5,10] [--tails]

Each trial is a cell with a process of its own. Eager against itself must be called `noise` in 98 of
100 CPU trials, half of them with `--load`, and in 29 of 30 on a GPU. With `--slower`, backends that
busy-wait for that percentage of each CPU step are timed too. One that is 10% slower must be called
`slower` in 19 of 20 trials, and one that is 5% slower in 16 of 20. With `--load`, a busy process
for each core starts half-way through the fewest rounds that a trial can take. With `--tails`,
one step in twenty, at random, takes ten times as long.
"""

import argparse
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import compiletui
from compiletui import machine

_SPIN = "while True: pass"
_SHAPES = [(256, 512), (8, 64), (64, 256)]
"""Rows and width. The trials take turns, so that steps of very different lengths are tried."""


def workload(
    device: Any, trial: int = 0, load: bool = False, small: bool = True, tails: bool = False
) -> Any:
    import torch
    from torch import nn

    rows, width = _SHAPES[trial % len(_SHAPES) if small else 0]
    model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(8)))
    if tails:
        _add_heavy_tails()
    if load:
        _disturb_timing()
    return model.to(device), torch.randn(rows, width, device=device)


def slower(graph: Callable[..., Any], _: Any, options: dict[str, int]) -> Callable[..., Any]:
    def run(*inputs: Any) -> Any:
        # By the wall clock, a wait that is preempted under load would last far too long.
        began = time.thread_time()
        outputs = graph(*inputs)
        until = began + (1 + options["percent"] / 100) * (time.thread_time() - began)
        while time.thread_time() < until:
            pass
        return outputs

    return run


def _add_heavy_tails() -> None:
    """The wait is outside the model, so that it breaks no graph."""
    from compiletui.profiling.capture.model.step import Step

    forward, chance = Step.forward, random.Random()

    def sometimes_slow(step: Step, call: Any) -> Any:
        began = time.perf_counter()
        output = forward(step, call)
        if chance.random() < 0.05:
            until = began + 10 * min(time.perf_counter() - began, 0.05)
            while time.perf_counter() < until:
                pass
        return output

    Step.forward = sometimes_slow


def _disturb_timing() -> None:
    """Loads every core during timing. The runner ends these processes with the worker."""
    from compiletui.profiling.capture.targets.workload import blocks

    block, loaded = blocks.TimedSide.block, False

    def disturbed(side: blocks.TimedSide) -> float:
        nonlocal loaded
        if len(side.blocks_us) == 10 and not loaded:
            loaded = True
            for _ in range(machine.usable_cores()):
                subprocess.Popen([sys.executable, "-S", "-c", _SPIN])
        return block(side)

    blocks.TimedSide.block = disturbed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--load", action="store_true")
    parser.add_argument("--tails", action="store_true")
    parser.add_argument("--slower", default="", help="percentages, such as 5,10")
    parser.add_argument("--out", help="the folder for the run")
    options = parser.parse_args()
    percents = filter(None, options.slower.split(","))
    backends = [f"{__file__}:slower+percent={percent}" for percent in percents]
    summary = compiletui.run(
        __file__,
        backends=backends or "eager",
        params={
            "trial": range(options.runs),
            "load": options.load,
            "tails": options.tails,
            # On a small model, Dynamo's own overhead would make a backend slower than was asked.
            "small": not backends,
            "threads": 1,
        },
        device=options.device,
        out=options.out,
        profile=False,
    ).view()
    for backend, rows in summary.groupby("backend", sort=False):
        percent = str(backend).partition("percent=")[2]
        name = f"{percent}% slower" if percent else "eager against itself"
        spread = f"{rows['speedup'].min():.3f} to {rows['speedup'].max():.3f}"
        print(f"{name}: {dict(Counter(rows['verdict']))}, speed-ups {spread}")


if __name__ == "__main__":
    main()
