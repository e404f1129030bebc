"""What a run was asked to do."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from compiletui.profiling.records.scratch import Discarded
from compiletui.profiling.records.versions.request import ComparedVersions
from compiletui.workloads.parameters import Value, spell, with_defaults

FORMAT = 1
"""The run folder's version. It rises only for a change that older readers would misread."""


@dataclass(frozen=True)
class CellKey:
    """What makes two cells the same, within one run or across runs.

    A parameter that is left out equals its default, and it does not matter which GPU ran the cell.
    """

    workload: str
    params: frozenset[tuple[str, Value]]
    backend: str
    on_cpu: bool
    baseline: frozenset[tuple[str, Value]] = frozenset()
    """As in `CellPlan`."""

    def on(self, backend: str) -> "CellKey":
        """The key of the same work on another backend. On eager, that is the cell's baseline."""
        if backend == "eager" and self.baseline:
            params = frozenset((dict(self.params) | dict(self.baseline)).items())
            return CellKey(self.workload, params, backend, self.on_cpu)
        return replace(self, backend=backend)

    def same_work(self, other: "CellKey") -> bool:
        return self.on(other.backend) == other or other.on(self.backend) == self


def work_title(workload: str, params: Mapping[str, Value]) -> str:
    """A workload with its parameters as they are typed after `-p`, such as `mlp batch=8`."""
    return " ".join([workload, *(f"{name}={spell(value)}" for name, value in params.items())])


@dataclass(frozen=True)
class CellPlan:
    """One cell to measure: a workload with its parameter values, on one backend and device."""

    id: str
    """The name of the cell's folder."""
    workload: str
    params: dict[str, Value]
    """The workload's own parameters, `mode`, and any universal parameters that the user set."""
    backend: str
    device: str
    named: bool = False
    """Whether the user asked for this backend by name. If so, its being unavailable is an error."""
    baseline: dict[str, Value] = field(default_factory=dict)
    """The values that eager's side has in place of some `params`. Only a tuning sets any, so that
    a fused optimizer, say, is checked and timed against the user's own."""
    in_script: bool = False
    """Whether its steps are those of a recorded script, which has a loop of its own."""

    @property
    def is_control(self) -> bool:
        """Whether it is eager timed against itself, and so gives no speed-up."""
        return self.backend == "eager" and not self.baseline

    @property
    def version(self) -> str | None:
        """`before` or `after`, if it is one of two versions of a job."""
        if self.in_script and "version" in self.params:
            return str(self.params["version"])
        return None

    @property
    def changed_params(self) -> dict[str, Value]:
        """The parameters that only the backend's side has."""
        return {name: value for name, value in self.params.items() if name in self.baseline}

    @property
    def key(self) -> CellKey:
        params = frozenset(with_defaults(self.params).items())
        baseline = frozenset(self.baseline.items())
        return CellKey(self.workload, params, self.backend, self.device == "cpu", baseline)


def with_cells(cells: Sequence[CellPlan], more: Iterable[CellPlan]) -> tuple[CellPlan, ...]:
    """Appends to `cells` each cell of `more` that is not there yet, and gives it an id."""
    result, keys = list(cells), {cell.key for cell in cells}
    for cell in more:
        if cell.key not in keys:
            keys.add(cell.key)
            words = re.sub(r"[^A-Za-z0-9_]+", "-", f"{cell.workload[-40:]} {cell.backend[:40]}")
            result.append(replace(cell, id=f"{len(result):03}-{words.strip('-')}"))
    return tuple(result)


@dataclass(frozen=True)
class Settings:
    """The options that apply to every cell of a run."""

    timeout_s: float = 1800.0
    """The time limit of each cell, not counting the time it waits for other cells."""
    jobs: int = 1
    """How many cells may compile in parallel."""
    profile: bool = True
    cold: bool = False
    """Whether each cell compiles with an empty cache."""
    timing_s: float = 3.0
    """How long to keep sampling while the speed-up's interval is still wide."""
    as_written_joins: bool = True
    """Whether `as-written` is added beside each cell whose code has compile calls."""
    reuses_profiled_graphs: bool = False
    """Whether to compile as for a profile though none is taken, to find its graphs in the cache."""
    watches_code: bool = False
    """Whether a script's eager cell gets the facts from which edits to it are written."""

    @property
    def compiles_for_profile(self) -> bool:
        """Whether graphs are compiled with provenance, which gives them other cache keys."""
        return self.profile or self.reuses_profiled_graphs


@dataclass(frozen=True)
class RecordedScript:
    """The command that `compiletui record` ran, and what was found out by watching it."""

    arguments: tuple[str, ...]
    """With tokens and passwords masked."""
    step_at: str | None = None
    chooses_backend: bool = False
    """Whether the backend is still to be chosen, by whether the script compiles."""
    step: str | None = None
    """What was taken as the step, in words. Until it is found, the cells' device is ""."""
    ranks: int = 1
    discarded: Discarded = field(default_factory=Discarded)
    """What the command did to files, in the launch in which it did most."""
    needs_overlay: bool = False
    """Whether it has failed on the preloaded library after starting a statically linked program."""
    only_evaluates: bool = False
    """Whether it has run to its end without stepping the optimizer that it made."""
    own_command: str = ""
    """The part of `Plan.command` that is ours, such as `compiletui record -b inductor`."""


@dataclass(frozen=True)
class WatchedCommand:
    """The command that `compiletui watch` ran."""

    arguments: tuple[str, ...]
    """With tokens and passwords masked."""
    name: str
    """Its script's file, its module, or else its program."""
    step_at: str | None = None


@dataclass(frozen=True)
class Plan:
    """A run's cells and settings, as saved in its plan.json."""

    format: int
    id: str
    created: str
    """ISO 8601, in UTC."""
    cells: tuple[CellPlan, ...]
    settings: Settings = field(default_factory=Settings)
    command: str = ""
    """The command line that makes the same run."""
    directory: str = ""
    """The workers' working directory. Relative file names are resolved against it."""
    python: str | None = None
    """The Python interpreter to run in, or None for the front end's own."""
    launcher: str | None = None
    suite: str | None = None
    also_against: tuple[str, ...] = ()
    """Further baselines besides eager. Each gets its own rows in the matrix view."""
    script: RecordedScript | None = None
    """Set if the run is of a command, and not of workloads."""
    versions: ComparedVersions | None = None
    """Set if its two cells are two versions of that command's job."""
    watched: WatchedCommand | None = None
    """Set if the run is of a watched job. It then has no cells and no `script`."""
    objects: str | None = None
    """Set if it has `live:` workloads: the name of their copy, which `live/folder.py` describes."""
