"""Overrides the mode that a script gives Neptune. Checked on neptune 1.14, neptune-scale 0.30."""

from __future__ import annotations

import functools
from typing import Any


def patch(neptune: Any) -> None:
    """Uses the `debug` mode, which keeps all in memory. Unlike `offline`, it allows `fetch()`."""
    for container in (neptune.Run, neptune.Model, neptune.ModelVersion, neptune.Project):
        _use_debug_mode(container, start_afresh=container is neptune.Run)


def patch_scale(neptune_scale: Any) -> None:
    init = neptune_scale.Run.__init__

    @functools.wraps(init)
    def init_disabled(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **{**kwargs, "mode": "disabled"})

    neptune_scale.Run.__init__ = init_disabled


def _use_debug_mode(container: Any, start_afresh: bool) -> None:
    init = container.__init__

    @functools.wraps(init)
    def init_in_memory(self: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("mode") != "read-only":
            kwargs["mode"] = "debug"
            if start_afresh:
                # The run to resume is not in memory. Its id is the only positional argument.
                args, kwargs["with_id"] = (), None
        init(self, *args, **kwargs)

    container.__init__ = init_in_memory
