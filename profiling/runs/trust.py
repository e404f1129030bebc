"""What a saved run would execute, and the check that comes before anything is started from one."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compiletui import consent
from compiletui.errors import UsageError
from compiletui.profiling import nofollow
from compiletui.profiling.backends import CATALOGUE, BackendSpec
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.runs import store
from compiletui.profiling.runs.run import Run
from compiletui.workloads import catalogue, files

_MODULES = ("*.py", "*.pyc", "*.so", "*/*.py", "*/*.pyc", "*/*.so")


def require(run: Run, uses_launcher: bool = True, also: Sequence[str] = ()) -> None:
    """Raises unless the run may be executed and written to. Call it before starting any process.

    `uses_launcher` is false if the user gave a launcher in place of the run's. `also` describes
    further code of the run's that the caller would execute.
    """
    if not store.is_own(run):
        plan = run.plan if uses_launcher else replace(run.plan, launcher=None)
        tuning = run.folder.tuning.read()
        candidates = (tuning.compiler, *tuning.other_backends) if tuning else ()
        _ask([*_executed(plan, candidates), *also])
    nofollow.check(run.folder.contents())


def require_to_join(run: Run) -> None:
    """A node that joins a recording runs its own command, but on the first node's orders."""
    if not store.is_own(run):
        backends = ", ".join(dict.fromkeys(cell.backend for cell in run.plan.cells))
        _ask([f"inside your script any backend that its first node chooses (so far {backends})"])
    nofollow.check(run.folder.contents())


def _ask(executed: Sequence[str]) -> None:
    consent.require(tuple(dict.fromkeys(map(_escaped, executed))))


def _escaped(text: str) -> str:
    """A control character could hide part of the question from the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _executed(plan: Plan, more_backends: Sequence[str]) -> Iterator[str]:
    """Nothing, for built-in workloads and backends in this Python."""
    folder = Path(plan.directory)
    if plan.launcher:
        yield f"the launcher `{plan.launcher}`"
    if plan.python and plan.python != sys.executable:
        yield f"the interpreter {plan.python}"
    if plan.script:
        yield f"the command `{shlex.join(plan.script.arguments)}` in {folder}"
    own_code = [
        f"the backend {_located(name, folder)}"
        for name in dict.fromkeys([*(cell.backend for cell in plan.cells), *more_backends])
        if not _is_built_in_backend(name)
    ]
    if not plan.script:
        own_code += (
            f"the workload {_located(name, folder)}"
            for name in dict.fromkeys(cell.workload for cell in plan.cells)
            if not _is_built_in_workload(name)
        )
    yield from own_code
    if not (plan.script or own_code) and plan.directory and _holds_other_modules(folder):
        yield f"any module that Python imports from its working folder, {folder}"


def _located(name: str, folder: Path) -> str:
    return str(folder / name) if files.is_file(name) and not name.startswith("~") else name


def _is_built_in_workload(name: str) -> bool:
    """A library's model counts only by a plain name, and not by a folder or a repository."""
    library, _, model = name.partition(":")
    try:
        is_known = catalogue.find(name) is not None
    except UsageError:
        return False
    return is_known and re.fullmatch(r"\w[\w.-]*", model or library) is not None


def _is_built_in_backend(text: str) -> bool:
    """A setting whose value is text can name a program, as Inductor's `cpp.cxx` does."""
    try:
        spec = BackendSpec.parse(text)
    except UsageError:
        return False
    values = (value for name, value in spec.options.items() if name not in ("scope", "skip"))
    return spec.name in CATALOGUE and all(isinstance(value, int | float) for value in values)


def _holds_other_modules(folder: Path) -> bool:
    """Inductor starts `python -c` in the working folder, where a `torch.py` would be imported."""
    try:
        if folder.samefile(Path.cwd()):
            return False
        return any(any(folder.glob(pattern)) for pattern in _MODULES)
    except (OSError, ValueError):
        return False  # Nothing can run in a folder that cannot be reached.
