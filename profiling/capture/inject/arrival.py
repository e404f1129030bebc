"""What comes first in each Python of a command, whether it is recorded or watched."""

import sys

import torch

from compiletui.errors import CompiletuiError
from compiletui.profiling.masking import command_line, known

_OLDEST_TORCH = "2.11"


def prepare() -> bool:
    """False if this is one of the compiler's own workers. Raises if its torch is too old."""
    if any("compile_worker" in word for word in sys.orig_argv):
        return False
    if torch.__version__ < _OLDEST_TORCH and not torch.__version__.startswith(_OLDEST_TORCH):
        raise CompiletuiError(
            f"compiletui needs torch {_OLDEST_TORCH} or later, and this is {torch.__version__}"
        )
    for arguments in (sys.orig_argv, sys.argv):
        known.remember(command_line.masked(arguments)[1])
    return True
