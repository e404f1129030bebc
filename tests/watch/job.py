"""A small real job. It runs for `--steps`, or until the file `stop` exists."""

import argparse
import gc
import itertools
import os
import random
import sys
import time
import weakref
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
for name, default in {"steps": 0, "workers": 0, "code": 0, "token": "", "trouble": ""}.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
parser.add_argument("--compile", choices=["model", "in-place", "step"])
options = parser.parse_args()
RANK = int(os.environ.get("RANK", "0"))


class Rows(torch.utils.data.Dataset):
    def __init__(self):
        self.cache = {}

    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        if options.trouble == "leaks":
            time.sleep(0.002)
            self.cache[index] = os.urandom(2**15)
        return torch.randn(16) + random.random()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.last = nn.Linear(16, 64), nn.Dropout(), nn.Linear(64, 1)
        self.scale, self.is_greedy = "plain", False

    def forward(self, x):
        hidden = self.drop(self.first(x).relu())
        if self.is_greedy:
            hidden = torch.empty(2**60, dtype=torch.uint8)
        if self.scale == "double":
            hidden = hidden * 2
        return self.last(hidden).square().mean()


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)


def is_freed(reference):
    """Another thread may be looking at the frame that had it."""
    deadline = time.monotonic() + 60
    while reference() and time.monotonic() < deadline:
        time.sleep(0.01)
    return reference() is None


def train():
    net = model = Net()
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(net)
    if options.compile == "model":
        model = torch.compile(model, backend="eager")
    if options.compile == "in-place":
        model.compile(backend="eager")
    optimizer = torch.optim.AdamW(net.parameters())

    def update(batch):
        loss = model(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    if options.compile == "step":
        update = torch.compile(update, backend="eager")
    loader = torch.utils.data.DataLoader(Rows(), 4, shuffle=True, num_workers=options.workers)
    losses, kept = [], []
    for step, batch in enumerate(itertools.islice(loader, options.steps or None)):
        if step == 20:
            net.scale = "double"
        net.is_greedy = options.trouble == "memory" and step == 25
        if options.trouble == "stall" and step == 30 and RANK == 1:
            wait_for("go-on")
        if options.trouble == "leaks":
            kept.append(torch.ones(2**15))
        losses.append(update(batch))
        if not options.steps:
            time.sleep(0.003)
            stop = torch.tensor(int(Path("stop").exists()))
            if dist.is_initialized():
                dist.all_reduce(stop)
            if stop:
                break
    torch.save(model.state_dict() if options.compile or dist.is_initialized() else net, "model.pt")
    Path(f"losses-{RANK}.txt").write_text(repr(losses))
    gc.disable()
    gc.collect()  # Compiling leaves cycles. One of the watcher's would outlast this.
    return weakref.ref(net)


if __name__ == "__main__":
    import torch._dynamo  # An optimizer would import it, which leaves the caller in a cycle.

    torch.manual_seed(RANK)
    random.seed(RANK)
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
    reference = train()
    if options.compile == "in-place":
        gc.collect()  # Torch has put such a model in a cycle.
    freed, compiles = is_freed(reference), dict(torch._dynamo.utils.counters["stats"])
    print(f"freed: {freed}, compiles: {compiles}, next: {random.random()} {torch.rand(1)}")
    if dist.is_initialized():
        dist.destroy_process_group()
    sys.exit(options.code)
