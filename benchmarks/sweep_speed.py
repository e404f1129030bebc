"""Times a whole sweep with a cold cache, against a plain serial script that does the same.

    python benchmarks/sweep_speed.py

It needs a GPU. One sweep is timed with torch already imported in the runner, as in an open TUI, and
one from the start of `compiletui run`. After each, the serial script takes the same number of
timing samples.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

BACKENDS = ("aot_eager", "cudagraphs", "inductor", "reduce-overhead")
BATCH, SIZE = 16, 128


def plain(samples: dict[str, list[tuple[int, int]]], folder: Path) -> None:
    """The serial script. `samples` says how many back-to-back and single steps each side runs."""
    import copy

    import torch
    import torchvision

    model = torchvision.models.resnet18().cuda().eval()
    x = torch.randn(BATCH, 3, SIZE, SIZE, device="cuda")
    torch.set_grad_enabled(False)
    exact = copy.deepcopy(model).double()(x.double())
    for name, counts in samples.items():
        torch.compiler.reset()
        how = {"mode": name} if name == "reduce-overhead" else {"backend": name}
        compiled = model if name == "eager" else torch.compile(model, **how)
        for _ in range(3):
            y = compiled(x)
        assert (y - exact).norm() / exact.norm() < 1e-2
        for function, (steps, lone) in zip((model, compiled), counts, strict=True):
            for _ in range(steps):
                function(x)
            for _ in range(lone):
                torch.cuda.synchronize()
                function(x)
        with torch.profiler.profile(record_shapes=True) as profile:
            for _ in range(5):
                compiled(x)
                torch.cuda.synchronize()
        profile.export_chrome_trace(str(folder / f"{name}.json"))


def main() -> None:
    from compiletui.profiling.runs import starting, store
    from compiletui.profiling.runs.request import Request
    from compiletui.tui.common.session import Session

    params = {"batch": (str(BATCH),), "size": (str(SIZE),)}
    request = Request(("resnet18",), backends=BACKENDS, params=params, device="cuda:0")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["COMPILETUI_HOME"] = scratch
        _empty_caches(f"{scratch}/open")
        with contextlib.closing(Session()) as session:
            session.probe(None, ())
            began = time.perf_counter()
            session.wait_for_torch(None)
            starting.follow(run := session.start(request))
            from_key = time.perf_counter() - began
        _compare("from an open TUI", from_key, run, f"{scratch}/first", target=0.5)
        _empty_caches(f"{scratch}/command")
        command = _seconds([sys.executable, "-m", *request.command().split()])
        _compare("compiletui run", command, store.find("last"), f"{scratch}/second", target=0.8)


def _compare(title: str, seconds: float, run: Any, folder: str, target: float) -> None:
    samples, sampling_us = {}, 0.0
    for cell in run.cells():
        sides = cell.timing.eager, cell.timing.backend
        samples[cell.plan.backend] = [
            (len(side.blocks_us) * side.steps_per_block, len(side.latencies_us)) for side in sides
        ]
        for side in sides:
            sampling_us += sum(side.blocks_us) * side.steps_per_block + sum(side.latencies_us)
    _empty_caches(folder)
    Path(folder).mkdir()
    serial = _seconds([sys.executable, __file__, "--plain", json.dumps(samples), folder])
    print(
        f"{title}: {seconds:.1f} s, of which {sampling_us / 1e6:.1f} s are samples; "
        f"the script: {serial:.1f} s; ratio {seconds / serial:.2f} (target {target})"
    )


def _empty_caches(folder: str) -> None:
    for name in ("COMPILETUI_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[name] = f"{folder}/{name.lower()}"


def _seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain:
        plain(json.loads(options.plain[0]), Path(options.plain[1]))
    else:
        main()
