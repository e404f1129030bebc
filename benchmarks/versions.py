"""How often two versions of a script, timed as processes, get the right verdict.

    python benchmarks/versions.py [--runs 20] [--workers 2] [--slower 10] [--together 1]

A script against itself must be `noise` in 19 of 20 runs, and one whose edit makes it 10% slower
must be `slower` in 19 of 20. Every second run has a busy process for each core beside it. With
`--workers`, the loader's workers set the pace, and the edit slows them.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from compiletui import machine
from compiletui.profiling import speedup
from compiletui.profiling.runs import starting, store
from compiletui.profiling.runs.versions import comparing

SCRIPT = """
import sys, time, torch
from torch import nn
SLOWER = int(sys.argv[2]) / 100
def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6
    def __getitem__(self, index):
        if workers:
            # Reading goes on while a worker is stopped, and decoding does not.
            time.sleep(0.07 * (1 + SLOWER))
            spin(0.01 * (1 + SLOWER))
        # Beside workers the step is short, so that they set the pace under load too.
        return torch.randn(2 if workers else 128, 256)
workers = int(sys.argv[1])
torch.set_num_threads(1)
model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.GELU()) for _ in range(8)))
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
began = time.thread_time()
for x in torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=workers):
    model(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    spin(0 if workers else min(SLOWER * (time.thread_time() - began), 0.05))
    began = time.thread_time()
"""


@contextlib.contextmanager
def busy_cores(count: int) -> Iterator[None]:
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


def trial(number: int, workers: int, percent: int, together: int) -> speedup.Speedup:
    with tempfile.TemporaryDirectory() as name:
        script = Path(name) / "train.py"
        script.write_text(SCRIPT)
        command = sys.executable, str(script), str(workers)
        # The last word keeps the two commands from being the same.
        before, after = (*command, "0", "a"), (*command, str(percent), "b")
        with busy_cores(number % 2 * max(machine.usable_cores() // together, 1)):
            run = comparing.start(comparing.CompareRequest(before=before, after=after, steps=3))
            starting.follow(run)
        timing = run.cells()[1].timing
        assert timing is not None, run.cells()[1].state.error
        store.delete(run)
    return speedup.of(timing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--slower", type=int, default=0, help="a percentage")
    parser.add_argument("--together", type=int, default=1, help="how many runs go side by side")
    options = parser.parse_args()
    gains = []
    # The quiet runs go first, so that none is beside a loaded one.
    for numbers in (range(0, options.runs, 2), range(1, options.runs, 2)):
        with ProcessPoolExecutor(options.together) as pool:
            given = options.workers, options.slower, options.together
            for future in [pool.submit(trial, number, *given) for number in numbers]:
                gains.append(gain := future.result())
                print(f"{gain.value:.3f} [{gain.low:.3f}, {gain.high:.3f}]", end="  ", flush=True)
    verdicts = dict(Counter(str(gain.verdict) for gain in gains))
    print(f"\n{options.slower}% slower, {options.workers} workers: {verdicts}")


if __name__ == "__main__":
    main()
