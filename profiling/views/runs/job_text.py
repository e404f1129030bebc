"""A recorded job's overview as plain text, for the end of `record`."""

import textwrap
from dataclasses import replace

from compiletui.profiling.views import formats, units
from compiletui.profiling.views.runs.job import JobOverview, expectation, instruction
from compiletui.profiling.views.table import Column, Kind, View

_BAR = Column("bar", Kind.TEXT, "", "The part's share, drawn to scale.")
_BAR_WIDTH = 16


def job_text(job: JobOverview, width: int) -> str:
    sentences = [job.headline, *(result.sentence for result in job.compiling), job.next_step]
    opening = [line for sentence in sentences for line in _wrapped(sentence, width)]
    blocks = (opening, _parts(job.parts, width), _plan(job.plan, width))
    return "\n\n".join("\n".join(lines) for lines in blocks) + "\n"


def _parts(parts: View, width: int) -> list[str]:
    if parts.frame.empty:
        return _wrapped(f"{parts.caption}.", width)
    bars = ["#" * round(share * _BAR_WIDTH) for share in parts.frame["share"]]
    columns = list(parts.columns)
    columns.insert(columns.index(parts.column("share")) + 1, _BAR)
    table = replace(parts, columns=tuple(columns), frame=parts.frame.assign(bar=bars), caption="")
    return formats.render(table, formats.Format.TABLE).splitlines()


def _plan(plan: View, width: int) -> list[str]:
    if plan.frame.empty:
        return _wrapped(f"{plan.caption}.", width)
    lines = ["Do this, in order:"]
    for number, row in enumerate(formats.records(plan), 1):
        lines += _wrapped(instruction(row), width, f"{number}. ")
        lines += _wrapped(f"{row['reason']} {expectation(row)}", width, "   ")
    return lines


def _wrapped(text: str, width: int, lead: str = "") -> list[str]:
    return textwrap.wrap(
        units.printable(text),
        width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
