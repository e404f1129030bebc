"""Reading the allocator's events from a finished profile. Checked on torch 2.11 to 2.14.

The profiler's event tree is the one place that gives both an allocation's address and the
autograd node around it. If a name has moved, only the `peak` view is lost.
"""

from collections.abc import Iterator
from typing import Any

import torch

from compiletui.profiling.records.allocations import AllocatorEvents
from compiletui.profiling.records.labels import MARK_PREFIX

_BACKWARD_NODE = "autograd::engine::evaluate_function: "


def events_of(profile: torch.profiler.profile, device: torch.device) -> AllocatorEvents:
    """The allocations and frees on `device` from the first mark on."""
    rows, mark = [], None
    for event, sequence in sorted(_walk(profile), key=lambda found: found[0].start_time_ns):
        if event.name.startswith(MARK_PREFIX):
            mark = int(event.name.removeprefix(MARK_PREFIX))
        elif event.name == "[memory]" and mark is not None:
            fields = event.extra_fields
            if fields.device == device:
                rows.append((fields.ptr, fields.alloc_size, mark, sequence, fields.total_allocated))
    if not rows:
        return AllocatorEvents((), (), (), (), ())
    addresses, sizes, marks, sequences, allocated = zip(*rows, strict=True)
    if device.type != "cuda":
        allocated = ()  # The CPU's total counts only what was allocated while some profiler ran.
    return AllocatorEvents(addresses, sizes, marks, sequences, allocated)


def _walk(profile: Any) -> Iterator[tuple[Any, int]]:
    """Every event, depth first, with the sequence number of the autograd node around it."""
    roots = profile.profiler.kineto_results.experimental_event_tree()
    pending = [(event, -1) for event in reversed(roots)]
    while pending:
        event, sequence = pending.pop()
        if event.name.startswith(_BACKWARD_NODE):
            sequence = getattr(event.extra_fields, "sequence_number", -1)
        yield event, sequence
        pending += [(child, sequence) for child in reversed(event.children)]
