"""The arguments and options that several commands share."""

import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

from compiletui import consent
from compiletui.cli import completing
from compiletui.cli.output import echo, is_terminal, json_document, say
from compiletui.errors import UsageError

if TYPE_CHECKING:
    from compiletui.profiling.profiles.selection import Selection

SOURCE_HELP = "A run folder, a run's id, `last`, a trace file, or a folder of traces."
KERNEL_HELP = "A kernel's name, as the kernels view shows it, or any unambiguous part of one."

Source = Annotated[
    str, Argument(metavar="SOURCE", help=SOURCE_HELP, autocompletion=completing.runs)
]
Format = Annotated[
    Literal["table", "json", "csv", "md"],
    Option(
        "--format",
        case_sensitive=False,
        callback=json_document.note_format,
        help="How to print the table.",
    ),
]
ViewName = Annotated[
    str | None,
    Option("--view", metavar="VIEW", help="Which table to print.", autocompletion=completing.views),
]
Workload = Annotated[
    str | None,
    Option(
        "-w",
        "--workload",
        metavar="WORKLOAD",
        help="Choose a run's workload.",
        autocompletion=completing.workloads,
    ),
]
Backends = Annotated[
    list[str] | None,
    Option(
        "-b",
        "--backend",
        metavar="BACKEND",
        help="Choose a run's backend.",
        autocompletion=completing.backends,
    ),
]
Params = Annotated[
    list[str] | None,
    Option("-p", "--param", metavar="NAME=VALUE", help="Choose cells by a parameter."),
]
Command = Annotated[
    list[str] | None, Argument(metavar="-- COMMAND...", help="Any command that starts Python.")
]
StepAt = Annotated[
    str | None,
    Option(
        "--step-at",
        metavar="FUNCTION",
        help="Each call begins a step: FILE.py:FUNCTION or package.module:Class.method.",
    ),
]
Python = Annotated[
    str | None,
    Option("--python", metavar="PATH", help="Use this Python's torch. Nothing is installed there."),
]
Device = Annotated[
    str | None,
    Option("--device", metavar="cpu|cuda:N", help="By default the least busy GPU, else the CPU."),
]
Out = Annotated[
    Path | None, Option("--out", metavar="FOLDER", help="Save the run in this new folder.")
]
Trust = Annotated[
    bool, Option("--trust", help="Execute what a run from someone else names, without asking.")
]
InPlace = Annotated[
    bool,
    Option(
        "--in-place",
        help="Let the command write to your files and report to experiment trackers. "
        "By default its writes go to a scratch layer, and are thrown away.",
    ),
]
Steps = Annotated[
    list[str] | None,
    Option("--step", metavar="N[-M],...", help="Only these steps, as the steps view numbers them."),
]

_LONGEST_RANGE = 100_000


def selection(
    workload: str | None,
    backends: Sequence[str] | None,
    params: Sequence[str] | None,
    against: str | None = None,
) -> "Selection":
    from compiletui.profiling.profiles.selection import Selection
    from compiletui.profiling.runs.request import parse_assignments, split_values

    return Selection(
        workload, split_values(backends or ()), parse_assignments(params or ()), against
    )


@contextmanager
def permitting(trust: bool, in_place: bool) -> Iterator[None]:
    """Applies `--trust` and `--in-place` to whatever is started within it."""
    from compiletui.profiling.runs import protection

    with _consenting(trust), protection.in_place(in_place):
        yield


def _consenting(trust: bool) -> AbstractContextManager[None]:
    """Within it, a run from someone else is executed only with `--trust`, or after asking."""
    if trust or not (is_terminal(sys.stdin) and is_terminal(sys.stderr)):
        return consent.given(trust)
    agreed: set[str] = set()

    def ask(executed: tuple[str, ...]) -> bool:
        if not agreed.issuperset(executed):
            say("This run is not one of yours. It would execute, with your permissions:")
            for each in executed:
                say(f"  {each}")
            echo("Go on? [y/N] ")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise UsageError("nothing was executed")
            agreed.update(executed)
        return True

    return consent.answered_by(ask)


def parse_percent(text: str) -> float:
    """Takes `5` and `5%`."""
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise BadParameter(f"it takes a percentage such as 5 or 2.5%, not {text!r}")
    return percent


def parse_steps(texts: Sequence[str] | None) -> tuple[int, ...]:
    numbers: set[int] = set()
    for given in texts or ():
        for text in given.split(","):
            numbers.update(_step_range(text.strip()))
    return tuple(sorted(numbers))


def _step_range(text: str) -> range:
    found = re.fullmatch(r"(?P<first>\d{1,18})(?:-(?P<last>\d{1,18}))?", text)
    if found:
        steps = range(int(found["first"]), int(found["last"] or found["first"]) + 1)
        if 0 < len(steps) <= _LONGEST_RANGE:
            return steps
    raise UsageError(f"--step takes numbers and ranges such as 3 or 2-4, not {text!r}")
