"""Libraries that are imported only by the workloads that need them."""

import importlib
from typing import Any

from compiletui.errors import UsageError


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise UsageError(f"this workload needs {name}: pip install {name}") from None
