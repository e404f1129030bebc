"""What the compiler did."""

from dataclasses import dataclass, field
from enum import StrEnum


class EventKind(StrEnum):
    GRAPH = "graph"
    BREAK = "break"
    RECOMPILE = "recompile"
    SKIP = "skip"


@dataclass(frozen=True)
class CompileEvent:
    kind: EventKind
    reason: str
    file: str | None = None
    line: int | None = None
    region: str | None = None
    """Dynamo's compile id, as in the trace's `Torch-Compiled Region: 0/0`."""
    seconds: float | None = None
    nodes: int | None = None
    gave_up: bool = False
    """Whether the frame runs eager from here on, as it does at the recompile limit."""


@dataclass(frozen=True)
class Compilation:
    first_call_s: float
    compile_s: float | None = None
    """The first call, and any later warm-up call that compiled. None for eager."""
    graph_nodes: int | None = None
    dynamo: bool = False
    """Whether the backend captures with Dynamo. Without it there are no breaks to count."""
    events: tuple[CompileEvent, ...] = ()
    phases_s: dict[str, float] = field(default_factory=dict)
    """Disjoint parts of `compile_s`."""
    cache: str | None = None
    """The kernel cache before this compile: `cold` or `shared`."""
    alone: bool = True
    """False when other cells compiled at the same time, which lengthens `compile_s`."""
    tf32_matmul: bool | None = None
    tf32_convolution: bool | None = None
