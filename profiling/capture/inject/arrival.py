"""What comes first in each Python of a command, whether it is recorded or watched."""

import sys

from compiletui.profiling.capture.process import torch_version
from compiletui.profiling.masking import command_line, known


def prepare() -> bool:
    """False if this is one of the compiler's own workers. Raises if its torch is too old."""
    if any("compile_worker" in word for word in sys.orig_argv):
        return False
    torch_version.require_supported()
    for arguments in (sys.orig_argv, sys.argv):
        known.remember(command_line.masked(arguments)[1])
    return True
