"""The parts into which a step's time is divided."""

from enum import StrEnum

from compiletui.profiling.analysis.kernels.families import Family


class StepPart(StrEnum):
    """What a step is waiting for, other than kernels that compute."""

    DATA = "data"
    PYTHON = "python"
    LAUNCH = "launch"
    """Dispatching operators, calls into the driver, and the delay until a kernel starts."""
    SYNC = "sync"
    TRANSFER = "transfer"
    COMMUNICATION = "communication"
    FURTHER_CALLS = "further-calls"
    """Model calls that only some steps make, as in acting. The profiled steps make none."""
    CORE_WAIT = "core-wait"
    """Waiting for a free CPU core, as far as no operator or sampled line already holds that."""
    COMPILING = "compiling"
    UNKNOWN = "unknown"


_SHORT_NAMES = {
    Family.MATMUL: "matmul",
    Family.LAYOUT: "layout",
    Family.COPY: "copy",
    Family.BOOKKEEPING: "views",
}


def part_of(family: str) -> str:
    """A kernel family as one word."""
    return _SHORT_NAMES.get(Family(family), str(family))
