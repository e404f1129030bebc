"""`compiletui report`"""

from dataclasses import replace
from typing import Annotated

from typer import Option

from compiletui.cli import options
from compiletui.cli.output import print_data, print_view
from compiletui.cli.progress import progress_bar


def report(
    source: options.Source,
    view: options.ViewName = None,
    workload: options.Workload = None,
    backends: options.Backends = None,
    params: options.Params = None,
    against: Annotated[
        str | None, Option("--against", metavar="BACKEND", help="The baseline, if not eager.")
    ] = None,
    steps: options.Steps = None,
    format_name: options.Format = "table",
) -> None:
    """Print a view of a run or a trace: by default its summary, or a trace's kernels."""
    from compiletui.profiling.sources.opening import open_source
    from compiletui.profiling.views import registry

    selection = options.selection(workload, backends, params, against)
    selection = replace(selection, steps=options.parse_steps(steps))
    with progress_bar("Reading") as progress:
        opened = open_source(source, progress)
        found = opened.view(registry.respell(view or opened.default_view), selection)
    if found.name == "snippet" and format_name == "table":
        # A table would run its lines together.
        print_data(found.frame["code"].iloc[0])
    else:
        print_view(found, format_name)
