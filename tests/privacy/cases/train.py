"""It holds and shows secrets in every way, and is wrong when compiled. Use: --pw MadeUpInDoc"""

import argparse
import os
import sys
import threading

import torch
from torch import nn

config = {"scale": 1.3, "db": {"password": "MadeUpInSource"}, "hub": os.environ["HF_TOKEN"]}
print(config, sys.argv[1:], os.environ["HF_TOKEN"])
assert "--pw" not in sys.argv or len(sys.argv[sys.argv.index("--pw") + 1]) > len("***")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.config, self.layer = config, nn.Linear(32, 1)
        self.arguments = argparse.Namespace(words=sys.argv, gain=1.0)
        self.note = "".join(reversed("eton a pUedaM"))
        self.lock = threading.Lock()

    def forward(self, x):
        with torch.profiler.record_function(self.config["hub"]):
            y = self.layer(x) * self.arguments.gain
        return y * (self.config["scale"] if torch.compiler.is_compiling() else 1.0)

    def upload(self):
        return self.note, self.arguments.words


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in range(100000):
    model(torch.randn(16, 32)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
