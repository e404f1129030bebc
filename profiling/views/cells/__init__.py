"""Views that explain one cell against its baseline, using what only our own runs record."""

from collections.abc import Callable

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.views.cells import delta, places
from compiletui.profiling.views.table import View

OF_CELL: dict[str, Callable[[Comparison], View]] = {
    "delta": delta.delta,
    "layers": places.layers,
    "lines": places.lines,
}
