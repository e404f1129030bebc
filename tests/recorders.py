"""The one `Recorder` of a test process.

Its hooks stay in Dynamo for good. With one for each test, every later compile in that process
would take up to forty times as long.
"""

import functools

from compiletui.profiling.capture.recorder.recorder import Recorder

_made = functools.cache(lambda: Recorder(quiet=True))


def shared_recorder():
    """It has forgotten all that was compiled so far."""
    _made().start_again()
    return _made()
