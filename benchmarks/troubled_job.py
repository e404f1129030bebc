"""A training job with evaluations and checkpoints, for `watch_troubles.py`.

    python benchmarks/troubled_job.py CASE [--device cuda] [--onset 800] [--steps 1800]

A trouble begins at the step `--onset`, and a comment names the line that its finding must have.
A case whose name begins with `sound` has none. Checkpoints go to the current folder.
"""

import argparse
import itertools
import os
import resource
import statistics
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Dataset

MIB = 2**20
ROOM = 2048 * MIB
"""What the job may allocate, so that it runs out soon."""
WIDTH, BATCH, LENGTH, CLASSES = 256, 8, 4, 10
EVALUATE_EVERY, SAVE_EVERY = 250, 400
GPU_WAIT_S = 0.008
"""The model is small, and each step sleeps for as long as the host would wait for a large one."""


class Samples(Dataset):
    def __init__(self, case: str, count: int, onset: int) -> None:
        self.case, self.count, self.first_troubled = case, count, onset * BATCH
        self.stored = torch.randn(997, LENGTH, WIDTH)
        self.archive = zlib.compress(os.urandom(64) * 40_000)
        self.hanging_disk = threading.Event()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        if index >= self.first_troubled:
            self.read_second_shard()
        number = index % len(self.stored)
        return self.stored[number] * 0.5, number % CLASSES

    def read_second_shard(self) -> None:
        if self.case == "slow-shard":
            for _ in range(4):
                zlib.decompress(self.archive)  # planted: slow-shard
        if self.case == "hanging-disk":
            self.hanging_disk.wait()  # planted: hanging-disk


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.drop, self.head = nn.Dropout(0.1), nn.Linear(WIDTH, CLASSES)
        self.pooling = "mean"

    def forward(self, tokens: Tensor) -> Tensor:  # planted: new-length
        hidden = self.up(tokens).tanh()  # planted: evaluation-graph
        hidden = self.drop(self.down(hidden))  # planted: evaluation-graph
        if self.pooling == "mean":  # planted: new-setting
            return self.head(hidden.mean(dim=1))
        return self.head(hidden.amax(dim=1))


class Job:
    def __init__(self, options: argparse.Namespace) -> None:
        self.case, self.onset, self.steps = options.case, options.onset, options.steps
        self.device, self.rank = torch.device(options.device), int(os.environ.get("RANK", 0))
        self.net = self.model = Net().to(self.device)
        if "RANK" in os.environ:
            distributed.init_process_group("gloo")
            self.model = nn.parallel.DistributedDataParallel(self.net)
        if self.case in ("new-length", "new-setting", "sound-compiled"):
            self.model = torch.compile(self.net, backend="aot_eager")
        self.optimizer = torch.optim.AdamW(self.net.parameters(), lr=1e-4)
        self.history, self.outputs, self.replay = [], [], deque(maxlen=200)
        self.total = torch.zeros((), device=self.device)
        self.drift = self.total.clone()

    def batches(self) -> Iterator[list[Tensor]]:
        has_epochs = self.case in ("sound-epochs", "sound-compiled")
        count = EVALUATE_EVERY * BATCH if has_epochs else self.steps * BATCH
        workers = int(self.case in ("slow-shard", "hanging-disk", "sound-epochs"))
        loader = DataLoader(Samples(self.case, count, self.onset), BATCH, num_workers=workers)
        while True:
            yield from loader

    def train(self) -> None:
        for step, (tokens, labels) in enumerate(itertools.islice(self.batches(), self.steps)):
            logits = self.model(self.shaped(tokens, step).to(self.device))
            loss = nn.functional.cross_entropy(logits, labels.to(self.device))
            loss.backward()
            if self.case == "kept-graph":
                probe = torch.ones(256, WIDTH, device=self.device)
                self.drift = self.net.up(probe).square().mean()
            if step >= self.onset:
                self.make_trouble(loss)
            self.optimizer.step()
            self.optimizer.zero_grad()
            if self.case == "sound-ragged":
                self.replay.append(tokens.to(self.device, copy=True))
            time.sleep(GPU_WAIT_S)
            if (step + 1) % EVALUATE_EVERY == 0:
                self.on_first_rank(self.evaluate)
            if (step + 1) % SAVE_EVERY == 0:
                self.on_first_rank(self.save)

    def shaped(self, tokens: Tensor, step: int) -> Tensor:
        if self.case == "sound-ragged":
            return tokens.repeat(1, 2, 1)[:, : 2 + step * 7919 % 7]
        if self.case == "new-length" and step >= self.onset:
            return tokens[:, 1:].contiguous()
        if self.case == "new-setting" and step == self.onset:
            self.net.pooling = "max"
        return tokens

    def make_trouble(self, loss: Tensor) -> None:
        if self.case == "growing-log":
            self.history += [loss.item()] * 20
            statistics.pstdev(self.history)  # planted: growing-log
        if self.case == "kept-outputs":
            attention = torch.ones(MIB // 8)
            self.outputs.append(attention)  # planted: kept-outputs
        if self.case == "kept-graph":
            self.total += self.drift  # planted: kept-graph
        if self.case == "stuck-rank" and self.rank == 1:
            threading.Event().wait()  # planted: stuck-rank
        if self.case == "evaluation-graph":
            self.net.eval()
            held_out = torch.ones(1024, LENGTH, WIDTH, device=self.device)
            self.outputs = [self.net(held_out) for _ in range(1000)]
        if self.case == "fragments":
            self.fragment()

    def fragment(self) -> None:
        """One large block is freed, cut into pieces, and every other piece is kept."""
        torch.empty(1600 * MIB, dtype=torch.uint8, device=self.device)
        pieces = [torch.empty(80 * MIB, dtype=torch.uint8, device=self.device) for _ in range(20)]
        del pieces[::2]
        torch.empty(600 * MIB, dtype=torch.uint8, device=self.device)  # planted: fragments

    def on_first_rank(self, work) -> None:
        if self.rank == 0:
            work()
        if distributed.is_initialized():
            distributed.barrier()

    @torch.no_grad()
    def evaluate(self) -> None:
        model = self.net if distributed.is_initialized() else self.model
        model.eval()
        sizes = [8 * BATCH] * 100 + [5]
        scores = [model(torch.randn(size, LENGTH, WIDTH, device=self.device)) for size in sizes]
        print("held out:", torch.cat(scores).mean().item(), flush=True)
        model.train()

    def save(self) -> None:
        torch.save([self.net.state_dict(), self.optimizer.state_dict()], "checkpoint.pt")
        time.sleep(4 if self.case in ("sound-plain", "sound-ranks") else 0.3)  # A slow disk.


def limit_memory(options: argparse.Namespace) -> None:
    if options.device == "cuda":
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(ROOM / total)
    elif options.case == "evaluation-graph":
        data_pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = data_pages * resource.getpagesize() + ROOM
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--onset", type=int, default=800)
    parser.add_argument("--steps", type=int, default=1800)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    limit_memory(options)
    Job(options).train()
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
