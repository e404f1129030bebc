"""`compiletui compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from compiletui.cli import options, progress
from compiletui.cli.output import Exit, complain, interruption, print_view, say
from compiletui.errors import CompiletuiError
from compiletui.nouns import counted

if TYPE_CHECKING:
    from compiletui.profiling.runs.run import Cell, Run
    from compiletui.profiling.runs.versions.result import VersionsResult

_LAST_LINES = 12


def compare(
    command: options.Command = None,
    base: Annotated[
        str | None,
        Option("--base", metavar="REV", help="Set the working tree against this; by default HEAD."),
    ] = None,
    patch: Annotated[
        Path | None,
        Option("--patch", metavar="FILE", help="Set it against itself with this patch applied."),
    ] = None,
    before: Annotated[
        str | None,
        Option("--before", metavar="COMMAND", help="The first of two commands, as one string."),
    ] = None,
    after: Annotated[
        str | None, Option("--after", metavar="COMMAND", help="The second of them.")
    ] = None,
    steps: Annotated[
        str | None, Option("--steps", metavar="N", help="How many to compare; by default 30.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(
            "--allow",
            metavar="tf32,bfloat16,float16",
            help="Lower precisions whose rounding is no fault.",
        ),
    ] = None,
    fail_slower: Annotated[
        float | None,
        Option(
            "--fail-slower",
            metavar="PERCENT",
            parser=options.parse_percent,
            help="Exit with 1 if the step grew by more than this, beyond noise.",
        ),
    ] = None,
    step_at: options.StepAt = None,
    out: options.Out = None,
    timeout: Annotated[
        float | None,
        Option("--timeout", metavar="SECONDS", help="The limit of each version; by default 1800."),
    ] = None,
    in_place: options.InPlace = False,
    format_name: options.Format = "table",
) -> None:
    """Say whether an edit is faster, and whether the job still trains the same.

    Your files are not changed. It exits with 1 if the versions differ, and with 2 if it cannot
    judge.
    """
    from compiletui.profiling import shell
    from compiletui.profiling.records.versions.request import PRECISIONS
    from compiletui.profiling.runs import protection, starting
    from compiletui.profiling.runs.request import parse_allowed, parse_step_count
    from compiletui.profiling.runs.versions import comparing
    from compiletui.profiling.runs.versions.result import VersionsResult

    request = comparing.CompareRequest(
        command=tuple(command or ()),
        base=base,
        patch=patch,
        before=None if before is None else shell.parse_command(before),
        after=None if after is None else shell.parse_command(after),
        steps=parse_step_count(steps),
        allow=parse_allowed(allow or (), PRECISIONS),
        step_at=step_at,
        out=out,
        timeout_s=timeout,
    )
    with protection.in_place(in_place):
        run = comparing.start(request)
    is_interrupted = False
    try:
        starting.follow(run, _VersionsNarrator(run, in_place))
    except KeyboardInterrupt:
        is_interrupted = True
    code = _print_result(VersionsResult.read(run), fail_slower, is_interrupted, format_name)
    if code:
        raise typer.Exit(code)


def _print_result(
    result: "VersionsResult", fail_slower: float | None, is_interrupted: bool, format_name: str
) -> Exit | None:
    from compiletui.profiling.records.measurements import Outcome
    from compiletui.profiling.views.versions import answer

    error = interruption() if is_interrupted else _why_unjudged(result, fail_slower)
    if result.failed_cell:
        _say_last_lines(result.failed_cell)
    view = answer.versions(result, fail_slower)
    print_view(view, format_name, error)
    shown = "both logs" if result.training is None else "both losses, the profiles and the logs"
    say(f"`compiletui open {result.plan.id}` shows {shown}")
    if is_interrupted:
        return Exit.INTERRUPTED
    if error:
        complain(str(error))
    is_too_slow = fail_slower is not None and result.is_slower_than(fail_slower)
    if result.outcome is Outcome.FAILED or is_too_slow:
        return Exit.FAILED
    return Exit.NO_ANSWER if error else None


def _why_unjudged(result: "VersionsResult", fail_slower: float | None) -> CompiletuiError | None:
    from compiletui.profiling.records.measurements import Outcome
    from compiletui.profiling.views.versions import wording

    cause = wording.why_it_stopped(result)
    if cause:
        code = "version-failed" if result.failed_cell else "cannot-judge"
        return CompiletuiError(cause, code=code)
    if result.outcome is Outcome.SKIPPED:
        return CompiletuiError(f"cannot judge: {wording.reason(result)}", code="cannot-judge")
    if result.outcome is Outcome.PASSED and fail_slower is not None and result.gain is None:
        message = "cannot judge --fail-slower, since the speed-up is unknown"
        return CompiletuiError(message, code="cannot-judge")
    return None


def _say_last_lines(cell: "Cell") -> None:
    lines = cell.log().rstrip().splitlines()[-_LAST_LINES:]
    if lines:
        say(f"{cell.title}'s output ends with:")
    for line in lines:
        say(f"  {line}")


class _VersionsNarrator:
    """Prints a line whenever the comparison moves on. Importing pandas would disturb the job."""

    def __init__(self, run: "Run", in_place: bool) -> None:
        self._run = run
        self._news = progress.Announcer(progress.stopwatch())
        self._compiling = progress.CompileNews()
        plan = run.plan
        assert plan.versions is not None
        writes = "go to your files" if in_place else "are thrown away"
        say(f"run {plan.id}: {plan.versions.before} against {plan.versions.after}; writes {writes}")

    def __call__(self, cells: "list[Cell]") -> None:
        from compiletui.profiling.views.versions import check_progress

        script, training = self._run.plan.script, self._run.folder.training.read()
        if script and script.step:
            self._news.say_step(script)
        check_run = None if training else self._run.folder.check_run.read()
        if check_run:
            self._news.say(check_progress.in_words(check_run))
        if training:
            self._news.say(f"check {training.outcome}, over {counted(training.steps, 'step')}")
        for cell in cells:
            if cell.state.phase not in ("", "waiting"):
                self._news.say(f"{cell.plan.version}: {cell.state.phase}")
            for news in self._compiling.of(cell):
                self._news.say(f"{cell.plan.version}: {news}")
