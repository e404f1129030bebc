"""What the findings about work that got slower have in common."""

from compiletui.profiling.analysis.attribution.model import Attribution, Unit
from compiletui.profiling.analysis.kernels.totals import by_kernel
from compiletui.profiling.analysis.matching.by_source import Matching

GPU_NOISE = 1.1
"""The same kernels differ by up to this ratio between two profiles, as the GPU's clock moves."""
MOST_OF_A_KIND = 3
"""How many slower lines, or slower fusions, are reported."""


def is_slower(matching: Matching, before: list[Unit], after: list[Unit]) -> bool:
    """Whether at least half of the loss remains when each call counts with its fastest step.

    A call that another process interrupts looks slow in some steps, but seldom in all.
    """
    (old_mean, old_best), (new_mean, new_best) = map(_times_ns, matching.sides, (before, after))
    return new_best - old_best > max(new_mean - old_mean, 0) / 2


def costliest_kernel(side: Attribution, units: list[Unit]) -> str:
    return str(by_kernel(side.trace, side.rows_of(units))["short_name"].iloc[0])


def in_layers(module: str, count: int) -> str:
    """Such as " in model.layers.*.mlp (22 layers)". It is empty for the root module."""
    if not module.strip("*."):  # The layers of a bare `nn.Sequential` have no name but a number.
        return f" in {count} layers" if count > 1 else ""
    name = f"module {module}" if module[0].isdigit() else module
    return f" in {name} ({count} layers)" if count > 1 else f" in {name}"


def _times_ns(side: Attribution, units: list[Unit]) -> tuple[float, float]:
    """The units' time per step, and what it would be if each always ran as in its fastest step."""
    rows = side.rows_of(units)
    timed = side.trace.timed.iloc[rows]
    calls = timed["dur_ns"].groupby([side.unit[rows], timed["step"].to_numpy()]).sum()
    steps = side.trace.step_count
    return calls.sum() / steps, calls.groupby(level=0).transform("min").sum() / steps
