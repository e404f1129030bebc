"""Following source lines from one run to the next, across edits.

If two lines are inserted at the top of `model.py`, old line 10 becomes new line 12, and its work
is matched there. A line that was rewritten is paired with the most similar line that replaced it.
A line that was deleted keeps its number, in a file called `model.py (before)`.
"""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from compiletui.profiling.analysis.attribution.model import Attribution, Unit, WorkKey
from compiletui.profiling.records.labels import SourceLocation

_OLD = " (before)"
_SIMILAR = 0.5
"""The least similarity, by difflib's ratio, at which a new line counts as an edit of an old one."""


class SourceEdits:
    """Maps locations in the first run's source files to those in the second run's."""

    def __init__(self, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        self.old_files = {_old_name(file): text for file, text in old.items()}
        """The first run's files, under the names that deleted lines are given."""
        self._files = {file: match for file in old if (match := _same_file(file, old, new))}
        self._lines = {file: paired_lines(old[file], new[to]) for file, to in self._files.items()}
        self._unchanged = {
            to: _unchanged_lines(old[file], new[to], self._lines[file])
            for file, to in self._files.items()
        }

    def is_edited(self, new: SourceLocation) -> bool:
        """Whether a line of the second run was added, rewritten or deleted since the first."""
        if new.file in self._unchanged:
            return new.line not in self._unchanged[new.file]
        return new.file is not None and new.file.removesuffix(_OLD) in self._files

    def locate(self, old: SourceLocation) -> SourceLocation:
        if old.file is None or _old_name(old.file) not in self.old_files:
            return old
        if line := self._lines.get(old.file, {}).get(old.line or 0):
            return replace(old, file=self._files[old.file], line=line)
        return replace(old, file=_old_name(old.file))

    def relocate(self, old: Attribution) -> Attribution:
        """The first run's attribution, in the second run's files and lines."""

        def moved(key: WorkKey) -> WorkKey:
            return replace(key, location=self.locate(key.location))

        def moved_unit(unit: Unit) -> Unit:
            nodes = {node: moved(key) for node, key in unit.nodes.items()}
            return replace(unit, nodes=nodes, prepares=[moved(key) for key in unit.prepares])

        units = [moved_unit(unit) for unit in old.units]
        step = old.labelled
        labels = replace(step.labels, places=tuple(map(self.locate, step.labels.places)))
        step = replace(step, labels=labels, units=units[: len(step.units)])
        return replace(old, labelled=step, units=units)


def paired_lines(old_text: str, new_text: str) -> dict[int, int]:
    """The new number of each old line that survives, both counted from 1."""
    old, new = ([line.strip() for line in text.split("\n")] for text in (old_text, new_text))
    if old == new:
        return {number: number for number in range(1, len(old) + 1)}
    changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    pairs: dict[int, int] = {}
    for tag, i1, i2, j1, j2 in changes:
        if tag == "equal":
            pairs.update(zip(range(i1, i2), range(j1, j2), strict=True))
    # A diff shows a moved block as deleted in one place and inserted in another.
    unused = sorted(set(range(len(new))) - set(pairs.values()))
    for i in sorted(set(range(len(old))) - set(pairs)):
        moved_to = next((j for j in unused if new[j] == old[i]), None)
        if moved_to is not None:
            pairs[i] = moved_to
            unused.remove(moved_to)
    for tag, i1, i2, j1, j2 in changes:
        if tag == "replace":
            olds = [i for i in range(i1, i2) if i not in pairs]
            pairs.update(_rewritten(old, new, olds, [j for j in unused if j1 <= j < j2]))
    # A line can be both moved and rewritten.
    olds = sorted(set(range(len(old))) - set(pairs))
    pairs.update(_most_similar(old, new, olds, sorted(set(unused) - set(pairs.values()))))
    return {i + 1: j + 1 for i, j in pairs.items()}


def _unchanged_lines(old_text: str, new_text: str, pairs: dict[int, int]) -> set[int]:
    old, new = old_text.split("\n"), new_text.split("\n")
    return {j for i, j in pairs.items() if old[i - 1].strip() == new[j - 1].strip()}


def _rewritten(
    old: Sequence[str], new: Sequence[str], olds: list[int], news: list[int]
) -> Iterator[tuple[int, int]]:
    """Pairs the lines of one changed block. One line that replaces one line is always a pair."""
    if len(olds) == len(news) == 1:
        return iter([(olds[0], news[0])])
    return _most_similar(old, new, olds, news)


def _most_similar(
    old: Sequence[str], new: Sequence[str], olds: list[int], news: list[int]
) -> Iterator[tuple[int, int]]:
    candidates = {new[j]: j for j in reversed(news) if new[j]}
    for i in olds:
        if close := difflib.get_close_matches(old[i], candidates, n=1, cutoff=_SIMILAR):
            yield i, candidates.pop(close[0])


def _same_file(file: str, old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
    """Two checkouts or two environments hold the same file under different folders."""
    if file in new:
        return file
    parts = PurePosixPath(file).parts[::-1]

    def shared_suffix(other: str) -> int:
        pairs = zip(parts, PurePosixPath(other).parts[::-1], strict=False)
        return next((n for n, (a, b) in enumerate(pairs) if a != b), len(parts))

    best = max((other for other in new if other not in old), key=shared_suffix, default=None)
    return best if best and shared_suffix(best) else None


def _old_name(file: str) -> str:
    return file + _OLD
