"""The commands, and the entry point that turns our errors into one line and an exit code."""

import sys
from typing import Any

import typer

from compiletui.cli.commands import (
    compare,
    diagnose,
    diff,
    doctor,
    export,
    listing,
    record,
    report,
    run,
    screens,
    tune,
    watch,
)
from compiletui.cli.output import Exit, complain, interruption, json_document
from compiletui.cli.tasks import CommandsByTask
from compiletui.errors import CompiletuiError, UsageError
from compiletui.interrupts import sigterm_as_ctrl_c

_ParseError: Any = typer.BadParameter.__base__
"""The class of all of Typer's usage errors, which it does not export."""

app = typer.Typer(
    name="compiletui",
    cls=CommandsByTask,
    help="Find where a PyTorch job's step goes, get a patch that makes it faster, and check that "
    "it still trains the same. With no command, it starts the TUI.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback(invoke_without_command=True)(screens.pick)
app.command("record", context_settings=record.SETTINGS)(record.record)
app.command("run")(run.run)
app.command("tune", cls=tune.TuneCommand)(tune.tune)
app.command("compare", context_settings=record.SETTINGS)(compare.compare)
app.command("watch", context_settings=record.SETTINGS)(watch.watch)
app.command("open")(screens.open_source)
app.command("demo")(screens.demo)
app.command("report")(report.report)
app.command("diff")(diff.diff)
app.command("bisect")(diagnose.bisect)
app.command("inspect")(diagnose.inspect)
app.command("export")(export.export)
app.command("list")(listing.list_things)
app.command("doctor")(doctor.doctor)


def _exit_without_an_answer(*uncaught: Any) -> None:
    """Python would exit with 1, which to a script means that the answer is no."""
    sys.__excepthook__(*uncaught)
    sys.exit(Exit.NO_ANSWER)


def main() -> None:
    json_document.expect(sys.argv[1:])
    try:
        screens.launch_if_no_arguments()
        with sigterm_as_ctrl_c():
            code = app(prog_name="compiletui", standalone_mode=False)
    except CompiletuiError as error:
        complain(str(error))
        json_document.print_error(error)
        code = Exit.NO_ANSWER
    except _ParseError as error:
        error.show()
        json_document.print_error(UsageError(error.format_message()))
        code = Exit.NO_ANSWER
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        json_document.print_error(CompiletuiError(message, code="internal"))
        sys.excepthook = _exit_without_an_answer
        raise
    if code == Exit.INTERRUPTED:
        json_document.print_error(interruption())
    sys.exit(code or 0)
