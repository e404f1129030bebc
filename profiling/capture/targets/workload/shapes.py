"""Times each shape of a workload's inputs apart: small inputs can lose while large ones win."""

import math
import statistics
from collections.abc import Callable, Sequence

from compiletui.profiling.capture.engine.steps import shapes_text
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.targets.workload import blocks
from compiletui.profiling.records.measurements import InputTiming, StepBatch
from compiletui.workloads.loader import Call

_MOST_SHAPES = 16
_Shapes = tuple[tuple[int, ...], ...]


def time_each(
    eager: Step,
    backend: Step,
    restore: Callable[[], None],
    budget_s: float,
    compiles: Callable[[], int],
) -> tuple[InputTiming, ...]:
    """From the smallest shapes to the largest, which share the budget. Nothing for one shape."""
    groups: dict[_Shapes, list[Call]] = {}
    for call in eager.subject.calls:
        groups.setdefault(_shapes(call), []).append(call)
    if len(groups) < 2:
        return ()
    by_size = sorted(groups, key=lambda shapes: sum(map(math.prod, shapes)))
    last = len(by_size) - 1
    chosen = dict.fromkeys(by_size[n * last // (_MOST_SHAPES - 1)] for n in range(_MOST_SHAPES))
    share_s, found = budget_s / len(chosen), []
    for shapes in chosen:
        calls = groups[shapes]
        sides = [blocks.TimedSide(step.on(calls), restore, share_s) for step in (eager, backend)]
        blocks.sample(sides, share_s, compiles, lambda: None)
        text = _text(shapes)
        found.append(InputTiming(text, len(calls), sides[0].samples(), sides[1].samples()))
    return tuple(found)


def batch_of(calls: Sequence[Call]) -> StepBatch | None:
    shapes = [each for each in map(_shapes, calls) if each]
    if not shapes:
        return None
    elements = statistics.fmean(math.prod(each[0]) for each in shapes)
    return StepBatch(_text(statistics.mode(shapes)), elements)


def _text(shapes: _Shapes) -> str:
    return shapes_text(shapes) or "no tensor"


def _shapes(call: Call) -> _Shapes:
    tensors = traversal.tensors_in((call.args, call.kwargs))
    # A nested tensor has no one shape, so it counts by its size.
    return tuple(
        (tensor.numel(),) if tensor.is_nested else tuple(tensor.shape) for tensor in tensors
    )
