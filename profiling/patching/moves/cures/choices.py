"""All the cures for a script's compile events. Settings come before rewrites."""

from collections.abc import Iterator

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves.cures import (
    branches,
    copies,
    libraries,
    logs,
    loops,
    numbers,
    settings,
)


def propose(job: ScriptJob) -> Iterator[Edit]:
    for kind in (libraries, settings, branches, loops, logs, copies, numbers):
        yield from kind.cures(job)
