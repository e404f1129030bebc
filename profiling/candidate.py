"""One way to run a step. Findings, bisect's cures and a tuning all give their advice as one."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.records.plan import CellPlan
from compiletui.workloads.parameters import Value, with_defaults


@dataclass(frozen=True)
class FileEdit:
    """A file that a command sees in place of the user's, when it runs on a scratch layer.

    It holds the user's source with any secrets in it, so it is never printed or saved in a run.
    """

    path: Path
    """Relative to the folder in which the command runs, unless it is absolute."""
    content: bytes | None = field(repr=False)
    """The whole new file. None removes the file."""
    mode: int | None = None
    """None keeps the mode of the user's file."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A backend with its options, changed parameters, and edits to source files.

    The default is the user's own code on eager. The order of options and parameters does not
    make two candidates differ.
    """

    backend: BackendSpec = field(default_factory=lambda: BackendSpec(EAGER))
    params: Mapping[str, Value] = field(default_factory=dict)
    """Only the parameters that it changes."""
    edits: tuple[FileEdit, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @classmethod
    def of_cell(cls, cell: CellPlan) -> Self:
        """What the cell's measured side has that its eager side lacks."""
        return cls(BackendSpec.parse(cell.backend), cell.changed_params)

    def as_cell(self, eager: CellPlan) -> CellPlan:
        """The cell that checks and times this candidate against the given eager cell."""
        if self.edits:
            raise ValueError("a cell's plan is saved in the run, so it cannot hold edits")
        own = with_defaults(eager.params)
        return replace(
            eager,
            backend=str(self.backend),
            params={**eager.params, **self.params},
            baseline={name: own[name] for name in self.params},
            named=self.backend != BackendSpec(EAGER),
        )

    @cached_property
    def _key(self) -> Hashable:
        options = frozenset(self.backend.options.items())
        return self.backend.name, options, frozenset(self.params.items()), self.edits
