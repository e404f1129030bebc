"""The GPU allocator's history and failures, and what autograd keeps. Checked on torch 2.11 to 2.14.

Nothing here waits for the GPU.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

Node = Any
"""A node of an autograd graph."""
_MOST_NODES = 200_000


def on_failed_allocation(observer: Callable[[int, int], None]) -> None:
    """It gets the device's index and the size, before the error is raised. CUDA must be in use."""
    attach = getattr(torch._C, "_cuda_attach_out_of_memory_observer")  # noqa: B009
    attach(lambda device, size, *_: observer(device, size))


@contextlib.contextmanager
def allocation_stacks() -> Iterator[None]:
    """Meanwhile each new block keeps its Python stack. A script's own recording is left alone."""
    if torch._C._cuda_isHistoryEnabled():
        yield
        return
    torch.cuda.memory._record_memory_history("state", context="state", stacks="python")
    try:
        yield
    finally:
        torch.cuda.memory._record_memory_history(None)


def segments(device: torch.device) -> list[dict[str, Any]]:
    """What the allocator has reserved there, with its `blocks`."""
    everywhere = torch.cuda.memory_snapshot(include_traces=False)
    return [segment for segment in everywhere if segment["device"] == device.index]


def age_of(node: Node) -> int:
    """Its sequence number. A thread numbers its nodes as it makes them."""
    return int(node._sequence_nr())


def weight_of(node: Node) -> Tensor | None:
    """The leaf whose gradient this node accumulates, if it is that kind of node."""
    return node.variable if isinstance(node, torch._C._functions.AccumulateGrad) else None


def whole(tensor: Tensor) -> Tensor:
    """A view's base. Asking a view for its `grad_fn` may rebuild that, or raise."""
    return tensor if tensor._base is None else tensor._base


def nodes_behind(tensors: Iterable[Tensor], since: int = 0) -> list[Node]:
    """The graphs of these tensors, as far back as that sequence number."""
    last = dict.fromkeys(whole(tensor).grad_fn for tensor in tensors)
    nodes: list[Node] = [node for node in last if node and age_of(node) >= since]
    seen = set(nodes)
    for node in nodes:
        for earlier, _ in node.next_functions:
            is_new = earlier is not None and earlier not in seen
            if is_new and age_of(earlier) >= since and len(nodes) < _MOST_NODES:
                seen.add(earlier)
                nodes.append(earlier)
    return nodes


def saved_by(node: Node) -> list[Tensor]:
    """The tensors that it still keeps for backward. No hook runs, so nothing is recomputed."""
    kept = []
    for name in _saved_names(node.__class__):
        with contextlib.suppress(RuntimeError):  # Backward has freed them.
            saved = getattr(node, name)
            kept += [each.data for each in (saved if isinstance(saved, tuple) else (saved,))]
    return [each for each in kept if isinstance(each, Tensor)]


@functools.lru_cache(maxsize=1024)
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
