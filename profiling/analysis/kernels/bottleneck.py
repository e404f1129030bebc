"""What limits a kernel, from Nsight Compute's counters.

A kernel that keeps memory or compute busy for 60% of its peak is bound by that. Below it, both are
waiting, and the launch's shape says why.
"""

from compiletui.profiling.analysis.text import duration
from compiletui.profiling.records.jobs.kernels import CountedLaunch, InspectedKernel

_BUSY_PERCENT = 60
_NEARLY_EQUAL_PERCENT = 10
_LOW_OCCUPANCY_PERCENT = 50
_SHORT_US = 5
_FEW_WAVES = 2
_BLOCK_LIMITS = {"Block Limit Registers": "registers", "Block Limit Shared Mem": "shared memory"}


def value_of(launch: CountedLaunch, name: str, unit: str | None = None) -> float | None:
    """Two metrics are called "Memory Throughput", and only their units tell them apart."""
    found = (m.value for m in launch.metrics if m.name == name and unit in (None, m.unit))
    return next(found, None)


def duration_us(launch: CountedLaunch) -> float | None:
    nanoseconds = value_of(launch, "Duration", "ns") or value_of(launch, "Duration", "nsecond")
    return nanoseconds and nanoseconds / 1e3


def typical(kernel: InspectedKernel) -> CountedLaunch:
    """The launch with the median duration. Its figures agree with each other, as means need not."""
    launches = sorted(kernel.launches, key=lambda launch: duration_us(launch) or 0)
    return launches[(len(launches) - 1) // 2]


def sentence(launch: CountedLaunch) -> str:
    memory = value_of(launch, "Memory Throughput", "%")
    compute = value_of(launch, "Compute (SM) Throughput", "%")
    if memory is None or compute is None:
        return "What limits it is unknown: ncu gave no throughput for it."
    has_spills = value_of(launch, "Local Memory Spilling Requests")
    spills = "; it also spills registers" if has_spills else ""
    if max(memory, compute) < _BUSY_PERCENT:
        busy = f"memory runs at only {memory:.0f}% of its peak and compute at {compute:.0f}%"
        return f"Latency-bound: {busy}{_why_waiting(launch)}{spills}."
    busy = f"{_busiest_memory(launch, memory)}, and compute at {compute:.0f}%"
    if min(memory, compute) >= max(_BUSY_PERCENT, max(memory, compute) - _NEARLY_EQUAL_PERCENT):
        return f"Bound by both memory and compute: {busy}{spills}."
    if memory >= compute:
        return f"Memory-bound: {busy}{spills}."
    busy = f"the multiprocessors run at {compute:.0f}% of their peak, and memory at {memory:.0f}%"
    return f"Compute-bound: {busy}{spills}."


def _busiest_memory(launch: CountedLaunch, memory: float) -> str:
    dram = value_of(launch, "DRAM Throughput", "%")
    if dram is None:
        return f"memory runs at {memory:.0f}% of its peak"
    if dram < memory - _NEARLY_EQUAL_PERCENT:
        return f"on-chip memory runs at {memory:.0f}% of its peak (DRAM at {dram:.0f}%)"
    rate = value_of(launch, "Memory Throughput", "byte/s")
    return f"DRAM runs at {dram:.0f}% of its peak" + (f" ({rate / 1e12:.2f} TB/s)" if rate else "")


def _why_waiting(launch: CountedLaunch) -> str:
    blocks, processors = value_of(launch, "Grid Size"), value_of(launch, "# SMs")
    if blocks and processors and blocks < processors:
        return f", and its grid of {blocks:.0f} leaves some of the {processors:.0f} SMs empty"
    if (micros := duration_us(launch)) and micros < _SHORT_US:
        return f", and at {duration(micros)} it is too short to fill the GPU"
    allowed = value_of(launch, "Theoretical Occupancy")
    warps = value_of(launch, "Block Limit Warps")
    if allowed is not None and allowed < _LOW_OCCUPANCY_PERCENT:
        limits = [(value_of(launch, name) or 0, what) for name, what in _BLOCK_LIMITS.items()]
        tightest = min((each for each in limits if 0 < each[0] < (warps or 0)), default=None)
        cause = f"its use of {tightest[1]}" if tightest else "its block size"
        return f", and {cause} caps occupancy at {allowed:.0f}%"
    if (waves := value_of(launch, "Waves Per SM")) and waves < _FEW_WAVES:
        return f", and its grid fills the GPU only {waves:.1f} times over"
    return ""
