"""Finding a kind of layer that works on this machine, by trying each."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from compiletui.errors import CompiletuiError, UsageError
from compiletui.profiling.records.checkup import Health, TrialResult
from compiletui.profiling.records.scratch import LayerKind
from compiletui.profiling.scratch import escapes, kept
from compiletui.profiling.scratch.layer import FOLDER_VARIABLE, ScratchLayer, parent_folder

_TRIAL = 'cd "$1" && echo new >> folder/file && mv folder moved && cat moved/file'
_TRIAL_S = 30


def choose(command: Sequence[str], directory: Path, cache: Path) -> LayerKind:
    """The best layer for a command that runs in `directory`. Raises if none would hold it."""
    if reason := escapes.reason(command):
        raise UsageError(f"{reason}; {escapes.IN_PLACE}")
    for folder in (*kept.DEVICES, cache.resolve()):
        if directory.resolve().is_relative_to(folder):
            raise UsageError(
                f"the working folder lies in {folder}, which the scratch layer does not cover; "
                f"{escapes.IN_PLACE}"
            )
    kind, obstacles = _first_that_works(cache, escapes.static_program(command))
    if kind is None:
        raise UsageError(f"{_none_works(obstacles)}; {escapes.IN_PLACE}")
    return kind


def examine(cache: Path) -> TrialResult:
    """The kind of layer that a command would get here, for `compiletui doctor`."""
    kind, obstacles = _first_that_works(cache)
    if kind is None:
        advice = (
            f"install a C compiler, or set {FOLDER_VARIABLE} to a local folder with room. Until "
            "then a command is measured only with --in-place, which lets it write to your files"
        )
        return TrialResult(Health.UNAVAILABLE, _none_works(obstacles), advice)
    detail = f"{kind}, in {parent_folder()}; a write to a test file was thrown away"
    if obstacles:
        detail += f" (tried first: {'; '.join(obstacles)})"
    return TrialResult(Health.OK, detail)


def _first_that_works(cache: Path, static: str | None = None) -> tuple[LayerKind | None, list[str]]:
    """Also says why each better kind does not. `static` names a statically linked command."""
    obstacles: list[str] = []
    for kind in LayerKind:
        obstacle: str | None
        if static and kind is LayerKind.LIBRARY:
            obstacle = f"{static} is statically linked"
        else:
            obstacle = try_layer(kind, cache)
        if obstacle is None:
            return kind, obstacles
        obstacles.append(f"{kind}: {obstacle}")
    return None, obstacles


def _none_works(obstacles: list[str]) -> str:
    return f"no scratch layer can protect your files here ({'; '.join(obstacles)})"


def overlay_instead(kind: LayerKind | None, cache: Path) -> LayerKind | None:
    """A layer that can hold statically linked programs. If none works here, `kind` stays."""
    if kind is not LayerKind.LIBRARY:
        return kind
    overlays = (LayerKind.OVERLAY, LayerKind.USER_OVERLAY)
    return next((each for each in overlays if try_layer(each, cache) is None), kind)


def try_layer(kind: LayerKind, cache: Path) -> str | None:
    """Changes a file on such a layer. Returns what went wrong, or None if it works."""
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder, ScratchLayer(kind, cache) as layer:
            return _run_trial(layer, Path(folder))
    except (CompiletuiError, OSError, subprocess.TimeoutExpired) as error:
        return str(error)


def _run_trial(layer: ScratchLayer, folder: Path) -> str | None:
    file = folder / "folder" / "file"
    file.parent.mkdir()
    file.write_text("old\n")
    environment = {**os.environ, "PATH": f"{os.environ.get('PATH', '')}:{os.defpath}"}
    words, variables = layer.wrap(["/bin/sh", "-c", _TRIAL, "sh", str(folder)], environment)
    ended = subprocess.run(
        words,
        env=variables,
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TRIAL_S,
    )
    if not file.exists() or file.read_text() != "old\n":
        return f"it let a write to {folder.parent} through"
    if ended.stdout != "old\nnew\n":
        last = ended.stderr.strip().rpartition("\n")[2]
        return (
            last.removeprefix("compiletui: no scratch layer: ") or f"exit code {ended.returncode}"
        )
    return None
