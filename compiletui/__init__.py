"""A terminal profiler that shows whether compiling a PyTorch model helps, and why.

The names here are the whole public Python interface. They load on first use, since the runner
imports this package in environments that have nothing but torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compiletui.api import Results, open, run
    from compiletui.errors import CompiletuiError

__all__ = ["CompiletuiError", "Results", "open", "run"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "errors" if name == "CompiletuiError" else "api"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
