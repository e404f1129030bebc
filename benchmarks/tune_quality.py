"""Whether `compiletui tune` finds the best recipe, and whether its code gives the time it reports.

    python benchmarks/tune_quality.py [--device cuda:0] [--warm] [CASE[=BUDGET]...]

The cases are llama, swin, convnext and resnet18, with a budget of 300 s by default.
Each tuning starts from an empty cache, unless --warm is given. The winners' code and their rivals
are then timed as plain scripts. It needs the device to itself, and transformers and timm. On the
CPU the models are smaller and run in float32. The targets:

- llama: 0.96 of the speed-up of the layers and the loss compiled, with fused AdamW;
- swin: 0.85 of the speed-up of reduce-overhead with fused AdamW, and with `swin=90`, 1.5x;
- convnext and resnet18: 0.97 of the best of torch.compile's three modes;
- every winner's code, pasted into a plain script, gives the reported step time within 5%.
"""

import argparse
import os
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from plain_scripts import WAIT_FOR_TURN, PlainScript, step_times_us

import compiletui

HERE = Path(__file__).parent
CASES = ("llama", "swin", "swin=90", "convnext", "resnet18")
MODES = ("default", "reduce-overhead", "max-autotune")
LARGE = "large"
"""The queue of the scripts that would not fit on one GPU together."""
PLAIN = """
import statistics, sys, time, torch
sys.path.insert(0, {folder!r})
import tune_models
# Without this, torch 2.11 compiles each autotuning choice twice, the second time one by one.
from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path
_set_triton_ptxas_path()
device = torch.device({device!r})
torch.manual_seed(0)
model, inputs = tune_models.{case}(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-6) if {trains} else None
{once}
def block(steps):
    began = time.perf_counter()
    for _ in range(steps):
        if {finishes_step}:
            optimizer.zero_grad()
{each_step}
        if {finishes_step}:
            output.backward()
            optimizer.step()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (time.perf_counter() - began) / steps
block(5)
{wait_for_turn}
steps = max(1, int(0.1 / block(2)))
print("median step", statistics.median(block(steps) for _ in range(30)) * 1e3, "ms")
"""
TRAINING_STEP = """model.train()
# In each step.
torch.compiler.cudagraph_mark_step_begin()
with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
    output = model(*inputs)
"""
INFERENCE_STEP = """model.eval()
# In each step.
torch.compiler.cudagraph_mark_step_begin()
with torch.no_grad():
    output = model(*inputs)
"""
BEST_LLAMA = f"""
for layer in model.llama.model.layers:
    layer.compile()
model.llama.loss_function = torch.compile(model.llama.loss_function)
optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
{TRAINING_STEP}"""
BEST_SWIN = f"""
optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
model = torch.compile(model, mode="reduce-overhead")
{TRAINING_STEP}"""
BY_HAND = {"llama": (BEST_LLAMA, 0.96), "swin": (BEST_SWIN, 0.85)}
"""Each recipe, and the share of its speed-up that a tuning must reach."""
SHORT_BUDGET_S, SHORT_SPEEDUP = 90, 1.5
"""Swin's target in a budget that is too short for a compile."""


def tune(case: str, device: str, budget: float) -> Any:
    """Returns the winner's row of the `tuning` view."""
    trains = case != "resnet18"
    params = {"optimizer": "adamw"} if trains else {}
    params |= {"autocast": "bfloat16"} if trains and device != "cpu" else {}
    workload = f"{HERE}/tune_models.py:{case}"
    allow = () if trains else ("freezing",)
    results = compiletui.tune(
        workload, params=params, train=trains, device=device, budget=budget, allow=allow
    )
    rows = results.view("tuning")
    shown = ["candidate", "status", "speedup", "wall_us", "repeats", "compile_s"]
    print(f"\n{case}\n{rows[shown].to_string(index=False)}\n{rows['code'][0]}", flush=True)
    return next(row for row in rows.itertuples() if row.winner)


def plain_scripts(case: str, device: str, code: str) -> list[PlainScript]:
    """The winner's code and its rivals."""
    if case in BY_HAND:
        codes = {"pasted": code, "eager": TRAINING_STEP, "by hand": BY_HAND[case][0]}
        queues = dict.fromkeys(codes, LARGE)
    else:
        step = INFERENCE_STEP if case == "resnet18" else TRAINING_STEP
        codes = {"pasted": code}
        codes |= {mode: f"model = torch.compile(model, mode={mode!r})\n{step}" for mode in MODES}
        queues = dict.fromkeys(codes, case) | {"max-autotune": f"autotuning {case}"}
    return [
        PlainScript(f"{case}, {name}", _around(case, device, text), queues[name])
        for name, text in codes.items()
    ]


def judge(case: str, winner: Any, times_us: dict[str, list[float]]) -> list[bool]:
    def us(name: str) -> float:
        return float(np.median(times_us[f"{case}, {name}"]))

    if case in BY_HAND:
        by_hand = us("eager") / us("by hand")
        title, ratio, least = (
            f"{winner.speedup:.2f}x over {by_hand:.2f}x",
            winner.speedup / by_hand,
            BY_HAND[case][1],
        )
    else:
        best_us = float(np.min([us(mode) for mode in MODES]))
        title, ratio, least = "the best mode over the winner", best_us / winner.wall_us, 0.97
    pasted = f"{case}: pasted {us('pasted'):.0f} us over reported {winner.wall_us:.0f} us"
    return [
        _is_met(f"{case}: {title}", ratio, least),
        _is_met(pasted, us("pasted") / winner.wall_us, 0.95, 1.05),
    ]


def _around(case: str, device: str, code: str) -> str:
    once, _, each_step = code.partition("# In each step.\n")
    return PLAIN.format(
        folder=str(HERE),
        device=device,
        case=case,
        trains=case != "resnet18",
        # A graph of the whole step holds its backward pass and its optimizer too.
        finishes_step=case != "resnet18" and "graphed_step" not in each_step,
        once=once,
        each_step=textwrap.indent(each_step, " " * 8),
        wait_for_turn=WAIT_FOR_TURN,
    )


def _is_met(title: str, ratio: float, least: float, most: float = float("inf")) -> bool:
    is_met = least <= ratio <= most
    target = f"{least} to {most}" if most < float("inf") else f"at least {least}"
    print(f"{title} = {ratio:.3f} (target {target}): {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE[=BUDGET]")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--warm", action="store_true")
    options = parser.parse_args()
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    winners, scripts, met = {}, [], []
    with tempfile.TemporaryDirectory() as scratch:
        for case, _, budget in (each.partition("=") for each in options.cases):
            budget_s, folder = float(budget or 300), f"{scratch}/{case}{budget}"
            caches = ("COMPILETUI_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
            os.environ |= {name: f"{folder}/{name}" for name in caches if not options.warm}
            winner = tune(case, options.device, budget_s)
            if case == "swin" and budget_s <= SHORT_BUDGET_S:
                met.append(_is_met(f"swin in {budget_s:g} s", winner.speedup, SHORT_SPEEDUP))
            else:
                winners[case] = winner
                scripts += plain_scripts(case, options.device, winner.code)
        times_us = step_times_us(scripts)
    met += [is_met for case, winner in winners.items() for is_met in judge(case, winner, times_us)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
