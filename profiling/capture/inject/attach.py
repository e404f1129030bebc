"""Where a Python process of a recorded command starts to be watched: just after it imports torch.

Most such processes never take a step: a launcher, a loader's worker, a compile worker. So little
is imported and nothing is changed for good until a step has been found.
"""

import os
from pathlib import Path

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.inject.measuring import MeasuringProcess
from compiletui.profiling.capture.targets.script.trajectory import generators
from compiletui.profiling.records.launch import LAUNCH_VARIABLE, LaunchFolder
from compiletui.profiling.scratch import escapes


def attach() -> None:
    launch = LaunchFolder(Path(os.environ[LAUNCH_VARIABLE]))
    order = launch.order.read()
    if order is None:
        return
    if order.on_layer and _has_other_nodes():
        raise CompiletuiError(f"{escapes.SEVERAL_NODES}; {escapes.IN_PLACE}")
    if order.trajectory or order.turns:
        generators.seed_process()
    if order.trajectory:
        from compiletui.profiling.capture.inject.comparing import ComparingProcess

        ComparingProcess(launch, order.trajectory).install()
    else:
        MeasuringProcess(launch, order).install()


def _has_other_nodes() -> bool:
    """A wrapper script can hide the number of nodes, but launchers tell it to each rank."""
    everywhere = os.environ.get("WORLD_SIZE")
    return everywhere is not None and os.environ.get("LOCAL_WORLD_SIZE", everywhere) != everywhere
