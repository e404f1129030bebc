"""`compiletui diff`"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from compiletui.cli import options
from compiletui.cli.output import print_view
from compiletui.cli.progress import progress_bar
from compiletui.cli.steps import Steps, parse_steps
from compiletui.errors import UsageError

if TYPE_CHECKING:
    from compiletui.profiling.views.sources import Source
    from compiletui.profiling.views.traces.source import PairSource


def diff(
    before: Annotated[str, Argument(metavar="SOURCE", help="The baseline.")],
    after: Annotated[str, Argument(metavar="SOURCE", help="What to compare with it.")],
    view: options.ViewName = None,
    workload: options.Workload = None,
    backends: options.Backends = None,
    params: options.Params = None,
    steps: Steps = None,
    format_name: options.Format = "table",
) -> None:
    """Print what changed between two traces, per step."""
    from compiletui.profiling.views.sources import open_source

    selection = replace(options.selection(workload, backends, params), steps=parse_steps(steps))
    with progress_bar("Reading") as progress:
        pair = _pair(open_source(before, progress), open_source(after, progress))
        found = pair.view(view or pair.default_view, selection)
    print_view(found, format_name)


def _pair(before: "Source", after: "Source") -> "PairSource":
    from compiletui.profiling.views.traces.source import PairSource, TraceSource

    if isinstance(before, TraceSource) and isinstance(after, TraceSource):
        return PairSource(before, after)
    raise UsageError("diff takes two trace files; from a folder of ranks, name one file")
