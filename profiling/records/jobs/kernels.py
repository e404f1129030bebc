"""The inside of single kernels: their compiled forms, their counters, and their reproducers."""

from dataclasses import dataclass, field

from compiletui.workloads.parameters import Value

SOURCE_MARK = "// >> "
"""In a listing, this begins a quoted line of the kernel's source."""


@dataclass(frozen=True)
class LaunchConfig:
    """One way to launch a Triton kernel, and what it cost."""

    settings: dict[str, Value]
    """The block sizes, `num_warps` and `num_stages`."""
    registers: int | None = None
    spills: int | None = None
    """Triton's count: the local memory of each thread, in 32-bit words."""
    shared_bytes: int | None = None
    autotune_us: float | None = None
    """Its time when autotuning tried it. None if it was not timed."""
    chosen: bool = False


@dataclass(frozen=True)
class TritonKernel:
    """What Triton made of one of Inductor's kernels."""

    graph: str
    name: str
    """With `graph`, as in `Labels.sites`."""
    configs: tuple[LaunchConfig, ...]
    from_cache: bool = False
    """Whether an earlier compile had autotuned it, so that only the winner is known."""
    listings: dict[str, str] = field(default_factory=dict)
    """Of `ttir`, `ttgir`, `ptx` and `sass`, those that could be read, for the chosen config."""


@dataclass(frozen=True)
class TritonKernels:
    """The Triton kernels of a cell's labelled step."""

    kernels: tuple[TritonKernel, ...] = ()


@dataclass(frozen=True)
class Metric:
    """One of Nsight Compute's figures for one launch, in its base unit."""

    section: str
    name: str
    unit: str
    value: float | None
    text: str = ""
    """What it printed, if that is not a number."""


@dataclass(frozen=True)
class CountedLaunch:
    """One launch of a kernel under Nsight Compute."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    metrics: tuple[Metric, ...]
    advice: tuple[str, ...] = ()
    """What Nsight Compute's own rules suggest."""


@dataclass(frozen=True)
class LaunchChoice:
    """Which launches to count: `count` of a step's launches of `function`, after `skip`."""

    kernel: str
    """The kernel's name in the trace."""
    function: str
    """That name without its namespace, template arguments and parameters."""
    skip: int = 0
    count: int = 1


@dataclass(frozen=True)
class InspectedKernel:
    """What one call of `inspect` found."""

    choice: LaunchChoice
    launches: tuple[CountedLaunch, ...]


@dataclass(frozen=True)
class InspectedKernels:
    """Every kernel of a cell that has been inspected, the latest first."""

    kernels: tuple[InspectedKernel, ...] = ()


@dataclass(frozen=True)
class WantedKernel:
    """A generated kernel to write a reproducer of."""

    name: str
    """Its name in the generated code."""
    code: str
    """Its code in the saved run. Several graphs may each have a kernel of the same name."""
    real_data: bool = False
    """Whether to carry its inputs' values, and not random ones."""


@dataclass(frozen=True)
class KernelReproducer:
    """A script that runs and times one kernel."""

    script: str
    carries: tuple[str, ...] = ()
    """The arguments whose real values are in the script, each with its type and shape."""
    median_us: float | None = None
    """What it measured when it was run."""


@dataclass(frozen=True)
class JobDone:
    """The result of a job that has nothing to say but that it ran to its end."""
