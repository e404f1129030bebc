"""`compiletui record`"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from compiletui.cli import completing, options, progress
from compiletui.cli.output import (
    Exit,
    complain,
    echo,
    fail_if,
    interruption,
    print_data,
    print_view,
    say,
    terminal_width,
)
from compiletui.errors import CompiletuiError
from compiletui.nouns import counted

if TYPE_CHECKING:
    from compiletui.profiling.runs.run import Cell, Run
    from compiletui.profiling.sources.runs import RunSource

SETTINGS = {"allow_interspersed_args": False}
"""Everything from the command's first word on is the command's, even without `--`."""
_WIDTH = 100


def record(
    command: options.Command = None,
    backends: Annotated[
        list[str] | None,
        Option(
            "-b",
            "--backend",
            metavar="BACKEND,...",
            help="By default as-written if the script compiles, else inductor. "
            "They take turns in one run of the command.",
            autocompletion=completing.backends,
        ),
    ] = None,
    step_at: options.StepAt = None,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="FOLDER",
            help="Save the run in this new folder. Give all nodes of a job the same one.",
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        Option("--timeout", metavar="SECONDS", help="The limit of each backend; by default 1800."),
    ] = None,
    cold: Annotated[bool, Option("--cold", help="Compile with an empty cache.")] = False,
    cure_limit: Annotated[
        float | None,
        Option(
            "--cure-limit",
            metavar="SECONDS",
            min=1,
            help="How long cures for graph breaks and recompiles may be tried; by default 300.",
        ),
    ] = None,
    no_cures: Annotated[bool, Option("--no-cures", help="Try no cures.")] = False,
    in_place: options.InPlace = False,
    trust: options.Trust = False,
    format_name: options.Format = "table",
) -> None:
    """Measure a script as it runs, eager and compiled, then stop it and say what to do first."""
    from compiletui.profiling.runs import recording, starting
    from compiletui.profiling.runs.request import split_values

    request = recording.RecordRequest(
        tuple(command or ()), split_values(backends or ()), step_at, out, timeout, cold
    )
    with options.permitting(trust, in_place):
        run = recording.start(request)
    writes = "its writes go to your files" if in_place else "its writes go to a scratch layer"
    say(f"run {run.plan.id}: the script runs until there is enough to stop it, and {writes}")
    narrator, cancelled = _Narrator(run), False
    try:
        starting.follow(run, narrator)
    except KeyboardInterrupt:
        cancelled = True
        narrator(run.cells())
    if not (cancelled or no_cures or in_place):
        _try_cures(run, cure_limit)

    from compiletui.profiling.profiles.selection import Selection
    from compiletui.profiling.sources.runs import RunSource

    error = interruption() if cancelled else _failure(run)
    source = RunSource(run)
    print_view(source.view("summary", Selection()), format_name, error)
    if cancelled:
        say(f"cancelled; `compiletui open {run.plan.id}` shows what was measured")
        raise typer.Exit(Exit.INTERRUPTED)
    if any(cell.state.status.measured for cell in run.cells()):
        _print_job(source, format_name)
    _say_cures(run)
    say(f"`compiletui open {run.plan.id}` shows why, and the script's output")
    fail_if(error)


def _try_cures(run: "Run", limit_s: float | None) -> None:
    from compiletui.profiling.tuning.cures.recorded import USUAL_LIMIT_S, try_all

    limit_s = limit_s or USUAL_LIMIT_S
    notice = (
        f"trying cures for the graph breaks and recompiles, for at most {limit_s:g} s; "
        "ctrl+c keeps the recording, and --no-cures leaves this out"
    )
    try:
        obstacle = try_all(run, limit_s, progress.stages(), on_start=partial(complain, notice))
    except KeyboardInterrupt:
        complain("no more cures are tried")
        return
    if obstacle:
        complain(f"no more cures are tried: {obstacle}")


def _say_cures(run: "Run") -> None:
    from compiletui.profiling.views.cells import cures

    for cell in run.cells():
        tried = cell.folder.cures.read()
        if tried is None:
            continue
        if cell.compilation:
            say(f"{cures.headline(tried)}:")
            for sentence in cures.sentences(tried, cell.compilation):
                say(f"  {sentence}")
        if tried.passed:
            say(f"`compiletui export {run.plan.id} -o cures.patch` writes those that passed")


def _print_job(source: "RunSource", format_name: str) -> None:
    """In a format for programs, stdout holds the summary alone."""
    from compiletui.profiling.sources.job import job_overview
    from compiletui.profiling.views.runs.job_text import job_text

    text = f"\n{job_text(job_overview(source), terminal_width() or _WIDTH)}\n"
    if format_name == "table":
        print_data(text)
        return
    for line in text.splitlines():
        say(line)


def _failure(run: "Run") -> CompiletuiError | None:
    failed = [cell for cell in run.cells() if cell.spoils_run]
    if not failed:
        return None
    total = counted(len(run.plan.cells), "cell")
    last = f"{failed[-1].plan.backend}: {failed[-1].state.error}"
    message = f"{len(failed)} of {total} gave no valid result; {last}"
    return CompiletuiError(message, code="cell-failed")


class _Narrator:
    """Copies the script's output to stderr, with a line whenever the recording moves on."""

    def __init__(self, run: "Run") -> None:
        from compiletui.profiling.output.saved import OutputFollower

        self._run, self._output = run, OutputFollower(run.folder.output)
        self._news = progress.Announcer(lambda: "compiletui:")
        self._compiling = progress.CompileNews()

    def __call__(self, cells: "list[Cell]") -> None:
        from compiletui.profiling.views.runs.so_far import figures_so_far

        echo(self._output.read_new())
        script = self._run.plan.script
        if not (script and script.step):
            return
        self._news.say_step(script)
        running = [cell for cell in cells if cell.state.phase not in ("", "waiting")]
        if running:
            self._news.say(f"{running[-1].plan.backend}: {running[-1].state.phase}")
        for cell in cells:
            for news in (*self._compiling.of(cell), *figures_so_far(cell).values()):
                self._news.say(f"{cell.plan.backend}: {news}")
            if cell.state.status.finished:
                ending = filter(None, (cell.plan.backend, cell.state.status, cell.state.error))
                self._news.say(": ".join(ending))
