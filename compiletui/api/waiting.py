"""What surrounds a call of the Python API that starts processes and waits for them."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from compiletui import consent, notebook
from compiletui.errors import UsageError
from compiletui.folders import cache_folder
from compiletui.profiling.records.live import callers
from compiletui.profiling.records.live.folder import SentObjects
from compiletui.profiling.runs import protection, starting
from compiletui.profiling.runs.run import Run


@contextlib.contextmanager
def working(trust: bool = False, in_place: bool = False) -> Iterator[notebook.ProgressDisplay]:
    """Around any call that starts processes and waits for them."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(consent.given(trust))
        stack.enter_context(protection.in_place(in_place))
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            stack.enter_context(callers.waiting(cache_folder()))
        yield stack.enter_context(notebook.showing_progress("Starting"))


@contextlib.contextmanager
def sent(workloads: Sequence[object], display: notebook.ProgressDisplay) -> Iterator[SentObjects]:
    """Names each workload, and copies those that are live objects to where workers find them."""
    for workload in workloads:
        if not isinstance(workload, str | os.PathLike | tuple):
            raise UsageError(
                "a workload is a name or one pair, as in run((model, inputs)), and not an object "
                f"of type {type(workload).__name__}"
            )
    names = tuple(os.fspath(each) for each in workloads if isinstance(each, str | os.PathLike))
    pairs = [each for each in workloads if isinstance(each, tuple)]
    if not pairs:
        yield SentObjects(names)
        return
    from compiletui.profiling.live import sending

    display.announce("Copying the model and its inputs")
    with sending.sent(pairs) as objects:
        display.announce("Starting the workers")
        yield replace(objects, workloads=(*objects.workloads, *names))


def follow(started: Run, display: notebook.ProgressDisplay) -> None:
    display.run = started
    starting.follow(started, display.show_cells)
