"""The raw timing samples behind a speed-up, and the check of the results."""

from collections.abc import Mapping, Sequence

from compiletui.errors import UsageError
from compiletui.nouns import counted
from compiletui.profiling.backends import EAGER
from compiletui.profiling.records.measurements import Check, Samples
from compiletui.profiling.views import units
from compiletui.tui.explorer.subject import ShownSide, ShowsSubject, Subject
from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.facts import heading, listed
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, spread
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.document import Content, Document

_MOST_BINS = 96


class TimingTab(Tab, ShowsSubject):
    """Histograms of both sides' samples, and the outcome of the check."""

    def __init__(self, subject: Subject, summary: Content = lambda width: []) -> None:
        """`summary` goes above the histograms."""
        self.text = Document("Timing, with no profiler")
        super().__init__("Timing", self.text)
        self.subject = subject
        self._summary = summary
        self.show_placeholder("Loading…")

    async def load(self) -> None:
        sides, check = await in_thread(
            lambda: (_samples(self.subject), self.subject.profile().check)
        )
        if self.subject.profile().version:
            check = None  # The page that led here has the verdict on two versions.
        blocks = {name: samples.blocks_us for name, samples in sides.items()}
        alone = {name: samples.latencies_us for name, samples in sides.items()}
        self.text.show(
            lambda width: [
                *self._summary(width),
                *_histograms("Steps back to back: each sample is a block's mean", blocks, width),
                *_histograms("Each step alone", alone, width),
                *_checked(check, width),
            ]
        )


def _samples(subject: Subject) -> dict[str, Samples]:
    """Eager's samples are those that the second side took in alternation with its own."""
    before, after = subject.comparison.profiles
    if after.timing is None:
        raise UsageError(f"{after.title} has no timings: it is {after.state.status}.")
    own = {subject.names[ShownSide.AFTER]: after.timing.backend}
    if subject.compared and subject.comparison.paired:
        return {subject.names[ShownSide.BEFORE]: after.timing.eager} | own
    if subject.compared and before.timing:
        return {subject.names[ShownSide.BEFORE]: before.timing.backend} | own
    return {EAGER: after.timing.eager} | own


def _histograms(title: str, sides: Mapping[str, Sequence[float]], width: int) -> list[Line]:
    """Draws both sides on one axis. Outliers go in the last column, to keep the scale useful."""
    ordered = [sorted(samples) for samples in sides.values() if samples]
    if not ordered:
        return []
    low = min(samples[0] for samples in ordered)
    high = max(samples[len(samples) * 97 // 100] for samples in ordered)
    margin = min(max(map(len, sides)), width // 4) + 2
    bins = max(4, min(width - margin - 14, _MOST_BINS))
    lines = [[], heading(title)]
    for index, (name, samples) in enumerate(sides.items()):
        counts = [0] * bins
        for sample in samples:
            counts[min(bins - 1, int((sample - low) / ((high - low) or 1) * bins))] += 1
        top, bottom = charts.columns(
            counts, 2, Style.AFTER if index == len(sides) - 1 else Style.BEFORE
        )
        count = (f"  {len(samples)} samples", Style.FAINT)
        lines += [line(" " * margin, *top), line(*fit(line(name), margin), *bottom, count)]
    beyond = " and over" if any(samples[-1] > high for samples in ordered) else ""
    left, right = (
        [(units.duration(low), Style.FAINT)],
        [(units.duration(high) + beyond, Style.FAINT)],
    )
    return [*lines, line(" " * margin, *spread(left, right, bins))]


def _checked(check: Check | None, width: int) -> list[Line]:
    if check is None:
        return []
    error = f"{check.max_error:.2g} of its norm" if check.max_error is not None else ""
    facts = [
        ("outcome", f"{check.outcome}: {check.reason}" if check.reason else str(check.outcome)),
        (
            "compared",
            f"{counted(check.tensors, 'tensor')}; C lists them" if check.tensors else "",
        ),
        ("build", check.checked_build or ""),
        ("worst", ", ".join(filter(None, (check.worst, error)))),
    ]
    return [[], heading("Results against eager's"), *listed(facts, width)]
