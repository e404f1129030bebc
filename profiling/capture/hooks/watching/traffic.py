"""Counting what this rank has asked of the others. Checked on torch 2.11 to 2.14.

A *channel* is a process group's series of collectives, or the messages from one rank to another.
Everyone on a channel takes part in each of its operations. So a rank that has begun more of them
than another rank cannot finish until that one goes on.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch.distributed as dist

_messages = Counter[str]()
_counted_as_collectives = Counter[str]()
"""Gloo numbers its messages along with its collectives, which NCCL does not."""


def count_messages() -> None:
    """Torch keeps no count of them for each peer. Call it before the script sends any."""
    if not dist.is_available():
        return
    for name in ("send", "recv", "recv_anysource"):
        with contextlib.suppress(AttributeError):
            setattr(dist.ProcessGroup, name, _counting(getattr(dist.ProcessGroup, name), name))


def counts() -> dict[str, int] | None:
    """How many operations this rank has begun on each channel. None if torch does not say."""
    found = dict(_messages)
    try:
        groups: list[Any] = list(dist.distributed_c10d._world.pg_map)
        for group in groups:
            for backend in map(group._get_backend, group._device_types):
                channel = _collectives_of(group, backend)
                begun = backend._get_sequence_number_for_group()
                found[channel] = begun - _counted_as_collectives[channel]
    except (AttributeError, RuntimeError):
        return None
    return found


def is_ahead(own: Mapping[str, int], other_rank: int, others: Mapping[str, int]) -> bool:
    """Whether this rank has begun an operation that the other rank has yet to join."""
    for channel, count in own.items():
        is_shared = channel in others or str(other_rank) in channel.split(">")
        if is_shared and count > others.get(channel, 0):
            return True
    return False


def _collectives_of(group: Any, backend: Any) -> str:
    return f"{backend.name()} {group.group_name}"


def _counting(real: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(real)
    def count_and_call(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            _count(name, *args[:3])
        return real(*args, **kwargs)

    return count_and_call


def _count(name: str, group: Any, tensors: Any, peer: int) -> None:
    backend = group._get_backend(tensors[0].device)
    if backend.name() == "gloo":
        _counted_as_collectives[_collectives_of(group, backend)] += 1
    own = dist.get_rank()
    other = "any" if name == "recv_anysource" else dist.get_global_rank(group, peer)
    _messages[f"{own}>{other}" if name == "send" else f"{other}>{own}"] += 1
