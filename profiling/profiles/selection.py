"""Which cells of a run a request means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compiletui import spelling
from compiletui.errors import UsageError, unknown_name
from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.records.plan import work_title
from compiletui.profiling.runs.run import Cell
from compiletui.workloads.parameters import UNIVERSAL, Parameter, Value, spell, with_defaults


@dataclass(frozen=True)
class Selection:
    """The cells and steps that -w, -b, -p, --against and --step choose."""

    workload: str | None = None
    backends: tuple[str, ...] = ()
    params: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    against: str | None = None
    """The baseline backend. None is eager."""
    steps: tuple[int, ...] = ()
    """Narrows a trace to these step numbers."""

    @property
    def baseline(self) -> str:
        return str(BackendSpec.parse(self.against)) if self.against else EAGER

    def matching(self, cells: Sequence[Cell]) -> list[Cell]:
        found = list(cells)
        if self.workload is not None:
            workload = _choose("workload", self.workload, [cell.plan.workload for cell in found])
            found = [cell for cell in found if cell.plan.workload == workload]
        for typed, texts in self.params.items():
            names = [name for cell in found for name in with_defaults(cell.plan.params)]
            name = _choose("parameter", typed, names)
            having = [cell for cell in found if any(_has(cell, name, text) for text in texts)]
            if not having:
                raise unknown_name(name, texts[0], dict.fromkeys(_value(c, name) for c in found))
            found = having
        if self.backends:
            present = [cell.plan.backend for cell in found]
            wanted = [_choose("backend", str(BackendSpec.parse(t)), present) for t in self.backends]
            found = [cell for cell in found if cell.plan.backend in wanted]
        return found

    def one(self, cells: Sequence[Cell], compared: bool = False) -> Cell:
        """The one cell meant. When it is to be `compared`, the baseline is not a candidate."""
        found = self.matching(cells)
        if compared and not self.backends:
            found = [cell for cell in found if cell.plan.backend != self.baseline] or found
        if len(found) != 1:
            raise _ambiguous(found)
        return found[0]

    def one_work(self, cells: Sequence[Cell]) -> list[Cell]:
        """One cell for each backend asked for, all of the same work."""
        if not self.backends:
            return [self.one(cells)]
        found = self.matching(cells)
        if not all(cell.key.same_work(found[0].key) for cell in found):
            raise _ambiguous([c for c in found if c.plan.backend == found[0].plan.backend])
        return found


def varying_params(cells: Sequence[Cell]) -> list[str]:
    """The parameters that tell cells of one workload apart."""
    values: dict[tuple[str, str], set[str]] = {}
    names = dict.fromkeys(name for cell in cells for name in cell.plan.params)
    for cell in cells:
        for name in names:
            values.setdefault((cell.plan.workload, name), set()).add(_value(cell, name))
    return list(dict.fromkeys(name for (_, name), seen in values.items() if len(seen) > 1))


def swept_title(workload: str, params: Mapping[str, Value], swept: Sequence[str]) -> str:
    """A workload with only those of its parameters that are `swept`."""
    return work_title(workload, {name: value for name, value in params.items() if name in swept})


def short_titles(cells: Sequence[Cell]) -> dict[Cell, str]:
    """Each cell's title, with only the parameters that tell it from the others."""
    swept = varying_params(cells)
    return {
        cell: f"{swept_title(cell.plan.workload, cell.plan.params, swept)} on {cell.plan.backend}"
        for cell in cells
    }


def _value(cell: Cell, name: str) -> str:
    return spell(with_defaults(cell.plan.params).get(name))


def _has(cell: Cell, name: str, text: str) -> bool:
    value = with_defaults(cell.plan.params).get(name)
    if spell(value) == text:
        return True
    parameter = UNIVERSAL.get(name, Parameter(name, value))
    try:
        return parameter.parse(text) == value
    except UsageError:
        return False


def _choose(kind: str, typed: str, present: Sequence[str]) -> str:
    return spelling.choose(f"{kind} for this run:", typed, present)


def _ambiguous(cells: Sequence[Cell]) -> UsageError:
    options = {"-w ": [cell.plan.workload for cell in cells]}
    options |= {f"-p {n}=": [_value(cell, n) for cell in cells] for n in varying_params(cells)}
    options["-b "] = [cell.plan.backend for cell in cells]
    choices = [
        flag + "|".join(dict.fromkeys(values))
        for flag, values in options.items()
        if len(set(values)) > 1
    ]
    return UsageError(f"{len(cells)} cells match; choose with {' and '.join(choices)}")
