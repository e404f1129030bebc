import os

import torch
from torch import nn


def leaky(api_key: str, hub_token=os.environ.get("HF_TOKEN")):  # noqa: B008
    """It prints its secrets and far too much else, and is recompiled for a text that it holds."""
    print("first", api_key, hub_token)
    print(f"lengths {len(api_key)} {len(hub_token)}")
    for _ in range(5000):
        print("." * 999)
    print("last")

    def step(x, label):
        return x + 1 if label == "a" else x * 2

    x = torch.randn(8)
    return step, [(x, "".join(reversed("1lebaL pUedaM"))), (x, "train")]


def failing():
    raise ValueError(f"{'.' * 380} {os.environ['HF_TOKEN']}")


class Looping(nn.Module):
    """It reads its settings without naming them."""

    def __init__(self):
        super().__init__()
        self.gains = {"first": 1.3, "second": 1.1}
        self.about = {"owner": "".join(reversed("renwO pUedaM")), "password": "swordfish"}

    def forward(self, x):
        for gain in self.gains.values():
            x = x * (gain if torch.compiler.is_compiling() else 1.0)
        return x * len(self.about)


def looping():
    return Looping(), (torch.randn(8),)
