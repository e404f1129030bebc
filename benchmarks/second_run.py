"""Times a repeated run against the first, and our warm compile against plain PyTorch's.

    python benchmarks/second_run.py                   # a small Llama on the CPU
    python benchmarks/second_run.py --device cuda:0   # one of 1.1 billion weights

It trains a Llama from transformers with `-b inductor`, three times: with empty caches, unchanged,
and after lines have been added above the model. It exits with 1 if a ratio misses its target, or if
the `lines` view has not followed the edit. CPU seconds are printed too, since they depend less on
what else the machine is doing.
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compiletui.profiling.capture.process import process_tree
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.sources.runs import RunSource

REPEAT_TARGET, COMPILE_TARGET = 0.55, 1.5
SMALL = {"layers": 4, "hidden": 128, "heads": 4, "vocabulary": 1000, "batch": 2, "tokens": 64}
LARGE = {"layers": 22, "hidden": 2048, "heads": 32, "vocabulary": 32000, "batch": 4, "tokens": 2048}

WORKLOAD = """
import torch

def logits_penalty(weight):
    return (weight[:64] @ weight[:64].T).square().mean()

def workload(device):
    import transformers

    config = transformers.LlamaConfig(
        hidden_size={hidden}, intermediate_size={hidden} * 11 // 4, num_hidden_layers={layers},
        num_attention_heads={heads}, num_key_value_heads=4, vocab_size={vocabulary},
        use_cache=False,
    )
    with device:
        model = transformers.LlamaForCausalLM(config)
    if device.type == "cuda":
        model.bfloat16()

    def loss(ids):
        return model(input_ids=ids, labels=ids).loss + logits_penalty(model.lm_head.weight)

    return loss, torch.randint({vocabulary}, ({batch}, {tokens}), device=device)
"""

PLAIN = """
import sys, time
import torch, torch._inductor.compile_fx
from llama import workload

device = torch.device(sys.argv[1])
loss, ids = workload(device)

def step(function):
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        value = function(ids)
    value.backward()
    value.item()

step(loss)
# The runner hashes torch's and Triton's files before any cell starts, so neither side counts it.
torch._inductor.codecache.torch_key()
if device.type == "cuda":
    torch._inductor.runtime.triton_compat.triton_key()
began = time.perf_counter()
step(torch.compile(loss))
print(time.perf_counter() - began)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and keep it")
    options = parser.parse_args()
    # The runner outlives the command for a moment, and its CPU time must still be counted.
    process_tree.adopt_orphans()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        return _measure(folder, options.device)


def _measure(folder: Path, device: str) -> int:
    os.environ |= {"COMPILETUI_HOME": f"{folder}/home", "COMPILETUI_CACHE": f"{folder}/cache"}
    os.environ.pop("TRITON_CACHE_DIR", None)
    file = folder / "llama.py"
    file.write_text(text := WORKLOAD.format(**(SMALL if device == "cpu" else LARGE)))
    first_s, _, _ = _run(file, device, "first")
    # Plain PyTorch has other cache keys, so it needs a first run of its own.
    _plain_compile_s(folder, device)
    second_s, run, second = _run(file, device, "unchanged")
    plain_s = _plain_compile_s(folder, device)
    file.write_text("# Three\n# new\n# lines.\n" + text)
    _, edited_run, edited = _run(file, device, "moved")

    assert second.compilation is not None
    warm_s = second.compilation.compile_s or 0.0
    repeat, compile_ratio = second_s / first_s, warm_s / plain_s
    before, after = _own_lines(run, second, file), _own_lines(edited_run, edited, file)
    has_followed = bool(before) and after == {line + 3: text for line, text in before.items()}
    print(f"repeated run / first run: {repeat:.2f} (target {REPEAT_TARGET})")
    print(
        f"warm compile_s {warm_s:.1f} s / plain PyTorch's {plain_s:.1f} s: "
        f"{compile_ratio:.2f} (target {COMPILE_TARGET})"
    )
    print(f"compiled time is on lines {sorted(before)}, and after the edit on {sorted(after)}")
    return int(repeat > REPEAT_TARGET or compile_ratio > COMPILE_TARGET or not has_followed)


def _run(file: Path, device: str, name: str) -> tuple[float, Run, Cell]:
    out = file.with_name(name)
    words = [file, "--train", "-p", "optimizer=adamw", "--device", device, "--out", out]
    if device != "cpu":
        words += ["-p", "autocast=bfloat16"]
    began, cpu_s = time.perf_counter(), _cpu_s()
    command = [sys.executable, "-m", "compiletui", "run", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - began
    run = Run(out)
    (cell,) = (cell for cell in run.cells() if cell.plan.backend == "inductor")
    assert cell.compilation is not None
    phases = json.dumps({phase: round(s, 1) for phase, s in cell.compilation.phases_s.items()})
    print(f"{name}: {seconds:.1f} s, {_cpu_s() - cpu_s:.1f} CPU seconds; {phases}", flush=True)
    return seconds, run, cell


def _cpu_s() -> float:
    """Of all descendants so far. It waits for those that are still ending."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _plain_compile_s(folder: Path, device: str) -> float:
    caches = {
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache/inductor",
        "TMPDIR": f"{folder}/cache/tmp",
    }
    command = [sys.executable, "-c", PLAIN, device]
    return float(subprocess.check_output(command, cwd=folder, env=os.environ | caches).split()[-1])


def _own_lines(run: Run, cell: Cell, file: Path) -> dict[int, str]:
    """The lines of the user's file that have time on the compiled side, with their text."""
    frame = RunSource(run).cell_view("lines", cell, "eager").frame
    own = frame[(frame.file == str(file)) & (frame.after_us > 0)]
    return dict(zip(map(int, own.line), own.text, strict=True))


if __name__ == "__main__":
    sys.exit(main())
