"""What a run knows of a kernel beyond its trace: headroom, source lines and generated code."""

import functools
from dataclasses import dataclass, field
from typing import Any

from compiletui.profiling.analysis.kernels.generated import Code
from compiletui.profiling.views import formats
from compiletui.profiling.views.cells.headroom import describe_peaks
from compiletui.profiling.views.comparison.detail import provenance
from compiletui.profiling.views.table import View
from compiletui.tui.explorer.subject import ShownSide, Subject


@dataclass(frozen=True)
class KernelOrigin:
    """A kernel's headroom, source lines and code. It is empty for a plain trace file."""

    headroom: dict[str, Any] = field(default_factory=dict)
    """Its row of the `headroom` view."""
    limits: str = ""
    sources: View | None = None
    code: Code | None = None


def origin_of(subject: Subject, side: ShownSide, name: str) -> KernelOrigin:
    """Looks a kernel up by its full name. It blocks, so call it on a thread."""
    if not subject.comparison.by_source:
        return KernelOrigin()
    view = _headroom(subject, side)
    row = formats.records(view.with_rows(view.frame[view.frame["name"] == name]))
    found = provenance(subject.comparison, name, baseline=side is ShownSide.BEFORE)
    peaks = describe_peaks(subject.comparison.after.peaks)
    return KernelOrigin(row[0] if row else {}, peaks, found.sources, found.code)


def kernels_of(subject: Subject, side: ShownSide) -> View:
    """Returns the `kernels` view, with the columns of `headroom` if they are known."""
    plain = subject.view("kernels", side)
    if not subject.comparison.by_source:
        return plain
    view = _headroom(subject, side)
    more = tuple(column for column in view.columns if column.name not in plain.frame)
    added = view.frame.set_index("name")[[column.name for column in more]]
    frame = plain.frame.join(added, on="name")
    return View.of(plain.name, plain.columns + more, frame, plain.caption, plain.warnings)


@functools.lru_cache(maxsize=4)
def _headroom(subject: Subject, side: ShownSide) -> View:
    return subject.view("headroom", side)
