"""What every function of the Python API returns."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from compiletui.api.arguments import Name, selection_of
from compiletui.errors import CompiletuiError, UsageError
from compiletui.profiling.live import profiles
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.report import brief, writing
from compiletui.profiling.sources.opening import Source
from compiletui.profiling.sources.pairs import RunPair, TracePair
from compiletui.profiling.views import registry
from compiletui.profiling.views.table import View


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
        workload: Name | None = None,
        backend: str | None = None,
        params: Mapping[str, object] | None = None,
        against: str | None = None,
    ) -> pd.DataFrame:
        """The table that `compiletui report --view NAME` prints.

        Its warnings are in `.attrs["warnings"]`, as dicts with `code` and `message`, and the
        sentence above it is in `.attrs["headline"]`.
        """
        selection = replace(selection_of(workload, backend, params), against=against)
        name = registry.respell(name) if name else None
        if self._answer and name in (None, self._answer.name) and selection == Selection():
            view = self._answer
        else:
            view = self._source.view(name or self._source.default_view, selection)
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


def name_of(source: object) -> str:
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
