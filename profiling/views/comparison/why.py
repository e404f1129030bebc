"""The change in wall time, in parts that add up."""

from dataclasses import replace

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.explain import wall_change
from compiletui.profiling.analysis.explain.sentence import sentence
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.views.comparison import delta, sides
from compiletui.profiling.views.table import Column, Kind, View

COLUMNS = (
    *sides.COLUMNS,
    Column(
        "label",
        Kind.TEXT,
        "cause",
        "A kind of work, the wait for data, or the wall time that is left. Matmuls, convolutions "
        "and attention are listed apart from the modules that call them.",
    ),
    Column("is_family", Kind.FLAG, "family", "Whether the row is made of kernels.", brief=False),
)


def why(comparison: Comparison) -> View:
    """The change in wall time by kind of work. The caption is the answer in one sentence."""
    rows = wall_change.parts(comparison)
    of_matching = delta.notices if comparison.by_source else sides.warnings_of
    warnings = (*of_matching(comparison), *_unpaired(comparison))
    return View.of("why", COLUMNS, rows, sentence(comparison, rows), warnings)


def largest_first(view: View) -> View:
    """`why`, with the idle time ranked among the kernels."""
    return replace(view, frame=sides.largest_first(view.frame).reset_index(drop=True))


def _unpaired(comparison: Comparison) -> list[Notice]:
    if comparison.across_runs and not comparison.paired:
        message = "the runs were timed apart, so a change outside the kernels may be the machine's"
        return [Notice("unpaired", message)]
    return [] if comparison.paired else wall_time.host_shift(comparison.after, comparison.before)
