"""The views that need only a trace, or two."""

from collections.abc import Callable

from compiletui.profiling.trace.model import Trace
from compiletui.profiling.views.table import View
from compiletui.profiling.views.traces import families, kernels, operators, totals

OF_ONE: dict[str, Callable[[Trace], View]] = {
    "kernels": kernels.kernels,
    "operators": operators.operators,
    "totals": totals.totals,
}

OF_TWO: dict[str, Callable[[Trace, Trace], View]] = {
    "families": families.families,
}
