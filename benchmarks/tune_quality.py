"""Whether `compiletui tune` finds the best recipe, and whether its code gives the time it reports.

    python benchmarks/tune_quality.py [--device cuda:0] [--budget 300] [--warm] [CASE...]

The cases are llama, convnext, resnet18 and script. Each tuning starts from an empty cache, unless
--warm is given. It needs the device to itself, and transformers and timm. On the CPU the models are
smaller and run in float32. The targets:

- llama: 0.96 of the speed-up of the layers and the loss compiled, with fused AdamW;
- convnext and resnet18: 0.97 of the best of inductor, reduce-overhead and max-autotune;
- script: train.py tuned as a command is no slower than with its own `--compile default`, within
  the 2% by which processes differ;
- every winner's code, pasted into a plain script, gives the reported step time within 5%.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

import compiletui

HERE = Path(__file__).parent
MODES = ("inductor", "reduce-overhead", "max-autotune")
SMALL = ["--dim", "64", "--layers", "2", "--vocab", "256", "--batch", "2", "--seq", "32"]
PLAIN_RUNS = 3
PLAIN = """
import json, statistics, sys, time, torch
sys.path.insert(0, {folder!r})
import tune_models
device = torch.device({device!r})
torch.manual_seed(0)
model, inputs = tune_models.{case}(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-6) if {trains} else None
{once}
def block(steps):
    began = time.perf_counter()
    for _ in range(steps):
        if optimizer:
            optimizer.zero_grad()
{each_step}
        if optimizer:
            output.backward()
            optimizer.step()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (time.perf_counter() - began) / steps
block(5)
steps = max(1, int(0.1 / block(2)))
print(json.dumps(statistics.median(block(steps) for _ in range(30)) * 1e6))
"""
EAGER_LLAMA = """model.train()
# In each step.
with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
    output = model(*inputs)
"""
BEST_LLAMA = f"""
for layer in model.llama.model.layers:
    layer.compile()
model.llama.loss_function = torch.compile(model.llama.loss_function)
optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
{EAGER_LLAMA}"""


def tune_workload(case: str, device: str, budget: float) -> list[bool]:
    workload, trains = f"{HERE}/tune_models.py:{case}", case != "resnet18"
    params = {"optimizer": "adamw"} if trains else {}
    params |= {"autocast": "bfloat16"} if trains and device != "cpu" else {}
    options: dict[str, Any] = {"params": params, "train": trains, "device": device}
    winner = _winner(case, compiletui.tune(workload, budget=budget, **options))
    is_pasted_right = _judge_pasted(case, _pasted_us(case, device, winner.code), winner.wall_us)
    if case == "llama":
        eager_us, best_us = (_pasted_us(case, device, code) for code in (EAGER_LLAMA, BEST_LLAMA))
        title = f"llama: {winner.speedup:.2f}x over {eager_us / best_us:.2f}x"
        return [is_pasted_right, _judge(title, winner.speedup * best_us / eager_us, 0.96)]
    rivals = compiletui.run(workload, backends=MODES, profile=False, **options).view("summary")
    print(rivals[["backend", "status", "speedup", "wall_us"]].to_string(index=False))
    # Eager is CPU-bound in these cases, so speed-ups move with the host. Step times move less.
    best_us = rivals["wall_us"][rivals["speedup"].notna()].min()
    title = f"{case}: the best mode's {best_us:.0f} us over the winner's {winner.wall_us:.0f} us"
    return [is_pasted_right, _judge(title, best_us / winner.wall_us, 0.97)]


def tune_script(device: str, budget: float) -> list[bool]:
    script, arguments = HERE / "train.py", SMALL if device == "cpu" else []
    command = [sys.executable, script, *arguments, "--steps", "2000"]
    winner = _winner("script", compiletui.tune(command, budget=budget))
    text = _pasted_into(script.read_text(), winner.code)
    arguments = [*arguments, "--steps", "400" if device == "cpu" else "80"]
    pasted, default = [], []
    for _ in range(PLAIN_RUNS):
        pasted.append(_script_us(text, arguments))
        default.append(_script_us(script.read_text(), [*arguments, "--compile", "default"]))
    pasted_us, default_us = statistics.median(pasted), statistics.median(default)
    title = f"script: --compile default {default_us:.0f} us over the winner's {pasted_us:.0f} us"
    return [
        _judge(title, default_us / pasted_us, 0.98),
        _judge_pasted("script", pasted_us, winner.wall_us),
    ]


def _pasted_into(script: str, code: str) -> str:
    """Follows the code's comments, as a user would."""
    imports, once, *each_step = code.split("\n\n")
    if "cross_entropy =" in once:
        once = f"global cross_entropy\n{once}"
        script = script.replace("return F.cross_entropy(", "return cross_entropy(")
    script = script.replace("\n\nclass ", f"\n{imports}\n\nclass ", 1)
    script = script.replace("    data = ", textwrap.indent(once, " " * 4) + "\n    data = ")
    for lines in each_step:
        first_batch = "if (i - 1) % a.accumulate == 0:\n" + textwrap.indent(lines, " " * 4)
        autocast = "        with torch.autocast("
        script = script.replace(autocast, textwrap.indent(first_batch, " " * 8) + autocast)
    return script


def _winner(case: str, results: compiletui.Results) -> Any:
    rows = results.view("tuning")
    shown = ["candidate", "status", "speedup", "wall_us", "repeats", "compile_s"]
    print(f"\n{case}\n{rows[shown].to_string(index=False)}\n{rows['code'][0]}", flush=True)
    return next(row for row in rows.itertuples() if row.winner)


def _pasted_us(case: str, device: str, code: str) -> float:
    once, _, each_step = code.partition("# In each step.\n")
    text = PLAIN.format(
        folder=str(HERE),
        device=device,
        case=case,
        trains=case != "resnet18",
        once=once,
        each_step=textwrap.indent(each_step, " " * 8),
    )
    return float(json.loads(_output_of(text, []).splitlines()[-1]))


def _script_us(text: str, arguments: list[str]) -> float:
    return float(re.search(r"median step (\S+) ms", _output_of(text, arguments))[1]) * 1000


def _output_of(text: str, arguments: list[str]) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        file.write(text)
        file.flush()
        return subprocess.check_output([sys.executable, file.name, *arguments], text=True)


def _judge_pasted(case: str, pasted_us: float, reported_us: float) -> bool:
    title = f"{case}: pasted {pasted_us:.0f} us over reported {reported_us:.0f} us"
    return _judge(title, pasted_us / reported_us, 0.95, 1.05)


def _judge(title: str, ratio: float, least: float, most: float = float("inf")) -> bool:
    is_met = least <= ratio <= most
    target = f"{least} to {most}" if most < float("inf") else f"at least {least}"
    print(f"{title} = {ratio:.3f} (target {target}): {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=["llama", "convnext", "resnet18", "script"])
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--warm", action="store_true")
    options = parser.parse_args()
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    met = []
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            caches = ("COMPILETUI_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
            os.environ |= {name: f"{scratch}/{name}" for name in caches if not options.warm}
            if case == "script":
                met += tune_script(options.device, options.budget)
            else:
                met += tune_workload(case, options.device, options.budget)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
