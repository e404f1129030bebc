"""What stays in the cache of a job that has ended."""

import contextlib
import shutil

from compiletui.profiling.masking import text
from compiletui.profiling.output import saved
from compiletui.profiling.records import codec
from compiletui.profiling.records.jobs.folder import JobFolder


def keep_only_the_log(folder: JobFolder) -> None:
    """Its other files can hold the user's data. The log is capped and masked, as a cell's is."""
    with contextlib.suppress(OSError):
        for path in list(folder.path.iterdir()):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path != folder.log:
                path.unlink()
        log = text.masked(saved.read(folder.log))
        codec.write_atomically(folder.log, log.encode())
