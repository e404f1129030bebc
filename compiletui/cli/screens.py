"""The commands that start the TUI."""

from typing import Annotated

import typer

from compiletui.cli.options import SOURCE_HELP


def pick(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        from compiletui.tui.launch import launch

        raise typer.Exit(launch())


def open_source(
    source: Annotated[str, typer.Argument(metavar="[SOURCE]", help=SOURCE_HELP)] = "last",
) -> None:
    """Explore a run or a trace in the TUI; by default the last run, even half-way."""
    from compiletui.tui.launch import launch

    raise typer.Exit(launch(source))


def demo() -> None:
    """Explore runs recorded on a real GPU. Needs no GPU."""
    from compiletui.tui.launch import launch

    raise typer.Exit(launch(demo=True))
