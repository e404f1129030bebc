"""What `compiletui watch` costs a step, and what a profile leaves behind. It takes four minutes.

    python benchmarks/watch_cost.py --device cuda:0 [--seconds 120] [--job launches|train]

The targets: at most 1% on the step, and at most 2% more after a profile. There are two jobs: one
that is bound by its launches, with a step of about 10 ms, and the model and loop of train.py.

Two processes differ by more than 1%, so the cost is measured inside one. Its steps take turns with
and without our hooks, and a plain step counts only if our thread slept meanwhile. A profile
cannot be undone, so its effect is measured against a twin process that is never watched.
Each figure has half of its 95% interval beside it.
"""

import argparse
import atexit
import bisect
import contextlib
import itertools
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # An optimizer would import it, in the twin too.
import train
from torch import nn

from compiletui.profiling.capture.inject import watching
from compiletui.profiling.capture.targets.script.stacks import slow
from compiletui.profiling.records.watch.folder import RUN_VARIABLE
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.watching import starting
from compiletui.profiling.runs.watching.asking import ask_for_profile
from compiletui.profiling.runs.watching.reading import WatchedRun

Step = Callable[[], None]
CHUNK_STEPS = 24
HICCUP = 1.5
"""A step counts as at most this many times its neighbours' median."""
EARLY_WAKE_S = 0.008
HOOKED = (
    (torch.autograd, "backward"),
    (torch.optim.AdamW, "step"),
    (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"),
)
AWAKE: list[tuple[float, float]] = []
"""When our thread ended and began each turn."""


def launches(device: torch.device) -> tuple[nn.Module, Step]:
    layers = ((nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU()) for _ in range(32))
    model = nn.Sequential(*itertools.chain(*layers)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    batches = iter(torch.utils.data.DataLoader(torch.ones(1, 64).expand(10**7, 64), 8))

    def step() -> None:
        loss = model(next(batches).to(device)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return model, step


def of_train(device: torch.device) -> tuple[nn.Module, Step]:
    on_gpu = device.type == "cuda"
    width, vocabulary, batch, length = (768, 32768, 16, 1024) if on_gpu else (64, 256, 2, 32)
    model = train.Model(width, 4, vocabulary).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    data = torch.utils.data.TensorDataset(torch.randint(vocabulary, (1, length)).expand(10**7, -1))
    batches = iter(torch.utils.data.DataLoader(data, batch, num_workers=1, pin_memory=on_gpu))

    def step() -> None:
        for (ids,) in itertools.islice(batches, 2):
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
                loss = model(ids.to(device, non_blocking=True))
            loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return model, step


JOBS = {"launches": launches, "train": of_train}
SECONDS = {"launches": 90.0, "train": 45.0}
"""For the cost. On a shared host, a quarter of these left margins wider than the target."""


def timed(step: Step, count: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - began) / count


def serve_as_twin(connection: Connection, device: torch.device) -> None:
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)
    while name := connection.recv():
        step = JOBS[name](device)[1]
        timed(step, 10)
        connection.send(None)
        while count := connection.recv():
            connection.send(timed(step, count))


def note_when_awake() -> None:
    real = slow.moments

    def moments(stopped: Any) -> Iterator[float]:
        for elapsed_us in real(stopped):
            began = time.perf_counter() - EARLY_WAKE_S
            yield elapsed_us
            AWAKE.append((time.perf_counter(), began))

    slow.moments = moments


def was_asleep(began: float, ended: float) -> bool:
    following = bisect.bisect(AWAKE, (began,))
    return following < len(AWAKE) and AWAKE[following][1] > ended


def mean_and_margin(values: list[float]) -> tuple[float, float]:
    """The margin is half of a 95% interval."""
    return statistics.fmean(values), 2 * statistics.stdev(values) / math.sqrt(len(values))


def cost(model: nn.Module, step: Step, plain: list[Any], seconds: float) -> tuple[float, ...]:
    """The plain step in seconds, and the ratio of a watched one to it, with its margin."""
    places = (*HOOKED, (model, "_compiled_call_impl"))
    sides = {True: [getattr(*place) for place in places], False: [*plain, None]}
    chunks, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        chunks.append([])
        for is_watched in (True, False, False, True) * (CHUNK_STEPS // 4):
            for place, value in zip(places, sides[is_watched], strict=True):
                setattr(*place, value)
            began = time.perf_counter()
            chunks[-1].append((is_watched, began, timed(step)))
    ratios, plains = [], []
    for chunk in chunks:
        usual = statistics.median(s for _, _, s in chunk)
        longest = HICCUP * usual
        watched = [min(s, longest) for is_watched, _, s in chunk if is_watched]
        # Choosing by a step's own length would keep the short ones, which meet fewer wakings.
        quiet = [min(s, longest) for on, at, s in chunk if not on and was_asleep(at, at + usual)]
        if quiet:
            plains.append(statistics.fmean(quiet))
            ratios.append(1 + (statistics.fmean(watched) - plains[-1]) / usual)
    return statistics.median(plains), *mean_and_margin(ratios)


def our_threads_time_s() -> float:
    (thread,) = (each for each in threading.enumerate() if each.name == "compiletui")
    return time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    """For this process and its children. The cores of a shared host differ in speed."""
    cores = os.sched_getaffinity(0)

    def allow(allowed: set[int]) -> None:
        for pid in (os.getpid(), *(each.pid for each in multiprocessing.active_children())):
            for thread in Path(f"/proc/{pid}/task").glob("*"):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), allowed)

    allow({max(cores)})
    try:
        yield
    finally:
        allow(cores)


def against_twin(step: Step, twin: Connection, seconds: float) -> tuple[float, float]:
    """Blocks of three steps, in turns. The outer tenths of the ratios are clipped."""
    ratios, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline or len(ratios) < 10:
        twin.send(3)
        theirs = twin.recv()
        ratios.append(timed(step, 3) / theirs)
    low, *_, high = statistics.quantiles(ratios, n=10)
    return mean_and_margin([min(max(ratio, low), high) for ratio in ratios])


def profile(run: Run, step: Step) -> Path:
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(ask_for_profile, run)
        while not asked.done():
            step()
    return next(asked.result().path.rglob("trace.json.gz"))


def say(name: str, text: str, is_met: bool) -> bool:
    print(f"{name:9} {text}: {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def measure(name: str, options: Any, run: Run, plain: list[Any], twin: Connection) -> list[bool]:
    from compiletui.profiling.trace.read.reader import read_trace

    twin.send(name)
    model, step = JOBS[name](options.device)
    timed(step, 10)
    twin.recv()
    timed(step, 10)
    seconds, before_s = options.seconds or SECONDS[name], our_threads_time_s()
    step_s, ratio, margin = cost(model, step, plain, seconds)
    share = (our_threads_time_s() - before_s) / seconds
    print(f"{name:9} our thread takes {share:.2%} of a core", flush=True)
    text = f"a step of {step_s * 1e3:.2f} ms takes {ratio - 1:+.2%} ± {margin:.2%} watched"
    met = [say(name, text, ratio <= 1.01)]
    # A job with a loader's worker and a pinning thread would be starved on one core.
    pinned = on_one_core if name == "launches" else contextlib.nullcontext
    with pinned():
        before, before_margin = against_twin(step, twin, seconds / 3)
    traces = [profile(run, step)]
    with pinned():
        after, after_margin = against_twin(step, twin, seconds / 3)
    margin = math.hypot(before_margin / before, after_margin / after)
    text = f"after a profile it takes {after / before - 1:+.2%} ± {margin:.2%}"
    met.append(say(name, text, after / before <= 1.02))
    traces.append(profile(run, step))
    twin.send(0)
    first, second = (read_trace(trace) for trace in traces)
    work = "kernels" if second.on_gpu else "operators"
    lost = [each for each in first.warnings + second.warnings if each.code == "kernels-missing"]
    is_whole = second.on_gpu == (options.device.type == "cuda") and not lost
    text = f"two profiles have {len(first.timed)} and {len(second.timed)} {work}"
    text += "".join(f"; {each.message}" for each in lost)
    return [*met, say(name, text, is_whole and len(first.timed) == len(second.timed))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--seconds", type=float, help="for each job's cost")
    parser.add_argument("--job", choices=JOBS, action="append")
    options = parser.parse_args()
    torch.set_num_threads(1)
    twin, its_end = multiprocessing.Pipe()
    spawning = multiprocessing.get_context("spawn")
    process = spawning.Process(target=serve_as_twin, args=(its_end, options.device))
    process.start()
    its_end.close()
    atexit.register(process.terminate)
    torch.optim.AdamW([torch.ones(1)])  # Torch wraps a class's `step` for its first instance.
    plain = [getattr(*place) for place in HOOKED]
    note_when_awake()
    with tempfile.TemporaryDirectory() as home:
        os.environ["COMPILETUI_HOME"] = home
        with starting.opened(starting.WatchRequest((sys.executable, __file__))) as run:
            os.environ[RUN_VARIABLE] = str(run.folder.path)
            watching.attach()
            met = [measure(name, options, run, plain, twin) for name in options.job or JOBS]
            for warning in WatchedRun(run).read().ranks[0].events.warnings:
                print(f"warning: {warning.message}")
    twin.send("")
    process.join()
    sys.exit(not all(itertools.chain(*met)))


if __name__ == "__main__":
    main()
