"""A sound training job in which one bottleneck can be planted, and mended, for `bottlenecks.py`.

    python benchmarks/bottleneck_job.py [BOTTLENECK] [--device cuda] [--mend CODE] [--workers N]

With `--mend`, it times itself with and without following the advice of that code, and prints both
times. Without, it trains for ever. A comment names each line that advice may rightly point to.
"""

import argparse
import contextlib
import gc
import hashlib
import json
import os
import statistics
import time

import numpy as np
import torch
from torch import distributed, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bottleneck", nargs="?", default="")
parser.add_argument("--device", default="cpu")
parser.add_argument("--mend", help="the code of the advice to follow")
parser.add_argument("--workers", type=int, default=2, help="as many as the advice asks for")
options = parser.parse_args()
PLANTED, DEVICE, ON_GPU = options.bottleneck, options.device, options.device != "cpu"
CORES, WORDS = len(os.sched_getaffinity(0)), 512

# The sound step takes about 20 ms, on one core or on an H100.
BATCH, LENGTH, WIDTH, DEPTH = (48, 256, 2048, 4) if ON_GPU else (8, 32, 256, 2)
if PLANTED == "tiny-kernels":
    BATCH, LENGTH, WIDTH, DEPTH = 4, 16, 128, 32
elif PLANTED == "float32":
    BATCH = 16
elif PLANTED == "unfused-optimizer":
    BATCH, LENGTH, DEPTH = 2, 8, 8
SIGNAL = np.linspace(0, 1, 1_000_000)
VALUES = SIGNAL.tolist()
FILE = bytes(20_000_000)


class Sentences(Dataset):
    def __init__(self, is_mended):
        self.is_mended = is_mended
        self.words = torch.randint(1, WORDS, (1024, LENGTH))

    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        words = self.words[index % len(self.words)]
        if PLANTED == "few-workers":
            hashlib.sha512(memoryview(FILE)[: len(FILE) // BATCH]).digest()
        elif PLANTED == "slow-transform":
            words = words.roll(int(self.loudness()))
        elif PLANTED == "padding":
            words = words[: LENGTH - index % (LENGTH // 4)]
        return words

    def loudness(self):
        count, total = CORES * len(VALUES) // BATCH, 0.0
        if self.is_mended:
            return SIGNAL[:count] @ SIGNAL[:count]
        for value in VALUES[:count]:  # slow-transform
            total += value * value  # slow-transform
        return total


class Collator:
    def __init__(self, is_mended):
        self.is_mended = is_mended

    def __call__(self, rows):  # padding
        words = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        if PLANTED == "padding" and not self.is_mended:
            words = functional.pad(words, (0, 3 * LENGTH - words.shape[1]))  # padding
        elif PLANTED == "slow-collator":
            words = words.roll(sum(self.count_outliers() for _ in range(2 * CORES)))
        return words

    def count_outliers(self):
        if self.is_mended:
            return np.count_nonzero(SIGNAL > 0.9)
        return sum(value > 0.9 for value in VALUES)  # slow-collator


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(functional.gelu(self.up(self.norm(x))))  # float32, tiny-kernels


def mean_reward(is_mended):
    if is_mended:
        return SIGNAL.mean()
    total = 0.0
    for value in VALUES:  # python-loop
        total += value / len(VALUES)  # python-loop
    return total


def log_checksum():
    hashlib.sha512(FILE).digest()  # straggler


def build_model():
    with torch.device(DEVICE):
        blocks = (Block() for _ in range(DEPTH))
        model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS))
    if ON_GPU and PLANTED != "float32":
        model.bfloat16()
    return nn.parallel.DistributedDataParallel(model) if PLANTED == "straggler" else model


def build_loader(is_mended):
    workers = 2 if ON_GPU else 0
    if PLANTED == "few-workers":
        workers = options.workers if is_mended else 0
    elif PLANTED in ("slow-transform", "slow-collator"):
        workers = CORES
    settings = {"num_workers": workers, "collate_fn": Collator(is_mended), "pin_memory": ON_GPU}
    return DataLoader(Sentences(is_mended), BATCH, **settings)  # few-workers


def as_cuda_graph(train_on):
    held = torch.ones(BATCH, LENGTH, dtype=torch.long, device=DEVICE)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            train_on(held)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        train_on(held)

    def replay(words):
        held.copy_(words)
        graph.replay()

    return replay


def train(mend=None):
    """Yields after each step."""
    is_mended, model = mend is not None, build_model()
    uses_graph = is_mended and PLANTED == "tiny-kernels"
    settings = {"lr": 1e-5, "capturable": uses_graph}
    if is_mended or PLANTED != "unfused-optimizer":
        settings["fused"] = True
    optimizer = torch.optim.AdamW(model.parameters(), **settings)  # unfused-optimizer
    torch.set_float32_matmul_precision("high" if mend == "tf32-off" else "highest")
    autocast = contextlib.nullcontext()
    if mend == "low-precision-unused":
        autocast = torch.autocast(DEVICE, torch.bfloat16)
    if PLANTED == "unpinned":
        frames = torch.ones(64, 2**20, pin_memory=is_mended)

    def train_on(words):
        optimizer.zero_grad()
        with autocast:
            scores = model(words).flatten(0, 1)  # tiny-kernels
            losses = functional.cross_entropy(scores, words.flatten(), reduction="none")
        loss = losses.mean()
        if PLANTED == "unpinned":
            loss = loss * frames.to(DEVICE, non_blocking=is_mended).mean()  # unpinned
        loss.backward()  # tiny-kernels
        optimizer.step()  # unfused-optimizer
        return losses.detach()

    step = as_cuda_graph(train_on) if uses_graph else train_on
    gc.unfreeze()
    if is_mended and PLANTED == "garbage":
        gc.freeze()
    for words in build_loader(is_mended):  # few-workers
        losses = step(words.to(DEVICE, non_blocking=True))
        if PLANTED == "item":
            worst = []
            for position in losses.view(BATCH, LENGTH).T:
                worst.append(position.max() if is_mended else position.max().item())  # item
        elif PLANTED == "python-loop":
            mean_reward(is_mended)
        elif PLANTED == "garbage":
            gc.collect()  # garbage
        elif PLANTED == "straggler" and distributed.get_rank() == 1 and not is_mended:
            log_checksum()  # straggler
        yield


def step_us(mend):
    """The mean of a fixed number of steps, so that two ranks take the same."""
    steps = train(mend)

    def seconds_for(count):
        began = time.perf_counter()
        for _ in range(count):
            next(steps)
        if ON_GPU:
            torch.cuda.synchronize()
        return time.perf_counter() - began

    seconds_for(12)
    count = 200 if PLANTED == "tiny-kernels" else 32
    with contextlib.closing(steps):
        return seconds_for(count) / count * 1e6


def main():
    torch.set_num_threads(1)
    if PLANTED == "straggler":
        distributed.init_process_group("gloo")
    if options.mend is None:
        for _ in train():
            pass
    first, *mended, last = map(step_us, (None, options.mend, options.mend, None))
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps({"planted_us": (first + last) / 2, "mended_us": statistics.fmean(mended)}))


if __name__ == "__main__":
    main()
