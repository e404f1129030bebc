"""All that a move may know about the script that it edits."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import libcst as cst

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.records.compilation import CompileEvent
from compiletui.profiling.records.environment import Device
from compiletui.profiling.records.patches.code import (
    CodeFacts,
    MadeObject,
    SeenCall,
    SeenValue,
    ValueKind,
)

_MOST_OTHER_BYTES = 300_000


@dataclass(frozen=True)
class OwnCall:
    """A call that ran in the watched steps, and its node."""

    seen: SeenCall
    file: UserFile
    node: cst.Call


@dataclass(frozen=True, eq=False)
class ScriptJob:
    """The script, as its eager cell shows it."""

    facts: CodeFacts
    command: tuple[str, ...] = ()
    """With its secrets masked."""
    gpu: Device | None = None
    """None on the CPU."""
    ranks: int = 1
    trains: bool = True
    allow: tuple[str, ...] = ()
    compiler: str = "inductor"
    compiles_itself: bool = False
    classes: dict[str, str] = field(default_factory=dict)
    """Each module's class, by its path."""
    operators: frozenset[str] = frozenset()
    """The names of those that the profiled steps ran, such as `aten::convolution`."""
    shapes_vary: bool = False
    """Whether the timed steps' batches differed in shape, apart from an epoch's short last one."""
    wanted_workers: int | None = None
    """How many the plan asks for."""
    compile_events: tuple[CompileEvent, ...] = ()
    """What the compiler reported of it, at the lines of the untouched files."""
    _files: dict[str, UserFile] = field(default_factory=dict)

    def file(self, path: str) -> UserFile:
        """Raises unless it is the user's own, and unchanged."""
        if path not in self.facts.files:
            raise CannotEditError(f"{Path(path).name} is not one of your own files")
        if path not in self._files:
            self._files[path] = UserFile(Path(path), self.facts.files[path])
        return self._files[path]

    @cached_property
    def searched_files(self) -> list[str]:
        """Those in which moves look for what would make an edit wrong.

        They are all that took part in the step or made its objects. In a large project the
        others are too many to parse, so only the nearest to the script are added.
        """
        facts = self.facts
        involved = {facts.script, *facts.lines, *(function.file for function in facts.functions)}
        involved |= {site.file for made in facts.made for site in made.sites}
        classes = (name for made in facts.made for name in made.value.classes)
        modules = {f"/{name.rpartition('.')[0].replace('.', '/')}.py" for name in classes}
        found = [path for path in facts.files if path in involved or path.endswith(tuple(modules))]
        folder, room = Path(facts.script or ".").parent, _MOST_OTHER_BYTES
        others = sorted(set(facts.files) - set(found))
        for path in sorted(others, key=lambda path: os.path.relpath(path, folder).count("/")):
            with contextlib.suppress(OSError):
                room -= Path(path).stat().st_size
            if room >= 0:
                found.append(path)
        return sorted(found)

    def calls(self) -> Iterator[OwnCall]:
        """Those that are written as calls, in the order in which they first ran."""
        for seen in self.facts.calls:
            file = self.file(seen.site.file)
            if node := file.call_at(seen.site):
                yield OwnCall(seen, file, node)

    def runs_per_step(self, file: UserFile, node: cst.CSTNode) -> float:
        """How often its first line ran. A statement of several lines may count more than once."""
        return self.times_run(file, file.line(node)) / self.facts.steps

    def times_run(self, file: UserFile, line: int) -> int:
        """In all of the watched steps."""
        return self.facts.lines.get(str(file.path), {}).get(str(line), 0)

    def is_usual(self, times: int) -> bool:
        """Whether what happened that many times is a part of most steps."""
        return 2 * times > self.facts.steps

    @property
    def optimizers(self) -> list[MadeObject]:
        """Those that the watched steps used."""
        used = (made for made in self.facts.made if made.is_used)
        return [made for made in used if made.value.kind == ValueKind.OPTIMIZER]

    @property
    def has_replicas(self) -> bool:
        """Whether DataParallel spreads the step over several GPUs."""
        used = (made for made in self.facts.made if made.is_used)
        return any((made.settings.get("devices") or 0) > 1 for made in used)

    def variables(self, file: UserFile, node: cst.CSTNode) -> dict[str, SeenValue]:
        """Those of the function that holds the node, or of the file's top level."""
        function, first_line = file.nearest(cst.FunctionDef, node), 0
        if function:
            first_line = min(map(file.line, (function, *function.decorators)))
        for seen in self.facts.functions:
            if (seen.file, seen.line) == (str(file.path), first_line):
                return seen.variables
        return {}

    def value(self, file: UserFile, expression: cst.CSTNode) -> SeenValue | None:
        """What a name or an attribute held, when its function returned or the step ended."""
        return self.variables(file, expression).get(file.code(expression))
