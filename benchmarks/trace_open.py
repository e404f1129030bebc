"""How long a large trace takes to open, and in how much memory, against `json.load`.

    python benchmarks/trace_repeat.py TRACE 100 /tmp/small.json
    python benchmarks/trace_repeat.py TRACE 1000 /tmp/large.json
    python benchmarks/trace_open.py /tmp/small.json /tmp/large.json

Each figure is a whole `compiletui report --view kernels`, Python's start included. Memory is the
sum of the peaks of all its processes, which is more than they ever hold at once. It needs Linux,
room for two more copies of the large file, and five times its size in memory for `json.load`.

Start-up is the same command on a trace of one kernel. With sixteen cores or more, start-up is most
of a second opening, and each decoder process adds its own memory. So only reading is judged there.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_BLOCK = 1 << 24
_MANY_CORES = 16
_ONE_KERNEL = '{"traceEvents": [{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 1}]}'


@dataclass(frozen=True)
class Cost:
    """The wall time, CPU time and peak memory of one command."""

    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(arguments: list[str], cache: Path) -> Cost:
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"COMPILETUI_CACHE": str(cache)},
    )
    worker_peaks: dict[str, int] = {}
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        worker_peaks |= _children_peaks(process.pid)
        time.sleep(0.02)
    seconds = time.perf_counter() - began
    _, process.returncode, usage = ended
    if process.returncode:
        sys.exit(f"{arguments} failed")
    kibibytes = usage.ru_maxrss + sum(worker_peaks.values())
    return Cost(seconds, usage.ru_utime + usage.ru_stime, kibibytes * 1024 / 1e6)


def _children_peaks(pid: int) -> dict[str, int]:
    peaks = {}
    with suppress(OSError, IndexError):  # Any of them may end while we look.
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            peaks[child] = int(
                Path(f"/proc/{child}/status").read_text().split("VmHWM:")[1].split()[0]
            )
    return peaks


def report(trace: Path, cache: Path) -> Cost:
    return measure(["-m", "compiletui", "report", str(trace), "--view", "kernels"], cache)


def on_one_line(source: Path, target: Path) -> Path:
    with source.open("rb") as text, target.open("wb") as copy:
        while block := text.read(_BLOCK):
            copy.write(block.replace(b"\n", b""))
    return target


def with_one_damaged_event(source: Path, target: Path) -> Path:
    middle = source.stat().st_size // 2
    with source.open("rb") as text, target.open("wb") as copy:
        while block := text.read(_BLOCK):
            if text.tell() - len(block) <= middle < text.tell():
                block = block.replace(b'"name": "', b'"name": "C:\\dir "quoted" ', 1)
            copy.write(block)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("small", type=Path, help="a plain trace of about 100 MB")
    parser.add_argument("large", type=Path, help="the same, ten times as long")
    files = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        cache, copy = Path(scratch), Path(scratch, "copy.json")
        loading = "import json, sys; json.load(open(sys.argv[1]))"
        copy.write_text(_ONE_KERNEL)
        costs = {
            "json.load": measure(["-c", loading, str(files.large)], cache),
            "start-up": min((report(copy, cache) for _ in range(3)), key=lambda cost: cost.seconds),
            "small": report(files.small, cache),
            "first": report(files.large, cache),
            "second": report(files.large, cache),
            "one line": report(on_one_line(files.large, copy), cache),
            "damaged": report(with_one_damaged_event(files.large, copy), cache),
        }

    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, load average {os.getloadavg()[0]:.1f}")
    for name, cost in costs.items():
        print(
            f"{name:10}{cost.seconds:7.2f} s {cost.cpu_seconds:7.2f} s CPU {cost.megabytes:6.0f} MB"
        )
    first, baseline = costs["first"], costs["json.load"].seconds
    if cores >= _MANY_CORES:
        reading = first.seconds - costs["start-up"].seconds
        targets = [("reading / json.load", reading / baseline, 0.08)]
    else:
        targets = [
            ("first / json.load", first.seconds / baseline, 0.15),
            ("second / json.load", costs["second"].seconds / baseline, 1 / 20),
            ("first, MB", first.megabytes, 500),
        ]
    targets += [
        ("one line / first", costs["one line"].seconds / first.seconds, 2),
        ("damaged / first", costs["damaged"].seconds / first.seconds, 2),
        ("time, large / small", first.seconds / costs["small"].seconds, 10),
        ("memory, large / small", first.megabytes / costs["small"].megabytes, 10),
    ]
    for name, value, most in targets:
        print(f"{name:22}{value:8.3f}  at most {most:<5g}{'' if value <= most else '  MISSED'}")
    sys.exit(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    main()
