"""Searching the user's own files for a word, and naming what an edit adds."""

import re
from collections.abc import Iterator
from pathlib import Path

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob


def mention(job: ScriptJob, pattern: str) -> str | None:
    """The first place, such as `train.py:12`, that matches. Code that never ran counts too."""
    for path in job.searched_files:
        for number, line in enumerate(_text(path).split("\n"), 1):
            if re.search(pattern, line.partition("#")[0]):
                return f"{Path(path).name}:{number}"
    return None


def files_with(job: ScriptJob, *words: str) -> Iterator[UserFile]:
    """Parsing is slow, and most files have none of the words."""
    for path in job.searched_files:
        text = _text(path)
        if any(word in text for word in words):
            yield job.file(path)


def unused_name(file: UserFile, wanted: str) -> str:
    while re.search(rf"\b{wanted}\b", file.text):
        wanted += "_"
    return wanted


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError as error:
        raise CannotEditError(f"{Path(path).name} cannot be read") from error
