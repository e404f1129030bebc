"""A GPT-style transformer. It has no dropout, whose check would take further compiles."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from compiletui.workloads.builders.layers import MLP, Attention
from compiletui.workloads.loader import Built


class Block(nn.Module):
    """A pre-norm transformer block: attention and an MLP, each with a residual connection."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(dim)
        self.attention = Attention(dim, heads, sdpa=True)
        self.mlp_norm = nn.LayerNorm(dim)
        self.mlp = MLP(dim)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        out: Tensor = x + self.mlp(self.mlp_norm(x))
        return out


class GPT(nn.Module):
    """A decoder-only language model that returns its cross-entropy loss."""

    def __init__(self, seq: int, dim: int, heads: int, layers: int, vocab: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab, dim)
        self.positions = nn.Embedding(seq, dim)
        self.blocks = nn.ModuleList(Block(dim, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)
        self.head = nn.Linear(dim, vocab, bias=False)

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        x = self.tokens(tokens) + self.positions(positions)
        for block in self.blocks:
            x = block(x)
        logits = self.head(self.norm(x))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def build(batch: int, seq: int, dim: int, heads: int, layers: int, vocab: int) -> Built:
    text = torch.randint(vocab, (batch, seq + 1))
    return GPT(seq, dim, heads, layers, vocab), (text[:, :-1].clone(), text[:, 1:].clone())
