"""`compiletui run`"""

import importlib
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from compiletui.cli import completing, options, progress
from compiletui.cli.output import Exit, fail_if, print_view, say
from compiletui.errors import CompiletuiError
from compiletui.nouns import counted

if TYPE_CHECKING:
    from compiletui.profiling.runs.run import Cell


def run(
    workloads: Annotated[
        list[str] | None,
        Argument(
            metavar="WORKLOAD...",
            help="A built-in name, torchvision:NAME, timm:NAME, hf:NAME or FILE.py[:FUNCTION].",
            autocompletion=completing.workloads,
        ),
    ] = None,
    suite: Annotated[
        str | None,
        Option(
            "--suite",
            metavar="NAME",
            help="Run a suite instead of workloads.",
            autocompletion=completing.suites,
        ),
    ] = None,
    backends: Annotated[
        list[str] | None,
        Option(
            "-b",
            "--backend",
            metavar="BACKEND,...|all",
            help="By default inductor. Eager is always included.",
            autocompletion=completing.backends,
        ),
    ] = None,
    params: Annotated[
        list[str] | None,
        Option("-p", "--param", metavar="NAME=VALUE,...", help="Several values make a sweep."),
    ] = None,
    train: Annotated[bool, Option("--train", help="The same as -p mode=train.")] = False,
    device: options.Device = None,
    python: options.Python = None,
    out: options.Out = None,
    timeout: Annotated[
        float | None,
        Option("--timeout", metavar="SECONDS", help="Each cell's limit; by default 1800."),
    ] = None,
    jobs: Annotated[
        int | None, Option("--jobs", metavar="N", help="How many cells compile in parallel.")
    ] = None,
    no_profile: Annotated[bool, Option("--no-profile", help="Only check and time.")] = False,
    cold: Annotated[bool, Option("--cold", help="Compile with an empty cache.")] = False,
    launcher: Annotated[
        str | None,
        Option(
            "--launcher", metavar="COMMAND", help='Start the runner under it: "srun --gres=gpu:1".'
        ),
    ] = None,
    resume: Annotated[
        str | None,
        Option(
            "--resume",
            metavar="RUN",
            help="Run the cells that have no result.",
            autocompletion=completing.runs,
        ),
    ] = None,
    in_place: options.InPlace = False,
    trust: options.Trust = False,
    format_name: options.Format = "table",
) -> None:
    """Compile, check, time and profile workloads, and print the summary."""
    from compiletui.profiling.runs import starting
    from compiletui.profiling.runs.request import Request, parse_assignments, split_values

    request = Request(
        workloads=tuple(workloads or ()),
        suite=suite,
        backends=split_values(backends or ()),
        params=parse_assignments(params or ()),
        device=device,
        python=python,
        launcher=launcher,
        out=out,
        timeout_s=timeout,
        jobs=jobs,
        profile=not no_profile,
        cold=cold,
    )
    with options.permitting(trust, in_place):
        started = starting.start(request.training(train), resume, say, _import_views)
    plan = started.plan
    say(f"run {plan.id}: {counted(len(plan.cells), 'cell')} on {plan.cells[0].device}")
    try:
        starting.follow(started, _Reporter())
    except KeyboardInterrupt:
        say(f"cancelled; `compiletui run --resume {plan.id}` does the rest")
        raise typer.Exit(Exit.INTERRUPTED) from None

    from compiletui.profiling.profiles.selection import Selection
    from compiletui.profiling.sources.runs import RunSource

    error = None
    failures = sum(cell.spoils_run for cell in started.cells())
    if failures:
        message = f"{failures} of {counted(len(started.plan.cells), 'cell')} gave no valid result"
        error = CompiletuiError(message, code="cell-failed")
    print_view(RunSource(started).view("summary", Selection()), format_name, error)
    say(f"`compiletui open {plan.id}` shows why, and each cell's log")
    fail_if(error)


def _import_views() -> None:
    importlib.import_module("compiletui.profiling.sources.runs")


class _Reporter:
    """Prints a line when a cell starts to compile, when it has new figures, and when it ends.

    While the last cells are labelled nothing is timed, so it reads the traces for the summary.
    """

    def __init__(self) -> None:
        self._said: dict[str, set[str]] = {}
        self._ended: set[str] = set()
        self._has_read_traces = False
        self._compiling = progress.CompileNews()

    def __call__(self, cells: "list[Cell]") -> None:
        for cell in cells:
            state, name = cell.state, cell.plan.id
            if not state.phase and not state.status.finished:
                # A cell that ran out of memory beside others is queued again, and starts afresh.
                self._said.pop(name, None)
            elif name not in self._ended:
                self._report(cell, len(cells))
        phases = {cell.state.phase for cell in cells if not cell.state.status.finished}
        if phases == {"labelling"} and not self._has_read_traces:
            from compiletui.profiling.trace.read import reader

            self._has_read_traces = True
            for cell in cells:
                reader.cache_ahead(cell.folder.trace)

    def _report(self, cell: "Cell", total: int) -> None:
        from compiletui.profiling.views.runs.so_far import figures_so_far

        state, said = cell.state, self._said.setdefault(cell.plan.id, set())
        known = figures_so_far(cell)
        if state.phase == "compiling" and cell.plan.backend != "eager":
            known["compiling"] = "compiling"
        if state.status.finished:
            self._ended.add(cell.plan.id)
            known["end"] = ": ".join(filter(None, (state.status, state.error)))
        news = [text for name, text in known.items() if name not in said]
        news += self._compiling.of(cell)
        if news:
            say(f"[{len(self._ended)}/{total}] {cell.title}: {'; '.join(news)}")
        said.update(known)
