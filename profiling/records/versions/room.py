"""How many launches of a job fit on a machine at once."""

from dataclasses import dataclass

ROOM_FOR_ALL = 4
"""With room for this many launches, those to be timed get ready during the check."""
CORES_FOR_A_GPU_JOB = 2
_OVER_ITS_PEAK = 1.25
"""The allocator keeps more than the tensors take."""
_CUDA_CONTEXT_BYTES = 2**30


@dataclass(frozen=True)
class LaunchNeeds:
    """What one launch of a job takes."""

    cores: int
    host_bytes: int
    gpu_peak_bytes: int | None = None
    """None on the CPU."""

    def launches_in(self, cores: int, host_bytes: int, gpu_bytes: int) -> int:
        limits = [cores // self.cores, host_bytes // max(self.host_bytes, 1)]
        if self.gpu_peak_bytes is not None:
            each = _OVER_ITS_PEAK * self.gpu_peak_bytes + _CUDA_CONTEXT_BYTES
            limits.append(int(gpu_bytes / each))
        return max(min(limits), 1)
