"""What the catalogue says of one workload."""

from dataclasses import dataclass, field

from compiletui.workloads.parameters import Parameter, Value


@dataclass(frozen=True)
class Workload:
    name: str
    description: str
    group: str
    builder: str
    """`MODULE:FUNCTION` under `builders`. It is called just as a user's function is."""
    parameters: tuple[Parameter, ...] = ()
    arguments: dict[str, Value] = field(default_factory=dict)
    """Further, fixed arguments for the builder."""
    exact_strides: bool = False
    """Whether outputs laid out otherwise than eager's are wrong, and not just worth a warning."""


def count(name: str, default: int, help: str, on_cpu: int | None = None) -> Parameter:
    return Parameter(name, default, help, minimum=1, cpu_default=on_cpu)
