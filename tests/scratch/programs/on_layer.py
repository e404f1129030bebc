"""Runs a command on a layer: `python on_layer.py KIND COMMAND...`, where KIND may be `chosen`."""

import os
import subprocess
import sys
from pathlib import Path

from compiletui.folders import cache_folder
from compiletui.profiling.records.scratch import LayerKind
from compiletui.profiling.scratch import choosing
from compiletui.profiling.scratch.layer import ScratchLayer

name, *command = sys.argv[1:]
kind = choosing.choose(command, Path.cwd(), cache_folder()) if name == "chosen" else LayerKind[name]
with ScratchLayer(kind, cache_folder()) as layer:
    words, variables = layer.wrap(command, os.environ)
    sys.exit(subprocess.call(words, env=variables))
