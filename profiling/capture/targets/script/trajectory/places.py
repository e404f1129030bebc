"""Which line of the script is running."""

import inspect
import traceback

from compiletui.profiling.capture import sources
from compiletui.profiling.records.labels import SourceLocation


def running_line(module: str = "") -> SourceLocation:
    """The innermost line of the user's own code, or else of a library's.

    A `module` inside a library's model is best shown by the library's line that calls it.
    """
    if not module:
        return sources.calling_line()
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        file = frame.f_code.co_filename
        if sources.is_model_code(file):
            return SourceLocation(module, sources.public_name(file), line)
    return SourceLocation(module)
