"""What a run was asked to do."""

from dataclasses import dataclass, field

from compiletui.workloads.parameters import Value

FORMAT = 1
"""The run folder's version. It rises only for a change that older readers would misread."""


@dataclass(frozen=True)
class CellPlan:
    id: str
    """The name of the cell's folder."""
    workload: str
    params: dict[str, Value]
    """The workload's own parameters, `mode`, and the universal ones that were asked for."""
    backend: str
    device: str
    named: bool = False
    """Whether the user named this backend, which makes its being unavailable an error."""


@dataclass(frozen=True)
class Settings:
    timeout_s: float = 1800.0
    """For each cell, not counting the time it waits for its turn."""
    jobs: int = 1
    """How many cells may compile side by side."""
    profile: bool = True
    cold: bool = False
    """Whether each cell compiles with an empty cache."""
    timing_s: float = 3.0
    """How long to keep sampling while the speed-up's interval is still wide."""


@dataclass(frozen=True)
class Plan:
    format: int
    id: str
    created: str
    """ISO 8601, in UTC."""
    cells: tuple[CellPlan, ...]
    settings: Settings = field(default_factory=Settings)
    command: str = ""
    """The command line that makes the same run."""
    directory: str = ""
    """Where workers run, and what relative file names start from."""
    python: str | None = None
    """The interpreter, when it is not the front end's own."""
    launcher: str | None = None
    suite: str | None = None
    also_against: tuple[str, ...] = ()
    """Backends that get rows of their own in the matrix, as further baselines."""
