"""Named experiments: workloads, backends and parameters that belong together."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    workloads: tuple[str, ...]
    backends: tuple[str, ...]
    params: dict[str, tuple[str, ...]] = field(default_factory=dict)
    also_against: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """A further baseline backend, and the workloads that get it."""
    timing_s: float | None = None
    """The sampling budget of each cell, where the usual one would make the suite too slow."""


SUITES = {
    suite.name: suite
    for suite in (
        Suite(
            "modes",
            "torch.compile's three modes on a pointwise chain and resnet18, TF32 on",
            ("pointwise", "resnet18"),
            ("inductor", "reduce-overhead", "max-autotune"),
            {"matmul": ("high",)},
        ),
    )
}
