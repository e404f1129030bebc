"""The workloads by name, importable without torch."""

from dataclasses import dataclass, field

from compiletui.errors import unknown_name
from compiletui.workloads import files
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


CATALOGUE = {
    workload.name: workload
    for workload in (
        Workload(
            "pointwise",
            "(relu(a) * tanh(b) + cos(c + 2)) * d: seven kernels that fuse into one",
            "pointwise",
            "pointwise:chain",
            (Parameter("n", 2**24, "Floats in each input", minimum=1, cpu_default=2**20),),
        ),
        Workload(
            "resnet18",
            "torchvision's ResNet-18, with random weights",
            "vision",
            "vision:torchvision_model",
            (
                Parameter("batch", 1, "Images in a batch", minimum=1),
                Parameter("size", 224, "Height and width of an image", minimum=1),
            ),
            {"name": "resnet18"},
        ),
    )
}


def find(name: str) -> Workload | None:
    """The built-in workload called `name`, or None when `name` is a user's file."""
    if name in CATALOGUE:
        return CATALOGUE[name]
    if files.is_file(name):
        return None
    raise unknown_name("workload", name, CATALOGUE)
