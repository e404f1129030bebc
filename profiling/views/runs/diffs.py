"""A unified diff as its reader wants it: each file's changed lines, among their neighbours."""

import re
import textwrap
from dataclasses import dataclass

from compiletui.profiling.views.units import printable

ADDED, REMOVED, KEPT = "+", "-", " "

_FILE_HEAD = re.compile(r"^--- a/.*\n\+\+\+ b/(.*?)\t?\n(?=@@)", re.MULTILINE)
_HUNK_HEAD = re.compile(r"^@@.*\n", re.MULTILINE)


@dataclass(frozen=True)
class DiffStretch:
    """Lines that follow each other in one file."""

    file: str
    lines: list[tuple[str, str]]
    """Each line's sign, and its code."""


def stretches(diff: str) -> list[DiffStretch]:
    """Each change keeps one unchanged line on either side. Shared indentation is left out."""
    _, *parts = _FILE_HEAD.split(diff)
    found = []
    for file, hunks in zip(parts[::2], parts[1::2], strict=True):
        for hunk in _HUNK_HEAD.split(hunks):
            found += [DiffStretch(printable(file), lines) for lines in _around_changes(hunk)]
    return found


def _around_changes(hunk: str) -> list[list[tuple[str, str]]]:
    texts = [text for text in hunk.split("\n") if text.startswith((ADDED, REMOVED, KEPT))]
    groups: list[list[tuple[str, str]]] = [[]]
    for number, text in enumerate(texts):
        neighbourhood = texts[max(number - 1, 0) : number + 2]
        if all(each.startswith(KEPT) for each in neighbourhood):
            groups.append([])
        else:
            groups[-1].append((text[0], printable(text[1:].rstrip().expandtabs(4))))
    return [_dedented(group) for group in groups if group]


def _dedented(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    codes = textwrap.dedent("\n".join(code for _, code in lines)).split("\n")
    return [(sign, code) for (sign, _), code in zip(lines, codes, strict=True)]
