"""The host's time by source line."""

from dataclasses import dataclass
from enum import StrEnum

from compiletui.profiling.masking.free_text import FreeText


class HostActivity(StrEnum):
    """What a line was doing when it was sampled."""

    PYTHON = "python"
    """Running its own code, or a library's other than torch."""
    TORCH = "torch"
    """Running torch's own Python, such as a layer, an optimizer or the backward pass."""
    LOADER = "loader"
    """Inside a DataLoader: loading a batch, or waiting for one."""
    SYNC = "sync"
    GARBAGE = "garbage collection"


@dataclass(frozen=True)
class SampledPlace:
    """A line of source code."""

    file: str
    line: int
    function: str
    text: FreeText = ""


@dataclass(frozen=True)
class SampledLine:
    """The time that one line took in one activity, over all the sampled steps."""

    own: SampledPlace | None
    """The innermost line of the user's own code."""
    library: SampledPlace | None
    """The innermost line of a library that it called, other than torch."""
    activity: HostActivity
    host_us: float
    idle_us: float = 0.0
    """The part at whose samples the GPU had nothing queued, without `native_us`."""
    native_us: float = 0.0
    """The part in long native calls, during which no sample can be taken."""
    native_idle_us: float = 0.0
    """The part of that in calls at whose end the GPU had nothing queued."""


@dataclass(frozen=True)
class HostSamples:
    """Of the stepping thread, or of all the loader's workers."""

    lines: tuple[SampledLine, ...] = ()
    samples: int = 0
    steps: float = 0.0
    """How many steps they cover. In a worker's own file, how many batches."""
    cpu_us: float | None = None
    """How much of their time was spent on a core, and not asleep or waiting for a disk."""
    queued_us: float = 0.0
    """How much was spent ready to run but without a core, where Linux tells."""

    @property
    def total_us(self) -> float:
        return sum(line.host_us for line in self.lines)


@dataclass(frozen=True)
class PythonSamples:
    """As saved in a cell's python.json."""

    main: HostSamples
    workers: HostSamples
