"""Follows `slow-compile` on a deep transformer, and compares the cold compiles and the steps."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from compiletui.profiling import speedup
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.sources.runs import RunSource

COMPILE_TARGET = 1 / 3
STEP_TARGET = 1.05
WORKLOAD = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        heads = self.qkv(self.first(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(nn.functional.gelu(self.up(self.second(x))))

def workload():
    blocks = (Block({width}) for _ in range({blocks}))
    return nn.Sequential(nn.Linear(16, {width}), *blocks), torch.randn(4, 64, 16)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--blocks", type=int, default=32)
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "deep.py")
        # Precompiled headers outlast `--cold`, so the first side must not be the one to build them.
        file.write_text(WORKLOAD.format(blocks=1, width=options.width))
        _run(file, "inductor", options.device, "headers")
        file.write_text(WORKLOAD.format(blocks=options.blocks, width=options.width))
        run, whole = _run(file, "inductor", options.device, "whole")
        found = RunSource(run).cell_view("findings", whole, "eager").frame.set_index("code")
        finding = found.loc["slow-compile"]
        print(f"{finding['message']} {finding['advice']}")
        _, cured = _run(file, str(finding["try_backend"]), options.device, "cured")
        (before_s, before_gain), (after_s, after_gain) = _figures(whole), _figures(cured)
    # Each side was timed in turn with eager, so the host's speed cancels out of the step's ratio.
    compile_ratio, step_ratio = after_s / before_s, before_gain / after_gain
    print(f"cold compile, after over before: {compile_ratio:.2f} (target {COMPILE_TARGET:.2f})")
    print(f"step, after over before: {step_ratio:.2f} (target {STEP_TARGET})")
    return int(compile_ratio > COMPILE_TARGET or step_ratio > STEP_TARGET)


def _run(file: Path, backend: str, device: str, name: str) -> tuple[Run, Cell]:
    out = file.with_name(name)
    words = [str(file), "--train", "-b", backend, "--device", device, "--out", str(out)]
    words += ["--cold", "--jobs", "1", "--no-profile"]
    command = [sys.executable, "-m", "compiletui", "run", *words]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    run = Run(out)
    return run, next(cell for cell in run.cells() if cell.plan.backend == backend)


def _figures(cell: Cell) -> tuple[float, float]:
    """Its compile time, and its speed-up over eager."""
    assert cell.compilation is not None
    assert cell.compilation.compile_s is not None
    assert cell.timing is not None
    compile_s, gain = cell.compilation.compile_s, speedup.of(cell.timing)
    interval = f"[{gain.low:.2f}, {gain.high:.2f}]"
    print(f"{cell.plan.backend}: compiled in {compile_s:.1f} s, {gain.value:.2f}x {interval}")
    return compile_s, gain.value


if __name__ == "__main__":
    sys.exit(main())
