"""Watching the CUDA graphs that a script captures by itself. Checked on torch 2.11 to 2.14."""

import functools
import inspect
import traceback
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_INDUCTOR = Path(torch.__file__).parent / "_inductor"


def watch_captures(beginning: Callable[[], None], ended: Callable[[Any], None]) -> None:
    """Reports each capture that is not the compiler's. `ended` gets the graph."""
    kind: Any = torch.cuda.CUDAGraph
    begin, end = kind.capture_begin, kind.capture_end

    @functools.wraps(begin)
    def report_and_begin(*args: Any, **kwargs: Any) -> Any:
        if not _is_the_compilers():
            beginning()
        return begin(*args, **kwargs)

    @functools.wraps(end)
    def end_and_report(graph: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return end(graph, *args, **kwargs)
        finally:
            ended(graph)

    kind.capture_begin, kind.capture_end = report_and_begin, end_and_report


def watch_replays(
    graph: Any, before: Callable[[], None], after: Callable[[], None] = lambda: None
) -> None:
    """Calls these around each replay of this one graph, which is not kept alive by that."""
    replay, reference = type(graph).replay, weakref.ref(graph)

    def report_and_replay() -> None:
        before()
        replay(reference())
        after()

    graph.replay = report_and_replay


def _is_the_compilers() -> bool:
    frames = traceback.walk_stack(inspect.currentframe())
    return any(Path(frame.f_code.co_filename).is_relative_to(_INDUCTOR) for frame, _ in frames)
