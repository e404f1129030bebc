"""A finished `torch.profiler.profile` as a trace file, which lasts until this process ends."""

import functools
import gzip
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from compiletui.errors import InputError, UsageError

_KEPT = "compiletui_trace"


def is_profile(value: object) -> bool:
    profiler = sys.modules.get("torch.profiler")
    return profiler is not None and isinstance(value, profiler.profile)


def trace_of(profile: Any) -> Path:
    """With a schedule, it is that of the last cycle."""
    cycle = profile.profiler
    if getattr(cycle, "kineto_results", None) is None:
        raise UsageError(
            "this profile has no trace yet: open it after its `with` block, and if it has a "
            "schedule, run enough steps to reach the active ones"
        )
    if _KEPT not in vars(cycle):
        path = Path(tempfile.mkdtemp(dir=_folder().name)) / "profile.json"
        try:
            profile.export_chrome_trace(str(path))
        except RuntimeError as error:
            if "already saved" not in str(error):
                raise InputError(f"the profile's trace cannot be written: {error}") from error
            raise UsageError(
                "this profile's trace has been exported, which PyTorch does only once; open the "
                "file that export_chrome_trace or on_trace_ready wrote"
            ) from None
        if not path.exists():
            raise InputError(f"the profile's trace could not be written to {path}")
        # Its one export is now used up, so the owner's own is served from our file.
        vars(cycle)[_KEPT] = path
        cycle.export_chrome_trace = functools.partial(_export_again, path)
    return Path(vars(cycle)[_KEPT])


def _export_again(trace: Path, path: str | os.PathLike[str], *_: object, **__: object) -> None:
    opener: Any = gzip.open if os.fspath(path).endswith(".gz") else open
    with trace.open("rb") as source, opener(path, "wb") as target:
        shutil.copyfileobj(source, target)


@functools.cache
def _folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="compiletui-profiles-")
