"""What this launch has taken of the machine, so that the next ones can run side by side."""

import resource

import torch

from compiletui.profiling.capture.engine import memory
from compiletui.profiling.records.versions.room import CORES_FOR_A_GPU_JOB, LaunchNeeds


def needs_and_gpu_room(loader_workers: int) -> tuple[LaunchNeeds | None, int]:
    """Its needs are unknown if it has used several GPUs."""
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 * (1 + loader_workers)
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    used = [index for index in range(count) if torch.cuda.max_memory_reserved(index)]
    if not used:
        # One more core keeps the supervisor, which judges meanwhile, out of its way.
        return LaunchNeeds(torch.get_num_threads() + loader_workers + 1, host_bytes), 0
    gpu = memory.gpu_use(torch.device("cuda", used[0]))
    if gpu is None or len(used) > 1:
        return None, 0
    cores = CORES_FOR_A_GPU_JOB + loader_workers
    return LaunchNeeds(cores, host_bytes, gpu.reserved_bytes), gpu.available_bytes
