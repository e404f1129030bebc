"""The Python API. It does what the commands do, and returns tables as DataFrames."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from compiletui import consent, notebook
from compiletui.errors import CompiletuiError, InputError, UsageError
from compiletui.folders import cache_folder
from compiletui.profiling.live import profiles
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.live import callers
from compiletui.profiling.records.versions.request import PRECISIONS
from compiletui.profiling.report import brief, writing
from compiletui.profiling.runs import protection, recording, starting, store
from compiletui.profiling.runs.request import Request, parse_allowed, parse_step_count, split_values
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions import comparing
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.runs.watching import starting as watching
from compiletui.profiling.runs.watching.asking import ask_for_profile
from compiletui.profiling.sources import faults
from compiletui.profiling.sources.kernels import CellKernel
from compiletui.profiling.sources.opening import Source, open_run, open_source
from compiletui.profiling.sources.pairs import RunPair, TracePair, pair_of
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.tuning import starting as tuning
from compiletui.profiling.tuning.request import TuneRequest, goal_of, parse_edits, with_training
from compiletui.profiling.views import registry
from compiletui.profiling.views.table import View
from compiletui.profiling.views.versions.answer import versions
from compiletui.workloads.parameters import spell

_Name = str | os.PathLike[str]
_Live = tuple[Callable[..., Any], Any]
"""A module or a function, and its inputs, as a workload's function returns them."""
_Source = Any
"""A `_Name`, `Results` or a `torch.profiler.profile`, whose class cannot be named without torch."""


class Results:
    """A run, a trace or a pair of them, as every function here returns it."""

    exit_code: int | None = None
    """That of the command that `watch` ran. It is negative if a signal ended the command."""

    def __init__(self, source: Source | RunPair | TracePair, answer: View | None = None) -> None:
        """`answer` is the view that the call which made this has just computed."""
        self._source, self._answer = source, answer

    @property
    def path(self) -> Path:
        """The run's folder, or the trace's file. Of a pair, it is the second one's."""
        if isinstance(self._source, RunPair | TracePair):
            return self._source.after.path
        return self._source.path

    def view(
        self,
        name: str | None = None,
        *,
        workload: _Name | None = None,
        backend: str | None = None,
        params: Mapping[str, object] | None = None,
        against: str | None = None,
    ) -> pd.DataFrame:
        """The table that `compiletui report --view NAME` prints.

        Its warnings are in `.attrs["warnings"]`, as dicts with `code` and `message`, and the
        sentence above it is in `.attrs["headline"]`.
        """
        selection = replace(_selection(workload, backend, params), against=against)
        if self._answer and name in (None, self._answer.name) and selection == Selection():
            view = self._answer
        else:
            view = self._source.view(registry.respell(name or self._source.default_view), selection)
        frame = view.frame.copy()
        frame.attrs["warnings"] = [{"code": w.code, "message": w.message} for w in view.warnings]
        frame.attrs["headline"] = view.caption
        return frame

    def __repr__(self) -> str:
        if isinstance(self._source, RunPair | TracePair):
            return f"compiletui.diff({str(self._source.before.path)!r}, {str(self.path)!r})"
        return f"compiletui.open({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """Jupyter draws this."""
        try:
            return writing.notebook_html(brief.of_result(self._source, self._answer))
        except CompiletuiError as error:
            return writing.as_text(f"{self!r} cannot be drawn: {error}")


def open(source: _Source = "last") -> Results:
    """Opens a run folder, a run's id, `last`, a trace file, or a folder of traces.

    It also takes a `torch.profiler.profile` that has finished.
    """
    return Results(open_source(_name_of(source)))


def run(
    *workloads: _Name | _Live,
    suite: str | None = None,
    backends: str | Iterable[str] = (),
    params: Mapping[str, object] | None = None,
    train: bool = False,
    device: str | None = None,
    python: _Name | None = None,
    out: _Name | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    profile: bool = True,
    cold: bool = False,
    launcher: str | None = None,
    resume: "_Name | Results | None" = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui run` does, and returns once every cell has finished or failed.

    A workload is a name, or a pair `(model, inputs)`, of which the workers get a copy.
    In `params`, a list of values makes a sweep, and a tuple of integers is one shape.
    """
    request = Request(
        suite=suite,
        backends=split_values([backends] if isinstance(backends, str) else backends),
        params=_params_as_text(params),
        device=device and str(device),
        python=os.fspath(python) if python else None,
        launcher=launcher,
        out=Path(out) if out else None,
        timeout_s=timeout,
        jobs=jobs,
        profile=profile,
        cold=cold,
    )
    with _working(trust, in_place) as display, _sent(workloads, display) as (names, objects, gpu):
        request = replace(request, workloads=names, objects=objects, device=request.device or gpu)
        started = starting.start(request.training(train), _name_of(resume) if resume else None)
        _follow(started, display)
    return Results(RunSource(started))


