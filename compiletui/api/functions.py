"""One function for each command."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from compiletui import notebook
from compiletui.api.arguments import (
    Name,
    as_list,
    check_percent,
    command_words,
    params_as_text,
    selection_of,
    shell_words,
)
from compiletui.api.results import Results, name_of
from compiletui.api.waiting import follow, sent, working
from compiletui.errors import UsageError
from compiletui.profiling.records.versions.request import PRECISIONS
from compiletui.profiling.runs import recording, starting, store
from compiletui.profiling.runs.request import Request, parse_allowed, parse_step_count, split_values
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions import comparing
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.runs.watching import starting as watching
from compiletui.profiling.runs.watching.asking import ask_for_profile
from compiletui.profiling.sources import faults
from compiletui.profiling.sources.kernels import CellKernel
from compiletui.profiling.sources.opening import open_run, open_source
from compiletui.profiling.sources.pairs import pair_of
from compiletui.profiling.sources.runs import RunSource, VersionsSource
from compiletui.profiling.tuning import starting as tuning
from compiletui.profiling.tuning.cures import recorded
from compiletui.profiling.tuning.request import TuneRequest, goal_of, parse_edits, with_training
from compiletui.profiling.views.versions.answer import versions

_Live = tuple[Callable[..., Any], Any]
"""A module or a function, and its inputs, as a workload's function returns them."""
_Source = Any
"""A `Name`, `Results` or a `torch.profiler.profile`, whose class cannot be named without torch."""


def open(source: _Source = "last") -> Results:
    """Opens a run folder, a run's id, `last`, a trace file, or a folder of traces.

    It also takes a `torch.profiler.profile` that has finished.
    """
    return Results(open_source(name_of(source)))


