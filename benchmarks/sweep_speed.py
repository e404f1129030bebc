"""A whole sweep with a cold cache, against a plain serial script that does the same.

    python benchmarks/sweep_speed.py

Needs a GPU. The script takes as many timing samples as the sweep did. The sweep is timed from the
start of its command, and from the request to a runner that has torch imported, as the TUI's has.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BACKENDS = ("aot_eager", "cudagraphs", "inductor", "reduce-overhead")
BATCH, SIZE = 16, 128


def plain(samples: dict[str, tuple[int, int, int]], folder: Path) -> None:
    """`samples` has each backend's steps of eager, steps of its own, and lone steps of each."""
    import copy

    import torch
    import torchvision

    model = torchvision.models.resnet18().cuda().eval()
    x = torch.randn(BATCH, 3, SIZE, SIZE, device="cuda")
    torch.set_grad_enabled(False)
    exact = copy.deepcopy(model).double()(x.double())
    for name, (eager_steps, steps, lone) in samples.items():
        torch.compiler.reset()
        how = {"mode": name} if name == "reduce-overhead" else {"backend": name}
        compiled = model if name == "eager" else torch.compile(model, **how)
        for _ in range(3):
            y = compiled(x)
        assert (y - exact).norm() / exact.norm() < 1e-2
        for function, count in ((model, eager_steps), (compiled, steps)):
            for _ in range(count):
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
    from compiletui.profiling.runs.runner import Runner

    params = {"batch": (str(BATCH),), "size": (str(SIZE),)}
    request = Request(("resnet18",), backends=BACKENDS, params=params, device="cuda:0")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["COMPILETUI_HOME"] = scratch
        os.environ["COMPILETUI_CACHE"] = f"{scratch}/open"
        with Runner() as runner:
            runner.probe()
            began = time.perf_counter()
            starting.follow(runner.start(request))
            from_key = time.perf_counter() - began
        os.environ["COMPILETUI_CACHE"] = f"{scratch}/command"
        command = _seconds([sys.executable, "-m", *request.command().split()])
        samples = {}
        for cell in store.find("last").cells():
            sides = cell.timing.eager, cell.timing.backend
            steps = [len(side.blocks_us) * side.steps_per_block for side in sides]
            samples[cell.plan.backend] = (*steps, len(sides[1].latencies_us))
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/plain"
        serial = _seconds([sys.executable, __file__, json.dumps(samples), scratch])
    print(f"plain script        {serial:5.1f} s")
    print(f"compiletui run      {command:5.1f} s  {command / serial:.2f} of it (target 0.8)")
    print(f"from an open TUI    {from_key:5.1f} s  {from_key / serial:.2f} of it (target 0.5)")


def _seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


if __name__ == "__main__":
    if sys.argv[1:]:
        plain(json.loads(sys.argv[1]), Path(sys.argv[2]))
    else:
        main()
