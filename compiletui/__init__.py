"""A terminal profiler that shows whether compiling a PyTorch model helps, and why.

The names here are the whole public Python interface. They load on first use, since the runner
imports this package in environments that have nothing but torch.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compiletui.api.functions import (
        bisect,
        compare,
        diff,
        inspect,
        open,
        record,
        run,
        tune,
        watch,
    )
    from compiletui.api.results import Results
    from compiletui.errors import CompiletuiError

__all__ = [
    "CompiletuiError",
    "Results",
    "bisect",
    "compare",
    "diff",
    "inspect",
    "open",
    "record",
    "run",
    "tune",
    "watch",
]
__version__ = "0.1.0"

# A wheel holds tui/, profiling/, workloads/ and traces/ inside this package. In a checkout they lie
# beside it, so Python is told to look for subpackages there too.
if not Path(__file__).with_name("profiling").is_dir():
    __path__.append(str(Path(__file__).parents[1]))


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"CompiletuiError": "errors", "Results": "api.results"}.get(name, "api.functions")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
