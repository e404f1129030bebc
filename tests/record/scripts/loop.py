"""A small training script, with switches for the things that real ones do."""

import argparse
import atexit
import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


class Block(nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block(8, 8) for _ in range(2))
        self.norm = nn.BatchNorm1d(8)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.norm(x)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * args.steps * args.accumulate

    def __getitem__(self, index):
        if args.load_ms and index % 4 == 0:
            time.sleep(args.load_ms / 1000)
        return torch.randn(8)


def save(*_):
    Path("checkpoint").write_text("half trained")


def fault(step):
    if step != args.at or rank != args.rank:
        return
    if args.fault == "raise":
        raise ValueError("bad batch")
    if args.fault == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if args.fault == "hang":
        Path("hanging").touch()
        time.sleep(600)


def train():
    loader = torch.utils.data.DataLoader(Samples(), 4, num_workers=args.workers)
    for index, batch in enumerate(loader, 1):
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        if index % args.accumulate == 0:
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            if rank == 0:
                print(f"loss {loss.item():.8f}")
            clock_ns[0] += 10**8
            fault(index // args.accumulate)
            if args.slow_ms and rank == args.rank and index >= args.slow_from:
                time.sleep(args.slow_ms / 1000)


parser = argparse.ArgumentParser()
defaults = {"steps": 5000, "accumulate": 1, "optimizers": 1, "workers": 0, "load-ms": 0.0}
defaults |= {"compile": "", "wrap": "", "fault": "", "at": 0, "rank": 0, "slow-ms": 0.0}
defaults |= {"slow-from": 0, "profile": 0, "steady": 0, "hf-token": ""}
for name, default in defaults.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
args = parser.parse_args()
print(args)

clock_ns = [0]
if args.steady:
    # Each step then takes a tenth of a second, however busy the machine is.
    real_ns, real_s = time.perf_counter_ns, time.monotonic
    time.perf_counter_ns = lambda: clock_ns[0] + real_ns() // 10**4
    time.monotonic = lambda: clock_ns[0] / 1e9 + real_s()

torch.manual_seed(0)
model, rank = Net(), int(os.environ.get("RANK", "0"))
if args.wrap:
    dist.init_process_group("gloo")
if args.wrap == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
if args.wrap == "fsdp":
    from torch.distributed.fsdp import fully_shard

    for module in (*model.blocks, model):
        fully_shard(module, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
if args.compile:
    model = torch.compile(model, backend=args.compile)
weights = list(model.parameters())
torch.manual_seed(rank)
optimizers = [torch.optim.SGD(weights[n :: args.optimizers], 0.01) for n in range(args.optimizers)]

helper = subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL)
with Path("pids").open("a") as pids:
    print(os.getpid(), helper.pid, file=pids)
atexit.register(helper.kill)
atexit.register(save)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(save()))
try:
    with torch.profiler.profile() if args.profile else contextlib.nullcontext():
        train()
finally:
    save()
