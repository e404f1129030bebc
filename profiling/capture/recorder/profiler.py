"""A few steps of any code under `torch.profiler`."""

import gzip
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import torch
from torch.profiler import ProfilerActivity, profile, schedule

from compiletui.profiling.masking import code
from compiletui.profiling.records import codec
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import ProfilerTotals

WARM_UP_STEPS = 2
"""A profiler that has just started can lose its first kernels, so these steps are not kept."""
_LARGE_TRACE_BYTES = 2**19
_PIECE_BYTES = 2**22


class ProfiledSteps:
    """Profiles `count` steps, after `warm_up` steps that are thrown away.

    Call `step` at the end of each step until `done`. Use it in a `with` block, or call `start` and
    `stop` from a hook.
    """

    def __init__(
        self, device: torch.device, count: int, warm_up: int = WARM_UP_STEPS, memory: bool = False
    ) -> None:
        self.count = count
        self.index = -warm_up
        """The number of the step that is running. It is negative during the warm-up."""
        self._device = device
        self._is_running = False
        on_gpu = [ProfilerActivity.CUDA] if device.type == "cuda" else []
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        warnings.filterwarnings("ignore", ".*Profiler won't be using warmup")
        self._profiler = profile(
            activities=[ProfilerActivity.CPU, *on_gpu],
            schedule=schedule(wait=0, warmup=warm_up, active=count, repeat=1),
            record_shapes=True,
            profile_memory=memory,
        )

    @property
    def done(self) -> bool:
        return self.index >= self.count

    @property
    def is_running(self) -> bool:
        return self._is_running

    def start(self) -> None:
        self._profiler.start()
        self._is_running = True

    def step(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self._profiler.step()
        self.index += 1

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            self._profiler.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def save(self, folder: CellFolder) -> None:
        self._export(folder.trace)

    def save_totals(self, folder: CellFolder) -> None:
        """Only a check on our own sums, so a large trace, where it takes long, goes without."""
        if self._device.type == "cuda" and folder.trace.stat().st_size < _LARGE_TRACE_BYTES:
            folder.profile.write(self._totals())

    def release(self) -> None:
        """Frees the recorded events, after which nothing can be saved.

        PyTorch holds about 4 KB for each event, and its profiler is in a reference cycle. Without
        this, the events would stay until the garbage collector next looks at old objects.
        """
        self._profiler.profiler = None

    def _export(self, target: Path, edit: Callable[[bytes], bytes] = bytes) -> None:
        with tempfile.TemporaryDirectory(prefix="trace-") as scratch:
            plain = Path(scratch) / "trace.json"
            self._profiler.export_chrome_trace(str(plain))
            compressed = io.BytesIO()
            with gzip.GzipFile(fileobj=compressed, mode="wb", compresslevel=5, mtime=0) as file:
                for piece in pieces_of(plain):
                    file.write(code.masked_json(edit(piece)))
            codec.write_atomically(target, compressed.getvalue())

    def _totals(self) -> ProfilerTotals:
        """PyTorch's own sum of GPU time, to check ours against.

        Only these rows count each kernel once. The others include their children's kernels.
        """
        rows = [
            row
            for row in self._profiler.key_averages()
            if row.device_type.name == "CUDA" and not row.is_user_annotation
        ]
        launches = sum(row.count for row in rows)
        return ProfilerTotals(self.count, launches, sum(row.self_device_time_total for row in rows))


def pieces_of(trace: Path, least_bytes: int = _PIECE_BYTES) -> Iterator[bytes]:
    """An exported trace in pieces, none of which ends inside a line or an event."""
    with trace.open("rb") as file:
        while start := file.read(least_bytes):
            parts = [start]
            for line in file:
                parts.append(line)
                if line.rstrip().endswith(b"},"):
                    break
            yield b"".join(parts)
