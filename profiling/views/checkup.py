"""What works on this machine, and why not."""

import textwrap

from compiletui.profiling.records.checkup import Checkup, Health
from compiletui.profiling.views import units
from compiletui.profiling.views.table import Column, Kind, View

_NARROWEST = 30

COLUMNS = (
    Column("name", Kind.TEXT, "name", "A part of the toolchain, or a backend."),
    Column("status", Kind.TEXT, "status", "ok; unavailable: not here; failed: here but broken."),
    Column("detail", Kind.TEXT, "detail", "What the trial found."),
    Column("advice", Kind.TEXT, "what to do", "How to make it work."),
)


def doctor(checkup: Checkup) -> View:
    rows: list[dict[str, object]] = [
        {"name": name, "status": found.health.value, "detail": found.detail, "advice": found.advice}
        for name, found in checkup.results.items()
    ]
    return View.of("doctor", COLUMNS, rows, f"Backends were tried on {checkup.device}")


def as_text(checkup: Checkup, width: int) -> str:
    """For a terminal. An ordinary table would cut the sentences, which are the point here."""
    names, statuses = max(map(len, checkup.results)), max(map(len, Health))
    lines = []
    for name, found in checkup.results.items():
        head = f"{name:{names}}  {found.health:{statuses}}  "
        room = max(width - len(head), _NARROWEST)
        sentences = [found.detail, *([f"-> {found.advice}"] if found.advice else [])]
        for sentence in sentences:
            for part in textwrap.wrap(units.printable(sentence), room, break_on_hyphens=False):
                lines.append(head + part)
                head = " " * len(head)
    return "".join(f"{line}\n" for line in lines)
