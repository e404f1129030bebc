"""`compiletui export`: the file's ending chooses a trace, a report, a patch or a script."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from compiletui.cli import options
from compiletui.cli.output import say
from compiletui.cli.progress import progress_bar, stages
from compiletui.errors import UsageError
from compiletui.paths import expanded

if TYPE_CHECKING:
    from compiletui.profiling.profiles.selection import Selection

_OUT_HELP = "A trace (.json, .json.gz), a report (.html, .md), a .patch or a script (.py)."


def export(
    source: options.Source,
    out: Annotated[Path, Option("-o", "--out", metavar="FILE", help=_OUT_HELP)],
    workload: options.Workload = None,
    backends: options.Backends = None,
    params: options.Params = None,
    steps: options.Steps = None,
    kernel: Annotated[
        str | None, Option("--kernel", metavar="NAME", help=options.KERNEL_HELP)
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    serve: Annotated[
        bool, Option("--serve", help="Then serve the trace on 127.0.0.1, for Perfetto through SSH.")
    ] = False,
    real_data: Annotated[
        bool, Option("--real-data", help="Let a script carry your weights and inputs.")
    ] = False,
    in_place: options.InPlace = False,
    trust: options.Trust = False,
) -> None:
    """Write a patch, a Chrome trace, a report for a colleague, or a reproducer."""
    from compiletui.profiling.report import writing
    from compiletui.profiling.sources import patch
    from compiletui.profiling.trace.export.serving import scp_line
    from compiletui.profiling.trace.output import check_target
    from compiletui.profiling.views.units import size

    out = expanded(out)
    selection = options.selection(workload, backends, params)
    numbers = options.parse_steps(steps)
    is_report = out.suffix.lower() in writing.ENDINGS
    is_script = out.suffix.lower() == ".py"
    is_patch = out.suffix.lower() in patch.ENDINGS
    if is_patch and (numbers or serve or kernel is not None):
        raise UsageError("a patch takes no --step, --serve or --kernel")
    if serve and (is_report or is_script):
        raise UsageError("--serve is for a trace; copy any other file with scp")
    if kernel is not None and not is_script:
        raise UsageError("--kernel writes a script, so the file's name must end in .py")
    if real_data and not is_script:
        raise UsageError("--real-data is for a script, so the file's name must end in .py")
    if numbers and is_script:
        raise UsageError("a reproducer runs the cell again, so it takes no --step")
    check_target(out, force=force)
    if is_patch:
        _patch(source, selection, out, force)
        return
    if is_report:
        _report(source, replace(selection, steps=numbers), out, force)
    elif is_script:
        with options.permitting(trust, in_place):
            _reproducer(source, selection, kernel, out, force, real_data)
    else:
        _trace(source, selection, numbers, out, force)
    say(f"Wrote {out} ({size(out.stat().st_size)}). To fetch it, run on your own machine:")
    say(f"  {scp_line(out)}")
    if serve:
        _serve(out)


def _patch(source: str, selection: "Selection", out: Path, force: bool) -> None:
    from compiletui.profiling.sources.opening import open_run
    from compiletui.profiling.sources.patch import export_patch

    run = open_run(source)
    trial = run.selected_trial(selection)
    if trial is None and (selection.backends or selection.params):
        raise UsageError("a patch is the tuning's answer, or else that of `-p trial=N`")
    notes = export_patch(run, out, force, trial)
    say(f"Wrote {out}. {notes[0]}")
    say(notes[1])


def _report(source: str, selection: "Selection", out: Path, force: bool) -> None:
    from compiletui.profiling.report.writing import export_report
    from compiletui.profiling.sources.opening import open_source

    with progress_bar("Reading") as progress:
        export_report(open_source(source, progress), selection, out, force, progress)


def _reproducer(
    source: str, selection: "Selection", kernel: str | None, out: Path, force: bool, real_data: bool
) -> None:
    from compiletui.profiling.sources import faults
    from compiletui.profiling.sources.kernels import CellKernel
    from compiletui.profiling.sources.opening import open_run, open_source

    if kernel is None:
        run = open_run(source).run
        cell = faults.select_faulty_cell(run, selection)
        notes = faults.export_reproducer(run, cell, out, force, stages(), real_data)
    else:
        found = CellKernel.find(open_source(source), selection, kernel)
        notes = found.export(out, force, stages(), real_data)
    for sentence in notes:
        say(sentence)


def _trace(
    source: str, selection: "Selection", steps: tuple[int, ...], out: Path, force: bool
) -> None:
    from compiletui.profiling.sources.opening import open_source
    from compiletui.profiling.sources.parts import parts_of
    from compiletui.profiling.trace.export.writer import export_trace

    with progress_bar("Reading") as progress:
        parts = parts_of(open_source(source, progress), selection)
    with progress_bar("Writing") as progress:
        export_trace(parts, out, steps=steps, force=force, progress=progress)
    warnings = itertools.chain.from_iterable(part.trace.warnings for part in parts)
    for message in dict.fromkeys(warning.message for warning in warnings):
        say(f"warning: {message}")


def _serve(path: Path) -> None:
    from compiletui.profiling.trace.export.serving import serve

    with serve(path) as server:
        say(f"Serving it at {server.url} until ctrl+c. Run on your own machine:")
        say(f"  {server.ssh_line}")
        say("and open:")
        say(f"  {server.perfetto_link}")
        server.serve_forever()
