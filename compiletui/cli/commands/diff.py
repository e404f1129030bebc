"""`compiletui diff`"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from compiletui.cli import completing, options
from compiletui.cli.output import Exit, complain, print_view
from compiletui.cli.progress import progress_bar
from compiletui.errors import CompiletuiError

if TYPE_CHECKING:
    from compiletui.profiling.views.table import View


def diff(
    before: Annotated[
        str, Argument(metavar="SOURCE", help="The baseline.", autocompletion=completing.runs)
    ],
    after: Annotated[
        str,
        Argument(metavar="SOURCE", help="What to compare with it.", autocompletion=completing.runs),
    ],
    view: options.ViewName = None,
    workload: options.Workload = None,
    backends: options.Backends = None,
    params: options.Params = None,
    steps: options.Steps = None,
    fail_slower: Annotated[
        float | None,
        Option(
            "--fail-slower",
            metavar="PERCENT",
            parser=options.parse_percent,
            help="Exit with 1 if a cell regressed by more than this, or 2 if it cannot be judged.",
        ),
    ] = None,
    format_name: options.Format = "table",
) -> None:
    """Print what changed between two runs, or two traces."""
    from compiletui.profiling.sources.opening import open_source
    from compiletui.profiling.sources.pairs import pair_of
    from compiletui.profiling.views import registry

    selection = replace(
        options.selection(workload, backends, params), steps=options.parse_steps(steps)
    )
    with progress_bar("Reading") as progress:
        pair = pair_of(open_source(before, progress), open_source(after, progress), fail_slower)
        found = pair.view(registry.respell(view or pair.default_view), selection)
    if fail_slower is None:
        print_view(found, format_name)
        return
    changes = found if found.name == "changes" else pair.view("changes", selection)
    _print_with_verdict(found, changes, format_name)


def _print_with_verdict(shown: "View", changes: "View", format_name: str) -> None:
    """Names each cell that regressed or cannot be judged, and exits as the gate does."""
    from compiletui.profiling.records.plan import work_title

    rows = changes.frame
    complaints, unjudged = [], []
    for row in rows[rows["reason"].notna()].to_dict("records"):
        outcome = "regressed" if row["judged"] else "cannot be judged"
        work = work_title(row["workload"], row["params"])
        complaints.append(f"{work} on {row['backend']} {outcome}: {row['reason']}")
        if not row["judged"]:
            unjudged.append(complaints[-1])
    error = CompiletuiError("; ".join(unjudged), code="cannot-judge") if unjudged else None
    print_view(shown, format_name, error)
    for complaint in complaints:
        complain(complaint)
    if rows["regressed"].any():
        raise typer.Exit(Exit.FAILED)
    if not rows["judged"].all():
        raise typer.Exit(Exit.NO_ANSWER)
