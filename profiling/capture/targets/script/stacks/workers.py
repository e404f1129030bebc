"""Sampling inside a DataLoader's workers, which start long before it is wanted.

Each looks for a file before it loads a batch. While that exists, it samples the loading, and leaves
its totals beside the file.
"""

import contextlib
import os
import time
from collections.abc import Iterator

import torch

from compiletui.profiling.capture.hooks.watching import training
from compiletui.profiling.capture.targets.script.stacks.sampler import StackSampler
from compiletui.profiling.records.host.samples import HostSamples
from compiletui.profiling.records.launch import LaunchFolder

_SAVING_SHARE = 0.02
"""The most of its time that a worker spends on saving its totals."""


def watch(launch: LaunchFolder) -> None:
    """Call it before any worker starts."""
    sampler: StackSampler | None = None
    batches, next_save = 0, 0.0

    @contextlib.contextmanager
    def fetching() -> Iterator[None]:
        nonlocal sampler, batches, next_save
        in_worker = torch.utils.data.get_worker_info() is not None
        if not (in_worker and launch.samples_workers(os.getppid()).exists()):
            yield
            return
        sampler = sampler or StackSampler()
        with sampler.sampling():
            yield
        batches, began = batches + 1, time.monotonic()
        if began > next_save:
            with contextlib.suppress(OSError):
                launch.worker_samples(os.getppid(), os.getpid()).write(sampler.result(batches))
            # The first time, most of the time goes to reading the source, which is not repeated.
            if batches > 1:
                next_save = began + (time.monotonic() - began) / _SAVING_SHARE

    training.surround_fetching(fetching)


def collected(launch: LaunchFolder, batches_per_step: float) -> HostSamples:
    """Of all this process's workers so far."""
    found = launch.all_worker_samples(os.getpid())
    return HostSamples(
        tuple(line for each in found for line in each.lines),
        sum(each.samples for each in found),
        sum(each.steps for each in found) / batches_per_step if batches_per_step else 0.0,
        sum(each.cpu_us or 0.0 for each in found),
        sum(each.queued_us for each in found),
    )
