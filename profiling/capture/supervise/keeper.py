"""A parent for the process that runs a user's command, which cleans up however that one ends.

Either of the two may be killed. The other then ends the command and removes its scratch layer.
"""

import os
import signal

from compiletui.profiling.capture.process import family, processes
from compiletui.profiling.scratch import layer

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
"""The keeper passes these on. The child gets SIGTERM if the keeper dies."""


def continue_under_a_keeper() -> None:
    """Forks, and returns in the child. Call it before any thread is started."""
    family.adopt_orphans()
    child = os.fork()
    if not child:
        family.adopt_orphans()
        processes.die_with_parent(signal.SIGTERM)
        return
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: family.send([child], received))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    family.kill_descendants()
    layer.remove_abandoned()
    processes.leave(code if code >= 0 else 128 - code)


class StopRequest:
    """Notes a stop signal, so that the child can end its command in good order."""

    def __init__(self) -> None:
        self.received = False
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "received", True))
