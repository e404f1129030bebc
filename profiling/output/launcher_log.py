"""The process that saves what a launcher prints, masked and capped, for as long as its job runs."""

import json
import os
import sys
from pathlib import Path

from compiletui.profiling.masking import known
from compiletui.profiling.output.copier import OutputCopier

SECRETS_VARIABLE = "COMPILETUI_MASKED"
"""Holds the secrets to mask, as JSON. Other users could read them on a command line."""

if __name__ == "__main__":
    known.remember(json.loads(os.environ.pop(SECRETS_VARIABLE)))
    OutputCopier(sys.stdin.fileno(), Path(sys.argv[1])).finish(timeout_s=None)
