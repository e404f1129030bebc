"""Searching the user's own files for a word, and naming what an edit adds."""

import re
from pathlib import Path

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob


def mention(job: ScriptJob, pattern: str) -> str | None:
    """The first place, such as `train.py:12`, that matches. Code that never ran counts too."""
    for path in sorted(job.facts.files):
        try:
            lines = Path(path).read_text(errors="replace").splitlines()
        except OSError as error:
            raise CannotEditError(f"{Path(path).name} cannot be read") from error
        for number, line in enumerate(lines, 1):
            if re.search(pattern, line.partition("#")[0]):
                return f"{Path(path).name}:{number}"
    return None


def unused_name(file: UserFile, wanted: str) -> str:
    while re.search(rf"\b{wanted}\b", file.module.code):
        wanted += "_"
    return wanted
