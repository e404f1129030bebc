"""Which line of the script is running."""

import inspect
import traceback

from compiletui.profiling.capture import sources
from compiletui.profiling.records.labels import SourceLocation


def running_line(module: str = "") -> SourceLocation:
    """The innermost line of the user's own code, or else of a library's.

    A `module` inside a library's model is best shown by the library's line that calls it.
    """
    frames = traceback.walk_stack(inspect.currentframe())
    stack = [(frame.f_code.co_filename, line) for frame, line in frames]
    lines = [each for each in stack if sources.is_model_code(each[0])]
    if not module:
        lines = [each for each in lines if not sources.is_installed(each[0])] or lines
    if not lines:
        return SourceLocation(module)
    file, line = lines[0]
    return SourceLocation(module, sources.public_name(file), line)
