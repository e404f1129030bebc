"""A training script whose loss, optimizer or later graph is wrong when compiled, if asked.

    python benchmarks/planted.py [--faults loss,optimizer,shape,hook,evaluation] [--seed 0]

`benchmarks/check_coverage.py` and the tests record it.
"""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", default="")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
FAULTS = options.faults.split(",")
LATER = 16 + options.seed % 8


def scale(fault: str) -> float:
    return 1.2 if fault in FAULTS and torch.compiler.is_compiling() else 1.0


class Layer(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = super().forward(x).tanh()
        if not self.training:
            return x + y * scale("evaluation")
        return x + (y if len(x) == 8 else y * scale("shape"))


class Descent(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self) -> None:
        for weight in self.param_groups[0]["params"]:
            weight.sub_(weight.grad, alpha=1e-3 * scale("optimizer"))


def squared_error(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return (output - target).square().mean() * scale("loss")


torch.manual_seed(options.seed)
model = nn.Sequential(Layer(16, 16), Layer(16, 16))
optimizer = Descent(model.parameters(), {})
for step in range(10**6):
    if step == LATER and "hook" in FAULTS:
        # Dynamo does not guard on hooks, so the graph goes on without it.
        model[0].register_forward_hook(lambda _, __, output: output * 0.8)
    batch = torch.randn(8 if step < LATER else 12, 16)
    if "hook" in FAULTS:
        batch = batch[:8]
    squared_error(model(batch), batch.flip(1)).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step >= LATER and step % 2:
        with torch.no_grad():
            model.eval()(torch.randn(8, 16))
        model.train()
