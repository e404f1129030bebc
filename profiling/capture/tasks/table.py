"""Every job by name. A job's module is imported only when it runs, so not all need torch."""

import importlib
from collections.abc import Callable
from typing import Any

_PACKAGE = "compiletui.profiling.capture.tasks"

PLAIN_JOBS = {
    "inspect": "kernels.counting:inspect",
    "reproduce-kernel": "kernels.reproducing:reproduce",
}
"""Each takes a `JobFolder`, and returns its result."""

CELL_JOBS = {
    "bisect": "bisect.task:bisect",
    "counted-step": "kernels.counting:counted_step",
    "kernel-call": "kernels.watching:kernel_call",
}
"""Each takes a `JobFolder` and a `Target`, and is a generator that returns its result."""


def function_of(name: str) -> Callable[..., Any]:
    module, _, function = (PLAIN_JOBS | CELL_JOBS)[name].partition(":")
    found: Callable[..., Any] = getattr(importlib.import_module(f"{_PACKAGE}.{module}"), function)
    return found