def run(
    *workloads: Name | _Live,
    suite: str | None = None,
    backends: str | Iterable[str] = (),
    params: Mapping[str, object] | None = None,
    train: bool = False,
    device: str | None = None,
    python: Name | None = None,
    out: Name | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    profile: bool = True,
    cold: bool = False,
    launcher: str | None = None,
    resume: "Name | Results | None" = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui run` does, and returns once every cell has finished or failed.

    A workload is a name, or a pair `(model, inputs)`, of which the workers get a copy.
    In `params`, a list of values makes a sweep, and a tuple of integers is one shape.
    """
    request = Request(
        suite=suite,
        backends=split_values(as_list(backends)),
        params=params_as_text(params),
        device=device and str(device),
        python=os.fspath(python) if python else None,
        launcher=launcher,
        out=Path(out) if out else None,
        timeout_s=timeout,
        jobs=jobs,
        profile=profile,
        cold=cold,
    )
    with working(trust, in_place) as display, sent(workloads, display) as ready:
        device = request.device or ready.gpu
        request = replace(request, workloads=ready.workloads, objects=ready.copy, device=device)
        started = starting.start(request.training(train), name_of(resume) if resume else None)
        follow(started, display)
    return Results(RunSource(started))


def record(
    command: str | Iterable[Name],
    *,
    backends: str | Iterable[str] = (),
    step_at: str | None = None,
    out: Name | None = None,
    timeout: float | None = None,
    cold: bool = False,
    cures: bool = True,
    cure_limit: float = recorded.USUAL_LIMIT_S,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui record` does, and returns once the command has been stopped.

    `command` is a list of words, or one string that is split as a shell would split it.
    What the command writes is thrown away, unless `in_place` is true. Cures for its graph breaks
    and recompiles are then tried, for at most `cure_limit` seconds, unless `cures` is false.
    """
    if not cure_limit >= 1:
        raise UsageError(f"cure_limit takes 1 second or more, not {cure_limit!r}")
    request = recording.RecordRequest(
        command=command_words(command),
        backends=split_values(as_list(backends)),
        step_at=step_at,
        out=Path(out) if out else None,
        timeout_s=timeout,
        cold=cold,
    )
    with working(trust, in_place) as display:
        started = recording.start(request)
        follow(started, display)
        if cures and not in_place:
            obstacle = recorded.try_all(started, cure_limit, display.say)
            if obstacle:
                warnings.warn(f"no more cures are tried: {obstacle}", stacklevel=2)
    return Results(RunSource(started))


def watch(
    command: str | Iterable[Name] = (),
    *,
    step_at: str | None = None,
    out: Name | None = None,
    profile: "Name | Results | None" = None,
) -> Results:
    """Does what `compiletui watch` does, and returns once the command has ended by itself.

    The result's `exit_code` is the command's. With `profile`, that watched job profiles its next
    steps instead, and the result's `view()` is their `breakdown`.
    """
    request = watching.WatchRequest(command_words(command), step_at, Path(out) if out else None)
    if profile is None:
        with watching.opened(request) as started, notebook.showing_progress("Watching") as display:
            display.announce(
                f"Watching. In a terminal, `compiletui open {started.plan.id}` shows it"
            )
            status = watching.run_job(request, started)
        results = open(started.folder.path)
        results.exit_code = status.exit_code
        return results
    if request != watching.WatchRequest(()):
        raise UsageError("profile takes a job that is running, and so no command or out")
    watched = store.require(name_of(profile))
    with notebook.showing_progress("Waiting for the job to profile its next steps"):
        source = RunSource(Run(ask_for_profile(watched).path))
    return Results(source, source.job_view("breakdown"))


def compare(
    command: str | Iterable[Name] = (),
    *,
    base: str | None = None,
    patch: Name | None = None,
    before: str | Iterable[Name] | None = None,
    after: str | Iterable[Name] | None = None,
    steps: int | None = None,
    allow: str | Iterable[str] = (),
    fail_slower: float | None = None,
    step_at: str | None = None,
    out: Name | None = None,
    timeout: float | None = None,
    in_place: bool = False,
) -> Results:
    """Does what `compiletui compare` does, and returns once both versions have been stopped.

    Each command is a list of words, or one string as it would be typed in a shell. The result's
    `view()` is `versions`, whose `regressed` says whether `fail_slower` tripped.
    """
    check_percent(fail_slower)
    request = comparing.CompareRequest(
        command=shell_words(command),
        base=base,
        patch=None if patch is None else Path(patch),
        before=None if before is None else shell_words(before),
        after=None if after is None else shell_words(after),
        steps=parse_step_count(steps),
        allow=parse_allowed(as_list(allow), PRECISIONS),
        step_at=step_at,
        out=Path(out) if out else None,
        timeout_s=timeout,
    )
    with working(in_place=in_place) as display:
        started = comparing.start(request)
        follow(started, display)
    return Results(VersionsSource(started), versions(VersionsResult.read(started), fail_slower))


def diff(before: _Source, after: _Source, *, fail_slower: float | None = None) -> Results:
    """Does what `compiletui diff` does, for two runs, or two traces or profiles.

    The result's `view()` is `changes` for runs, with `regressed` judged at `fail_slower` percent,
    `why` for two profiles of a watched job, and `delta` for traces.
    """
    check_percent(fail_slower)
    first, second = open_source(name_of(before)), open_source(name_of(after))
    return Results(pair_of(first, second, fail_slower))


def bisect(
    run: "Name | Results" = "last",
    *,
    workload: Name | None = None,
    backend: str | None = None,
    params: Mapping[str, object] | None = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui bisect` does. The result's `view()` is that cell's `divergence`."""
    source = open_run(name_of(run))
    with working(trust, in_place) as display:
        cell = faults.bisect(source.run, selection_of(workload, backend, params), display.say)
    return Results(source, source.cell_view("divergence", cell))


def tune(
    workload: Name | _Live | Sequence[Name] | None = None,
    *,
    command: str | Iterable[Name] = (),
    params: Mapping[str, object] | None = None,
    train: bool = False,
    budget: float | None = None,
    allow: str | Iterable[str] = (),
    max_memory: str | int | None = None,
    steps: int | None = None,
    step_at: str | None = None,
    device: str | None = None,
    python: Name | None = None,
    out: Name | None = None,
    resume: "Name | Results | None" = None,
    without: str | Iterable[str] | None = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui tune` does, and returns when the search has ended.

    Give a workload as for `run`, or a `command` as for `record`. Words in the workload's place are
    a command. In the `tuning` view the winner comes first, and a workload's `code` is what to
    paste. A script's edits are in the `patch` view.
    """
    if isinstance(workload, list | tuple) and _is_command(workload):
        command = workload
        workload = None
    request = TuneRequest(
        command=command_words(command),
        params=with_training(params_as_text(params), train),
        budget_s=None if budget is None else float(budget),
        goal=goal_of(
            as_list(allow),
            max_memory,
            None if steps is None else int(steps),
        ),
        step_at=step_at,
        device=device and str(device),
        python=os.fspath(python) if python else None,
        out=os.fspath(out) if out else None,
        resume=name_of(resume) if resume else None,
        without=parse_edits(None if without is None else as_list(without)),
    )
    workloads = [] if workload is None else [workload]
    with working(trust, in_place) as display, sent(workloads, display) as ready:
        name = ready.workloads[0] if ready.workloads else None
        device = request.device or ready.gpu
        started = tuning.start(replace(request, workload=name, objects=ready.copy, device=device))
        follow(started, display)
    return Results(RunSource(started))


def _is_command(words: Sequence[object]) -> bool:
    """A live workload is a pair too, but begins with a callable."""
    return not words or isinstance(words[0], str | os.PathLike)


def inspect(
    run: "Name | Results" = "last",
    kernel: str = "",
    *,
    workload: Name | None = None,
    backend: str | None = None,
    params: Mapping[str, object] | None = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui inspect` does. The result's `view()` is that kernel's counters."""
    source = open_source(name_of(run))
    found = CellKernel.find(source, selection_of(workload, backend, params), kernel)
    with working(trust, in_place) as display:
        return Results(source, found.inspect(display.say))
