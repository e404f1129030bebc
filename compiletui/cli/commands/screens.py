"""The commands that start the TUI."""

import gc
import os
import sys
from typing import Annotated

import typer

from compiletui import __version__
from compiletui.cli import completing
from compiletui.cli.options import SOURCE_HELP
from compiletui.cli.output import print_data


def pick(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    if version:
        print_data(f"compiletui {__version__}\n")
        raise typer.Exit
    if context.invoked_subcommand is None:
        _launch()


def launch_if_no_arguments() -> None:
    """Starts the TUI without Typer, whose parsing takes a quarter of the first frame's time."""
    if not sys.argv[1:] and "_COMPILETUI_COMPLETE" not in os.environ:
        _launch()


def open_source(
    source: Annotated[
        str, typer.Argument(metavar="[SOURCE]", help=SOURCE_HELP, autocompletion=completing.runs)
    ] = "last",
) -> None:
    """Explore a run or a trace in the TUI; by default the last run, even if unfinished."""
    _launch(source)


def demo() -> None:
    """Explore runs recorded on a real GPU. Needs no GPU."""
    _launch(demo=True)


def _launch(source: str | None = None, demo: bool = False) -> None:
    # Imports create no garbage, so collecting during them would only delay the first frame.
    gc.disable()
    from compiletui.tui.launch import launch

    gc.freeze()
    gc.enable()
    sys.exit(launch(source, demo=demo))
