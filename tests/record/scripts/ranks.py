"""Jobs on two ranks, each of which runs well by itself. The first argument chooses one."""

import sys
import traceback

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = int(sys.argv[-1]) if "--steps" in sys.argv else 100_000


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.second(self.first(x).tanh())


class DeepSpeedEngine(nn.Module):
    """Like ZeRO's, it keeps books in `forward`, and steps each parameter group by itself."""

    def __init__(self, module):
        super().__init__()
        self.module, self.calls = module, 0
        self.optimizer = torch.optim.AdamW([{"params": [each]} for each in module.parameters()])

    def forward(self, x):
        self.calls += 1
        print("engine call", self.calls)
        return self.module(x)

    def step(self):
        groups = self.optimizer.param_groups
        for group in groups:
            dist.all_reduce(group["params"][0].grad)
            self.optimizer.param_groups = [group]
            self.optimizer.step()
        self.optimizer.param_groups = groups


def train(model, optimizer, call=None):
    for _ in range(STEPS):
        x = torch.randn(4, 8)
        loss = call(x) if call else (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        model.zero_grad()
        if dist.get_rank() == 0:
            print(f"loss {loss.item():.8f}")


def first_rank_evaluates():
    """It then trains as Lightning does, through a `forward` that is redirected for one call."""
    net = Net()
    model = DistributedDataParallel(net)
    if dist.get_rank() == 0:
        with torch.no_grad():
            for _ in range(8):
                net(torch.ones(4, 8))

    def call(x):
        usual = net.forward

        def training_step(x, index):
            net.forward = usual
            return (net(x) - x).square().mean()

        net.forward = training_step
        return model(x, 0)

    train(model, torch.optim.AdamW(model.parameters()), call)


def uneven_replies():
    model = Net()
    with torch.no_grad():
        for request in range(STEPS):
            # At first every step communicates, so the ranks begin in step.
            for _ in range(1 if request < 12 else 4 + 3 * dist.get_rank()):
                model(torch.ones(4, 8))
            dist.all_gather_object([None, None], request)


def zero():
    engine = DeepSpeedEngine(Net())
    train(engine, engine)


def replay_fails():
    """Only in the check's replays, and only on rank 1: before or after the collective."""

    class Fragile(Net):
        def forward(self, x):
            fail("before")
            total = x.detach().clone()
            dist.all_reduce(total)
            fail("after")
            return super().forward(total)

    @torch.compiler.disable
    def fail(when):
        is_replay = any(
            "observer.py" in f.f_code.co_filename for f, _ in traceback.walk_stack(None)
        )
        if when == sys.argv[2] and is_replay and dist.get_rank() == 1:
            raise ValueError("not again")

    model = Fragile()
    train(model, torch.optim.SGD(model.parameters(), 0.01))


dist.init_process_group("gloo")
torch.manual_seed(0)
globals()[sys.argv[1]]()
