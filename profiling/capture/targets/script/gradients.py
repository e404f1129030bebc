"""Keeping a replay's gradients away from the script's own, and from its hooks."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from compiletui.profiling.capture.hooks.tensors import gradient_hook_tables


@contextlib.contextmanager
def set_aside(leaves: Iterable[Tensor]) -> Iterator[None]:
    """The tensors have no gradients inside this block, and get their own back afterwards."""
    kept = [(leaf, leaf.grad) for leaf in leaves]
    try:
        for leaf, _ in kept:
            leaf.grad = None
        yield
    finally:
        for leaf, gradient in kept:
            leaf.grad = gradient


@contextlib.contextmanager
def hooks_muted(leaves: Iterable[Tensor]) -> Iterator[None]:
    """No hook on these tensors or on their gradient accumulators fires inside this block.

    Such hooks step optimizers, fill buckets and log. They run after the compiled backward pass has
    given its gradient, so the check loses nothing without them.
    """
    with contextlib.ExitStack() as stack:
        for leaf in leaves:
            for table in gradient_hook_tables(leaf):
                stack.enter_context(_emptied(table))
        yield


@contextlib.contextmanager
def _emptied(table: dict[int, Any]) -> Iterator[None]:
    """Autograd holds this very dictionary, so it is changed in place."""
    hooks = dict(table)
    table.clear()
    try:
        yield
    finally:
        table.clear()
        table.update(hooks)
