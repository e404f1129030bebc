"""The copies that `nn.DataParallel` makes in each call. Checked on torch 2.11 to 2.14."""

import functools
from typing import Any

from torch import nn


def is_replica(module: nn.Module) -> bool:
    return bool(vars(module).get("_is_replica"))


def detach_from_their_originals() -> None:
    """A replica would copy a module's wrapped or compiled call, and so run the original."""
    kind: Any = nn.Module
    real = kind._replicate_for_data_parallel

    @functools.wraps(real)
    def replicate(module: nn.Module) -> Any:
        replica = real(module)
        vars(replica).pop("_compiled_call_impl", None)
        return replica

    kind._replicate_for_data_parallel = replicate
