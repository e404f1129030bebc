"""A training script as people write one. Nothing in it knows of a profiler."""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F


class Block(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.n1, self.n2, self.qkv, self.out = (
            nn.LayerNorm(d),
            nn.LayerNorm(d),
            nn.Linear(d, 3 * d),
            nn.Linear(d, d),
        )
        self.up, self.down = nn.Linear(d, 4 * d), nn.Linear(4 * d, d)

    def forward(self, x):
        b, t, d = x.shape
        q, k, v = self.qkv(self.n1(x)).view(b, t, 3, d // 64, 64).permute(2, 0, 3, 1, 4)
        x = x + self.out(
            F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(b, t, d)
        )
        return x + self.down(F.gelu(self.up(self.n2(x))))


class Model(nn.Module):
    def __init__(self, d, layers, vocab):
        super().__init__()
        self.embed, self.blocks, self.head = (
            nn.Embedding(vocab, d),
            nn.ModuleList(Block(d) for _ in range(layers)),
            nn.Linear(d, vocab),
        )

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return F.cross_entropy(self.head(x).flatten(0, 1), ids.roll(-1, 1).flatten())


def main():
    p = argparse.ArgumentParser()
    for name, default in {
        "compile": "off",
        "wrap": "",
        "dim": 768,
        "layers": 4,
        "vocab": 32768,
        "batch": 16,
        "seq": 1024,
        "steps": 60,
        "accumulate": 2,
        "workers": 1,
        "save": 0,
    }.items():
        p.add_argument(f"--{name}", type=type(default), default=default)
    a = p.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = Model(a.dim, a.layers, a.vocab).to(device)
    if a.wrap:
        dist.init_process_group(
            "nccl" if device == "cuda" and os.environ["WORLD_SIZE"] == "1" else "gloo"
        )
        model = nn.parallel.DistributedDataParallel(model)
    if a.compile != "off":
        model = torch.compile(model, mode=a.compile)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    data = torch.utils.data.TensorDataset(
        torch.randint(a.vocab, (a.batch * a.steps * a.accumulate, a.seq))
    )
    times, last = [], time.perf_counter()
    on_gpu = device == "cuda"
    loader = torch.utils.data.DataLoader(data, a.batch, num_workers=a.workers, pin_memory=on_gpu)
    for i, (ids,) in enumerate(loader, 1):
        with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
            loss = model(ids.to(device, non_blocking=True))
        loss.backward()
        if i % a.accumulate == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            value = loss.item()
            if a.save and (len(times) + 1) % a.save == 0:
                torch.save(model.state_dict(), "checkpoint.tmp")
                os.replace("checkpoint.tmp", "checkpoint.pt")  # noqa: PTH105
            times.append(time.perf_counter() - last)
            last = time.perf_counter()
    print(f"script: median step {statistics.median(times) * 1e3:.2f} ms, loss {value:.4f}")


if __name__ == "__main__":
    main()
