"""`compiletui tune`"""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from compiletui.cli import completing, options, progress
from compiletui.cli.output import Exit, fail_if, interruption, print_data, print_view, say
from compiletui.errors import CompiletuiError, UsageError

if TYPE_CHECKING:
    from compiletui.profiling.runs.run import Cell, Run
    from compiletui.profiling.tuning.search.facts import Result
    from compiletui.profiling.tuning.standings import Standings

_COMMAND = "compiletui.command"


class TuneCommand(TyperCommand):
    """Keeps the words after `--` apart, since the parser would take them for the workload."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = tuple(args[end + 1 :])
        return super().parse_args(ctx, args[:end])


def tune(
    context: typer.Context,
    workloads: Annotated[
        list[str] | None,
        Argument(
            metavar="WORKLOAD | -- COMMAND...",
            help="A workload as for `run`, or a command as for `record`.",
            autocompletion=completing.workloads,
        ),
    ] = None,
    params: Annotated[
        list[str] | None,
        Option("-p", "--param", metavar="NAME=VALUE", help="The baseline's parameters."),
    ] = None,
    train: Annotated[bool, Option("--train", help="The same as -p mode=train.")] = False,
    budget: Annotated[
        str | None, Option("--budget", metavar="SECONDS", help="The time limit; by default 300.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(
            "--allow",
            metavar="tf32,bfloat16,float16,freezing",
            help="Lower precisions to try, and whether the weights never change.",
        ),
    ] = None,
    max_memory: Annotated[
        str | None, Option("--max-memory", metavar="SIZE", help="The winner's limit, as in 40GiB.")
    ] = None,
    steps: Annotated[
        str | None, Option("--steps", metavar="N", help="Minimise compile time plus N steps.")
    ] = None,
    step_at: Annotated[
        str | None, Option("--step-at", metavar="FUNCTION", help="For a command, as in `record`.")
    ] = None,
    device: options.Device = None,
    python: options.Python = None,
    out: options.Out = None,
    resume: Annotated[
        str | None,
        Option(
            "--resume",
            metavar="RUN",
            help="Go on with a tuning, for another budget.",
            autocompletion=completing.runs,
        ),
    ] = None,
    without: Annotated[
        list[str] | None,
        Option(
            "--without", metavar="EDIT,...", help="With --resume: leave these out of the patch."
        ),
    ] = None,
    in_place: options.InPlace = False,
    trust: options.Trust = False,
    format_name: options.Format = "table",
) -> None:
    """Make a job faster: a checked patch for a script, or the code to paste for a workload."""
    from compiletui.profiling.runs.request import parse_assignments
    from compiletui.profiling.runs.starting import follow
    from compiletui.profiling.tuning import request, starting
    from compiletui.profiling.tuning.standings import Standings

    if workloads and len(workloads) > 1:
        raise UsageError("tune one workload at a time, or put -- before a command")
    asked = request.TuneRequest(
        workload=workloads[0] if workloads else None,
        command=context.meta[_COMMAND],
        params=request.with_training(parse_assignments(params or ()), train),
        budget_s=request.parse_budget(budget),
        goal=request.goal_of(allow or (), max_memory, steps),
        step_at=step_at,
        device=device,
        python=python,
        out=str(out) if out else None,
        resume=resume,
        without=request.parse_edits(without),
    )
    with options.permitting(trust, in_place):
        run = starting.start(asked)
    say(f"tuning {run.plan.id}; Ctrl-C stops it and keeps the best so far")
    try:
        follow(run, _Commentator(run))
    except KeyboardInterrupt:
        _print_answer(Standings(run), format_name, interruption())
        raise typer.Exit(Exit.INTERRUPTED) from None
    standings = Standings(run)
    problem = _why_no_answer(standings)
    error = CompiletuiError(problem, code="no-winner") if problem else None
    _print_answer(standings, format_name, error)
    fail_if(error)


def _print_answer(standings: "Standings", format_name: str, error: CompiletuiError | None) -> None:
    from compiletui.profiling.tuning.unknown import unknown_answer
    from compiletui.profiling.views.runs import tuning

    view = tuning.of_standings(standings)
    print_view(view, format_name, error)
    patch = standings.patch
    if patch is None and standings.edits:
        patch = standings.edits.unverified
    if patch:
        # A longer fence, since the user's source may hold one of three backticks.
        _print_code(patch.trial.diff.replace("\r", ""), "diff", "````", format_name)
        say(f"`compiletui export {standings.run.plan.id} -o faster.patch` writes the patch")
    elif standings.winner and not unknown_answer(standings):
        _print_code(view.frame["code"].iloc[0], "python", "```", format_name)
    say(f"`compiletui open {standings.run.plan.id}` explains each candidate")


def _print_code(code: str, language: str, fence: str, format_name: str) -> None:
    """JSON and CSV have it in their rows."""
    if format_name == "table":
        print_data(f"\n{code}")
    elif format_name == "md":
        print_data(f"\n{fence}{language}\n{code}{fence}\n")


def _why_no_answer(standings: "Standings") -> str | None:
    if standings.winner or standings.patch or standings.tuning.error:
        return standings.tuning.error
    if standings.ranking.memory_is_unknown:
        return "nothing can be shown to fit in --max-memory"
    if standings.ranking.baseline and standings.ranking.baseline.speedup:
        return "nothing that was tried fits in --max-memory"
    return "the budget ran out before eager had been measured"


def _figure(result: "Result", standings: "Standings") -> str:
    from compiletui.profiling.analysis.text import duration

    if result is standings.ranking.baseline:
        return f"{duration(result.eager_us or 0)} a step"
    gain = result.speedup or result.first.speedup
    assert gain is not None
    return f"{gain.value:.2f}x"


class _Commentator:
    """Prints a line when a candidate starts, and another when its figures are known."""

    def __init__(self, run: "Run") -> None:
        self._said: set[str] = set()
        self._seen: object = None
        self._run = run
        self._compiling = progress.CompileNews()

    def __call__(self, cells: "list[Cell]") -> None:
        self._tell_of_results(cells)
        self._tell_of_compiling(cells)

    def _tell_of_compiling(self, cells: "list[Cell]") -> None:
        from compiletui.profiling.tuning.standings import Standings

        for cell in (*cells, *self._run.cells_of_trials()):
            for news in self._compiling.of(cell):
                line = f"{cell.plan.version or cell.plan.backend}: {news}"
                self._say_once(line, line, Standings(self._run))

    def _tell_of_results(self, cells: "list[Cell]") -> None:
        from compiletui.profiling.tuning.standings import Standings

        folder = self._run.folder
        search = folder.patches.read()
        trials = search.trials if search else ()
        running = [folder.trial(n) for n, trial in enumerate(trials) if not trial.finished]
        stages = [(each.check_run.read(), each.training.path.exists()) for each in running]
        seen = [cell.state for cell in cells], folder.tuning.read(), search, stages
        if seen == self._seen:
            return
        self._seen, standings = seen, Standings(self._run)
        script = self._run.plan.script
        if script and script.step:
            self._say_once(script.step, f"a step is {script.step}", standings)
        for entry in standings.entries:
            title, first = entry.result.candidate.title, entry.result.first
            if first.status == "cancelled":
                continue
            if not (first.status.finished or first.speedup):
                line = subject = f"trying {title}, because {entry.trial.why}"
            elif standings.is_being_repeated(entry):
                line = subject = f"timing {title} again in a fresh process"
            elif first.speedup:
                line = f"{title}: {_figure(entry.result, standings)}"
                # Each new timing of eager moves all figures a little, which is no news.
                subject = f"{title} after {len(entry.result.repeats)} repeats"
            else:
                line = subject = ": ".join(filter(None, (title, first.status, first.error)))
            if entry.cell.plan.in_script and first.speedup and not first.status.finished:
                # A script's figures are saved as its steps come in, and still move.
                line, subject = f"{line} so far", f"{title} so far"
            self._say_once(subject, line, standings)
        self._tell_of_edits(standings)

    def _tell_of_edits(self, standings: "Standings") -> None:
        from compiletui.profiling.views.runs import trials

        known = standings.edits
        if known is None:
            return
        for result in known.results:
            title, trial = trials.candidate(result, known), result.trial
            line = f"{'checking' if trial.is_checked else 'trying'} {title}, because {trial.why}"
            if trial.finished:
                line = f"{title}: {trials.outcome(result, standings)}"
            self._say_once(f"{result.number} {line}", line, standings)
            stage = trials.progress(result)
            if stage:
                self._say_once(f"{result.number} {stage}", stage, standings)

    def _say_once(self, subject: str, line: str, standings: "Standings") -> None:
        if subject not in self._said:
            self._said.add(subject)
            say(f"[{standings.spent_s or 0:3.0f} s] {line}")
