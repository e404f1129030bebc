"""The cache keys of earlier runs, and so the reason why a function was compiled again.

Each key is a file of digests in our cache folder. It lies outside Inductor's, and outlives that.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling.capture.hooks.compile_time.cache_lookups import CacheLookup, digest
from compiletui.profiling.records import codec
from compiletui.profiling.records.compile_time.caches import CacheKey, CacheMiss, MissCause
from compiletui.profiling.records.layout import RunFolder

_MOST_COMPARED = 32
_OF_THE_GRAPH = (
    MissCause.OPERATORS,
    MissCause.SHAPES,
    MissCause.DTYPES,
    MissCause.LAYOUTS,
    MissCause.CONSTANTS,
)
"""A change in one of these can change all that follow it, so only the first is a cause."""
_AROUND_IT = (MissCause.MACHINE, MissCause.PACKAGES, MissCause.OTHER_FOLDER)


class CompileHistory:
    """What was compiled for one workload or script. The cells of one run are not compared."""

    def __init__(self, cache: Path, job: str, run: RunFolder) -> None:
        self._root, self._job, self._run = cache / "keys", job, run

    def misses(self, lookups: Iterable[CacheLookup]) -> tuple[CacheMiss, ...]:
        """Explains those that failed, and keeps their keys for later runs."""
        found = []
        for lookup in lookups:
            if not lookup.is_hit:
                function = lookup.function
                for cause, names in explain(lookup, self._earlier_keys(lookup)):
                    found.append(CacheMiss(cause, function.name, function.location, names))
            with contextlib.suppress(OSError):
                self._keep(lookup)
        return tuple(found)

    @functools.cached_property
    def _run_id(self) -> str:
        plan = self._run.plan.read()
        return digest(plan and (plan.id, plan.created))

    def _file(self, lookup: CacheLookup) -> Path:
        function, key = lookup.function, lookup.key
        folder = self._root / digest((self._job, function.location.file, function.name))
        return folder / f"{digest((key.whole, key.parts.get(MissCause.OTHER_FOLDER)))}.json.gz"

    def _keep(self, lookup: CacheLookup) -> None:
        file = self._file(lookup)
        if (lookup.bypass or lookup.is_saved) and not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            codec.save(file, replace(lookup.key, run=self._run_id))

    def _earlier_keys(self, lookup: CacheLookup) -> list[CacheKey]:
        """The very same key if it is there, and then the latest.

        What a concurrent run has compiled since the lookup could not have been found by it.
        """
        own = self._file(lookup)
        try:
            written = {file: file.stat().st_mtime for file in own.parent.glob("*.json.gz")}
            earlier = [file for file in written if written[file] < lookup.began]
            earlier.sort(key=lambda file: (file == own, written[file]), reverse=True)
            keys = [codec.load(file, CacheKey) for file in earlier[:_MOST_COMPARED]]
        except (OSError, InputError):
            return []
        return [key for key in keys if key and key.run != self._run_id]


def explain(
    lookup: CacheLookup, earlier: list[CacheKey]
) -> list[tuple[MissCause, tuple[str, ...]]]:
    """The causes of a miss, with the names involved, against the earlier key that is most alike."""
    if lookup.bypass and earlier:
        return [(lookup.bypass, (lookup.operator,) if lookup.operator else ())]
    earlier = [key for key in earlier if key.whole]
    if not earlier:
        return []
    key = lookup.key
    nearest = min(earlier, key=lambda other: _distance(key, other))
    causes = list(_differences(key, nearest))
    if causes:
        return causes
    if key.whole != nearest.whole:
        has_moved = MissCause.LINES in _changed(key.parts, nearest.parts)
        return [(MissCause.LINES if has_moved else MissCause.UNKNOWN, ())]
    if lookup.had_entry and lookup.has_dynamic_sizes:
        return [(MissCause.SIZE_RANGE, ())]
    return [(MissCause.EMPTIED, ())]


def _differences(key: CacheKey, other: CacheKey) -> Iterator[tuple[MissCause, tuple[str, ...]]]:
    parts = _changed(key.parts, other.parts)
    if MissCause.TORCH in parts:
        # Another torch has other settings, and traces other graphs.
        yield MissCause.TORCH, ()
        return
    of_the_graph = [cause for cause in _OF_THE_GRAPH if cause in parts]
    around_it = [cause for cause in _AROUND_IT if cause in parts]
    for cause in (*of_the_graph[:1], *around_it):
        yield cause, ()
    settings = _changed(key.settings, other.settings)
    if settings:
        yield MissCause.SETTINGS, settings


def _distance(key: CacheKey, other: CacheKey) -> tuple[int, ...]:
    """The same operators count most, since one function can have several unlike graphs."""
    parts = _changed(key.parts, other.parts)
    settings = _changed(key.settings, other.settings)
    return key.whole != other.whole, MissCause.OPERATORS in parts, len(parts) + len(settings)


def _changed(one: dict[str, str], other: dict[str, str]) -> tuple[str, ...]:
    return tuple(sorted(name for name in one | other if one.get(name) != other.get(name)))
