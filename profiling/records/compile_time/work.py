"""The phases of compiling, and the code that was compiled many times over."""

from dataclasses import dataclass
from enum import StrEnum

from compiletui.profiling.records.labels import SourceLocation


class CompilePhase(StrEnum):
    """The keys of `Compilation.phases_s`."""

    TRACING = "tracing (Dynamo)"
    LOADING = "loading cached graphs"
    AUTOGRAD = "AOTAutograd and the backend"
    LOWERING = "lowering and code generation (Inductor)"
    KERNELS = "building kernels"
    AUTOTUNING = "autotuning"
    CUDA_GRAPHS = "recording CUDA graphs"
    REST = "first run and the rest"


@dataclass(frozen=True)
class RepeatedCode:
    """Code of which one graph holds many copies, so that the compiler works on each."""

    copies: int
    share: float
    """Of the operators in all of the cell's graphs."""
    class_name: str | None
    """The module that is repeated. A loop's body may be none."""
    location: SourceLocation
    is_loop: bool
    """Whether they are the turns of a loop, and not blocks with weights of their own."""
