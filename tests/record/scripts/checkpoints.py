"""Resumes, and saves in every way that scripts do: from C++, from Rust, and from a thread."""

import os
import shutil
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn

WRONG = float(os.environ.get("WRONG", "0"))


class Off(nn.Module):
    def forward(self, x):
        return x * (1 + WRONG * torch.compiler.is_compiling())


def save_slowly(step):
    with Path("slow.txt").open("w", buffering=1) as file:
        print("begun", file=file)
        time.sleep(0.3)
        print("ended", step, file=file)


def save(step):
    torch.save({"model": model.state_dict(), "step": step}, "last.pt")
    save_file(model.state_dict(), "best.safetensors")
    Path("out/partial").mkdir(parents=True)
    shutil.copy("last.pt", "out/partial")
    Path("out/partial").rename(f"out/checkpoint-{step:06}")
    for old in sorted(Path("out").iterdir())[:-2]:
        shutil.rmtree(old)


if "RANK" in os.environ:
    dist.init_process_group("gloo")
model = nn.Sequential(nn.Linear(8, 8), Off(), nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters())
step = torch.load("last.pt")["step"] if Path("last.pt").exists() else 0
print("start at", step)
saving = threading.Thread()
while step < int(sys.argv[1]):
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    step += 1
    if step % 2 == 0 and os.environ.get("RANK", "0") == "0":
        save(step)
    if not saving.is_alive():
        saving = threading.Thread(target=save_slowly, args=(step,))
        saving.start()
    if dist.is_initialized():
        dist.barrier()
        assert torch.load("last.pt")["step"] == step - step % 2, "the ranks see other files"
        dist.barrier()
