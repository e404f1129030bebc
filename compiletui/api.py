"""The Python API. It does what the commands do, and returns tables as DataFrames."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from compiletui import consent
from compiletui.errors import InputError, UsageError
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.versions.request import PRECISIONS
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


def open(source: _Name = "last") -> Results:
    """Opens a run folder, a run's id, `last`, a trace file, or a folder of traces."""
    return Results(open_source(os.fspath(source)))


def run(
    *workloads: _Name,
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
    resume: _Name | None = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui run` does, and returns once every cell has finished or failed.

    In `params`, a list of values makes a sweep, and a tuple of integers is one shape.
    """
    request = Request(
        workloads=tuple(os.fspath(workload) for workload in workloads),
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
    with consent.given(trust), protection.in_place(in_place):
        started = starting.start(request.training(train), os.fspath(resume) if resume else None)
    starting.follow(started)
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
    with consent.given(trust), protection.in_place(in_place):
        started = recording.start(request)
    starting.follow(started)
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
        with watching.opened(request) as started:
            status = watching.run_job(request, started)
        results = open(started.folder.path)
        results.exit_code = status.exit_code
        return results
    if request != watching.WatchRequest(()):
        raise UsageError("profile takes a job that is running, and so no command or out")
    watched = store.find(_name_of(profile))
    if watched is None:
        raise InputError(f"no such run: {_name_of(profile)}")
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
    with protection.in_place(in_place):
        started = comparing.start(request)
    starting.follow(started)
    return Results(RunSource(started), versions(VersionsResult.read(started), fail_slower))


def diff(
    before: "_Name | Results", after: "_Name | Results", *, fail_slower: float | None = None
) -> Results:
    """Does what `compiletui diff` does, for two runs or two traces.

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
    with consent.given(trust), protection.in_place(in_place):
        cell = faults.bisect(source.run, _selection(workload, backend, params))
    return Results(source, source.cell_view("divergence", cell))


def tune(
    workload: _Name | list[_Name] | None = None,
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
    resume: _Name | None = None,
    without: str | Iterable[str] | None = None,
    in_place: bool = False,
    trust: bool = False,
) -> Results:
    """Does what `compiletui tune` does, and returns when the search has ended.

    Give a workload, or a `command` as for `record`. A list in the workload's place is a command.
    In the `tuning` view the winner comes first, and a workload's `code` is what to paste. A
    script's edits are in the `patch` view.
    """
    if isinstance(workload, list):
        command = workload
        workload = None
    request = TuneRequest(
        workload=os.fspath(workload) if workload else None,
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
        resume=os.fspath(resume) if resume else None,
        without=parse_edits([without] if isinstance(without, str) else without),
    )
    with consent.given(trust), protection.in_place(in_place):
        started = tuning.start(request)
    starting.follow(started)
    return Results(RunSource(started))


def _words(command: str | Iterable[_Name]) -> tuple[str, ...]:
    words = recording.split_command(command) if isinstance(command, str) else command
    return tuple(os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in words)


def _shell_words(command: str | Iterable[_Name]) -> tuple[str, ...]:
    return recording.parse_command(command) if isinstance(command, str) else _words(command)


def _name_of(source: "_Name | Results") -> str:
    return os.fspath(source.path if isinstance(source, Results) else source)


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
    with consent.given(trust), protection.in_place(in_place):
        return Results(source, found.inspect())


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