def record(
    command: str | Iterable[_Name],
    *,
    backends: str | Iterable[str] = (),
    step_at: str | None = None,
    out: _Name | None = None,
    timeout: float | None = None,
    cold: bool = False,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui record` does, and returns once the command has been stopped.

    `command` is a list of words, or one string that is split as a shell would split it.
    What the command writes is thrown away, unless `in_place` is true.
    """
    request = recording.RecordRequest(
        command=_words(command),
        backends=split_values([backends] if isinstance(backends, str) else backends),
        step_at=step_at,
        out=Path(out) if out else None,
        timeout_s=timeout,
        cold=cold,
    )
    with _working(trust, in_place) as display:
        started = recording.start(request)
        _follow(started, display)
    return Results(RunSource(started))


def watch(
    command: str | Iterable[_Name] = (),
    *,
    step_at: str | None = None,
    out: _Name | None = None,
    profile: "_Name | Results | None" = None,
) -> Results:
    """Does what `compiletui watch` does, and returns once the command has ended by itself.

    The result's `exit_code` is the command's. With `profile`, that watched job profiles its next
    steps instead, and the result's `view()` is their `breakdown`.
    """
    request = watching.WatchRequest(_words(command), step_at, Path(out) if out else None)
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
    watched = store.find(_name_of(profile))
    if watched is None:
        raise InputError(f"no such run: {_name_of(profile)}")
    with notebook.showing_progress("Waiting for the job to profile its next steps"):
        source = RunSource(Run(ask_for_profile(watched).path))
    return Results(source, source.job_view("breakdown"))


def compare(
    command: str | Iterable[_Name] = (),
    *,
    base: str | None = None,
    patch: _Name | None = None,
    before: str | Iterable[_Name] | None = None,
    after: str | Iterable[_Name] | None = None,
    steps: int | None = None,
    allow: str | Iterable[str] = (),
    fail_slower: float | None = None,
    step_at: str | None = None,
    out: _Name | None = None,
    timeout: float | None = None,
    in_place: bool = False,
) -> Results:
    """Does what `compiletui compare` does, and returns once both versions have been stopped.

    Each command is a list of words, or one string as it would be typed in a shell. The result's
    `view()` is `versions`, whose `regressed` says whether `fail_slower` tripped.
    """
    _check_percent(fail_slower)
    request = comparing.CompareRequest(
        command=_shell_words(command),
        base=base,
        patch=None if patch is None else Path(patch),
        before=None if before is None else _shell_words(before),
        after=None if after is None else _shell_words(after),
        steps=parse_step_count(steps),
        allow=parse_allowed([allow] if isinstance(allow, str) else allow, PRECISIONS),
        step_at=step_at,
        out=Path(out) if out else None,
        timeout_s=timeout,
    )
    with _working(in_place=in_place) as display:
        started = comparing.start(request)
        _follow(started, display)
    return Results(RunSource(started), versions(VersionsResult.read(started), fail_slower))


def diff(before: _Source, after: _Source, *, fail_slower: float | None = None) -> Results:
    """Does what `compiletui diff` does, for two runs, or two traces or profiles.

    The result's `view()` is `changes` for runs, with `regressed` judged at `fail_slower` percent,
    `why` for two profiles of a watched job, and `delta` for traces.
    """
    _check_percent(fail_slower)
    first, second = open_source(_name_of(before)), open_source(_name_of(after))
    return Results(pair_of(first, second, fail_slower))


def bisect(
    run: "_Name | Results" = "last",
    *,
    workload: _Name | None = None,
    backend: str | None = None,
    params: Mapping[str, object] | None = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui bisect` does. The result's `view()` is that cell's `divergence`."""
    source = open_run(_name_of(run))
    with _working(trust, in_place) as display:
        cell = faults.bisect(source.run, _selection(workload, backend, params), display.say)
    return Results(source, source.cell_view("divergence", cell))


def tune(
    workload: _Name | _Live | list[_Name] | None = None,
    *,
    command: str | Iterable[_Name] = (),
    params: Mapping[str, object] | None = None,
    train: bool = False,
    budget: float | None = None,
    allow: str | Iterable[str] = (),
    max_memory: str | int | None = None,
    steps: int | None = None,
    step_at: str | None = None,
    device: str | None = None,
    python: _Name | None = None,
    out: _Name | None = None,
    resume: "_Name | Results | None" = None,
    without: str | Iterable[str] | None = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui tune` does, and returns when the search has ended.

    Give a workload as for `run`, or a `command` as for `record`. A list in the workload's place is
    a command. In the `tuning` view the winner comes first, and a workload's `code` is what to
    paste. A script's edits are in the `patch` view.
    """
    if isinstance(workload, list) and not any(map(callable, workload)):
        command = workload
        workload = None
    request = TuneRequest(
        command=_words(command),
        params=with_training(_params_as_text(params), train),
        budget_s=None if budget is None else float(budget),
        goal=goal_of(
            [allow] if isinstance(allow, str) else allow,
            max_memory,
            None if steps is None else int(steps),
        ),
        step_at=step_at,
        device=device and str(device),
        python=os.fspath(python) if python else None,
        out=os.fspath(out) if out else None,
        resume=_name_of(resume) if resume else None,
        without=parse_edits([without] if isinstance(without, str) else without),
    )
    workloads = [] if workload is None else [workload]
    with _working(trust, in_place) as display, _sent(workloads, display) as (names, objects, gpu):
        name, device = names[0] if names else None, request.device or gpu
        started = tuning.start(replace(request, workload=name, objects=objects, device=device))
        _follow(started, display)
    return Results(RunSource(started))


@contextlib.contextmanager
def _working(trust: bool = False, in_place: bool = False) -> Iterator[notebook.ProgressDisplay]:
    """Around any call that starts processes and waits for them."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(consent.given(trust))
        stack.enter_context(protection.in_place(in_place))
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            stack.enter_context(callers.waiting(cache_folder()))
        yield stack.enter_context(notebook.showing_progress("Starting"))


@contextlib.contextmanager
def _sent(
    workloads: Sequence[object], display: notebook.ProgressDisplay
) -> Iterator[tuple[tuple[str, ...], str | None, str | None]]:
    """The workloads' names. If any is live, also their copy's name and the GPU that they are on."""
    for workload in workloads:
        if not isinstance(workload, str | os.PathLike | tuple):
            raise UsageError(
                f"a workload is a name or one pair, as in run((model, inputs)), and not an object "
                f"of type {type(workload).__name__}"
            )
    names = tuple(os.fspath(each) for each in workloads if isinstance(each, str | os.PathLike))
    pairs = [each for each in workloads if isinstance(each, tuple)]
    if not pairs:
        yield names, None, None
        return
    from compiletui.profiling.live import sending

    display.announce("Copying the model and its inputs")
    with sending.sent(pairs) as objects:
        display.announce("Starting the workers")
        yield (*objects.workloads, *names), objects.copy, objects.gpu


def _follow(started: Run, display: notebook.ProgressDisplay) -> None:
    display.run = started
    starting.follow(started, display.show_cells)


def _words(command: str | Iterable[_Name]) -> tuple[str, ...]:
    words = recording.split_command(command) if isinstance(command, str) else command
    return tuple(os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in words)


def _shell_words(command: str | Iterable[_Name]) -> tuple[str, ...]:
    return recording.parse_command(command) if isinstance(command, str) else _words(command)


def _name_of(source: _Source) -> str:
    if isinstance(source, Results):
        return os.fspath(source.path)
    if profiles.is_profile(source):
        return os.fspath(profiles.trace_of(source))
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            "this takes a path, a run's id, Results or a torch.profiler.profile, and not an object "
            f"of type {type(source).__name__}"
        )
    return os.fspath(source)


def _check_percent(fail_slower: float | None) -> None:
    if fail_slower is not None and not 0 <= fail_slower < math.inf:
        raise UsageError(f"fail_slower takes a percentage such as 5, not {fail_slower!r}")


def inspect(
    run: "_Name | Results" = "last",
    kernel: str = "",
    *,
    workload: _Name | None = None,
    backend: str | None = None,
    params: Mapping[str, object] | None = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui inspect` does. The result's `view()` is that kernel's counters."""
    source = open_source(_name_of(run))
    found = CellKernel.find(source, _selection(workload, backend, params), kernel)
    with _working(trust, in_place) as display:
        return Results(source, found.inspect(display.say))


def _selection(
    workload: _Name | None, backend: str | None, params: Mapping[str, object] | None
) -> Selection:
    return Selection(
        workload=os.fspath(workload) if workload else None,
        backends=(backend,) if backend else (),
        params=_params_as_text(params),
    )


def _params_as_text(params: Mapping[str, object] | None) -> dict[str, tuple[str, ...]]:
    def texts(value: object) -> tuple[str, ...]:
        is_shape = isinstance(value, tuple) and all(type(size) is int for size in value)
        values = value if isinstance(value, list | range | tuple) and not is_shape else [value]
        return tuple(spell(one).removeprefix("torch.") for one in values)

    return {name: texts(value) for name, value in (params or {}).items()}
