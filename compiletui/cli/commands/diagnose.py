"""The commands that run a saved cell again to look into it."""

from typing import Annotated

import typer
from typer import Argument, Option

from compiletui.cli import completing, options
from compiletui.cli.output import Exit, print_view, say
from compiletui.cli.progress import stages

SavedRun = Annotated[
    str,
    Argument(
        metavar="RUN", help="A run folder, a run's id, or `last`.", autocompletion=completing.runs
    ),
]


def bisect(
    run: SavedRun,
    workload: options.Workload = None,
    backends: options.Backends = None,
    params: options.Params = None,
    in_place: options.InPlace = False,
    trust: options.Trust = False,
    format_name: options.Format = "table",
) -> None:
    """Find the module and line at which a backend goes wrong or fails, the stage, and a cure."""
    from compiletui.profiling.sources import faults
    from compiletui.profiling.sources.opening import open_run

    opened, selection = open_run(run), options.selection(workload, backends, params)
    with options.permitting(trust, in_place):
        cell = faults.bisect(opened.run, selection, stages())
    print_view(opened.cell_view("divergence", cell), format_name)
    found = cell.folder.bisection.read()
    if found and not found.culprit:
        raise typer.Exit(Exit.FAILED)


def inspect(
    run: SavedRun,
    kernel: Annotated[str, Option("--kernel", metavar="NAME", help=options.KERNEL_HELP)],
    workload: options.Workload = None,
    backends: options.Backends = None,
    params: options.Params = None,
    in_place: options.InPlace = False,
    trust: options.Trust = False,
    format_name: options.Format = "table",
) -> None:
    """Read one kernel's hardware counters with Nsight Compute, and say what limits it."""
    from compiletui.profiling.sources.kernels import CellKernel
    from compiletui.profiling.sources.opening import open_source

    found = CellKernel.find(open_source(run), options.selection(workload, backends, params), kernel)
    with options.permitting(trust, in_place):
        view = found.inspect(stages())
    print_view(view, format_name)
    # After sixty rows of counters, the caption has scrolled out of sight.
    say(view.caption)
