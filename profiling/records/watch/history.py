"""The file of a rank's stretches, which stays small however long the job runs.

It has one JSON record to a line. New stretches are appended. When there are too many, old ones are
joined and the file is replaced in one step. A reader skips a line that a crash has cut short.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling import nofollow
from compiletui.profiling.masking import free_text
from compiletui.profiling.records import codec
from compiletui.profiling.records.watch.stretches import SampledSite, Stretch, joined

MOST_STRETCHES = 512
_RECENT = 128
"""This many of the newest stretches are never joined."""
_OLD = 256
"""Thinning joins the others until this many are left."""
_MOST_TIMED_STEPS = 100_000
"""Beyond this many steps' own times, only the latest half are kept. Very short steps get there."""
_NOISE = 0.05
"""Neighbours whose steps differ by this share are as good as alike."""


@dataclass(frozen=True)
class HistoryLine:
    """A stretch, or the sites that later lines refer to."""

    stretch: Stretch | None = None
    sites: dict[str, SampledSite] = field(default_factory=dict)


@dataclass(frozen=True)
class RankHistory:
    """All that is kept of one rank's steps, oldest first."""

    all_stretches: tuple[Stretch, ...] = ()
    sites: dict[str, SampledSite] = field(default_factory=dict)

    @property
    def stretches(self) -> tuple[Stretch, ...]:
        """Those of the latest series, whose steps can be compared with each other."""
        series = self.all_stretches[-1].series if self.all_stretches else 0
        return tuple(each for each in self.all_stretches if each.series == series)

    def sampled_us(
        self, stretches: Iterable[Stretch], of_workers: bool = False
    ) -> dict[SampledSite, float]:
        """The total time at each site. Those too small to be kept are one site with no lines."""
        totals: dict[SampledSite, float] = {}
        for stretch in stretches:
            times_us = stretch.workers_us if of_workers else stretch.main_us
            for key, us in times_us.items():
                site = self.sites.get(key, SampledSite(None))
                totals[site] = totals.get(site, 0.0) + us
        return totals


class HistoryReader:
    """Reads a history again and again, and decodes only the lines that are new."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._decoded: dict[bytes, HistoryLine] = {}

    def read(self) -> RankHistory:
        try:
            texts = self._path.read_bytes().splitlines()
        except FileNotFoundError:
            texts = []
        except OSError as error:
            raise InputError(f"cannot read {self._path}: {error.strerror}") from error
        self._decoded = {text: self._decoded.get(text) or _decoded(text) for text in texts}
        stretches: list[Stretch] = []
        sites: dict[str, SampledSite] = {}
        for line in self._decoded.values():
            sites |= line.sites
            if line.stretch and line.stretch.steps > 0:
                stretches.append(line.stretch)
        return RankHistory(tuple(stretches), sites)


def _decoded(text: bytes) -> HistoryLine:
    try:
        return codec.decode(HistoryLine, text)
    except ValueError:
        return HistoryLine()


class HistoryWriter:
    """Adds to a rank's history, and goes on from whatever an earlier process left there."""

    def __init__(self, path: Path) -> None:
        self._path = path
        earlier = HistoryReader(path).read()
        self.stretches = list(earlier.all_stretches)
        self._sites = earlier.sites
        self._keys = {site: key for key, site in earlier.sites.items()}
        self._timed_steps = sum(len(each.each_us) for each in self.stretches)
        self._lines: dict[int, tuple[Stretch, bytes]] = {}
        """By the stretch's id. Encoding all of them again would hold the job's GIL for long."""
        self._unsaved: list[bytes] = []
        self._site_lines = [codec.encode(HistoryLine(sites=self._sites))]
        self._can_append = False

    def key_of(self, site: SampledSite) -> str:
        if site not in self._keys:
            key = self._keys[site] = str(len(self._sites))
            self._sites[key] = free_text.masked(site)
            self._site_lines.append(codec.encode(HistoryLine(sites={key: self._sites[key]})))
            self._unsaved.append(self._site_lines[-1])
        return self._keys[site]

    def add(self, stretch: Stretch) -> None:
        self.stretches.append(stretch)
        self._unsaved.append(self._line_of(stretch))
        self._timed_steps += len(stretch.each_us)
        if len(self.stretches) > MOST_STRETCHES or self._timed_steps > _MOST_TIMED_STEPS:
            self._thin()

    def save(self) -> None:
        """Raises OSError if the disk is full. Nothing is lost: the next call writes it all."""
        lines, self._unsaved = self._unsaved, []
        can_append, self._can_append = self._can_append, False
        if not can_append:
            lines = [*self._site_lines, *map(self._line_of, self.stretches)]
            codec.write_atomically(self._path, b"".join(lines))
        elif lines:
            with nofollow.open_log(self._path) as file:
                file.write(b"".join(lines))
        self._can_append = True

    def _line_of(self, stretch: Stretch) -> bytes:
        if id(stretch) not in self._lines:
            self._lines[id(stretch)] = stretch, codec.encode(HistoryLine(stretch))
        return self._lines[id(stretch)][1]

    def _thin(self) -> None:
        if len(self.stretches) > MOST_STRETCHES:
            self.stretches[:-_RECENT] = thinned(self.stretches[:-_RECENT], _OLD)
        self._timed_steps = sum(len(each.each_us) for each in self.stretches)
        for index, stretch in enumerate(self.stretches):
            if stretch.each_us and self._timed_steps > _MOST_TIMED_STEPS // 2:
                self._timed_steps -= len(stretch.each_us)
                self.stretches[index] = replace(stretch, each_us=())
        kept = set(map(id, self.stretches))
        self._lines = {key: line for key, line in self._lines.items() if key in kept}
        self._unsaved.clear()
        self._can_append = False


def thinned(stretches: Sequence[Stretch], count: int) -> list[Stretch]:
    """Joins the neighbours that are shortest and most alike, until `count` stretches are left.

    So old history is about evenly spaced, and the step at which a job slowed stays a boundary.
    """
    left = list(stretches)
    losses = [_loss(*pair) for pair in itertools.pairwise(left)]
    while len(left) > count and not math.isinf(min(losses)):
        index = losses.index(min(losses))
        left[index : index + 2] = [joined(left[index], left[index + 1])]
        del losses[index]
        for each in range(max(index - 1, 0), min(index + 1, len(losses))):
            losses[each] = _loss(left[each], left[each + 1])
    # A job that is started anew for ever loses its oldest series.
    return left[-count:]


def _loss(first: Stretch, second: Stretch) -> float:
    """How much would be lost by joining them: their length, weighted by how unlike they are."""
    if first.series != second.series:
        return math.inf
    change = abs(math.log(first.median_us / second.median_us))
    if first.disturbed != second.disturbed:
        change += 1.0
    return (first.total_us + second.total_us) * (_NOISE + change)
