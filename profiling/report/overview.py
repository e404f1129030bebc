"""The table at the head of a run's report, with a row for each cell or candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from compiletui.errors import InputError
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.selection import short_titles
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.report.section import Section, gain_text
from compiletui.profiling.report.tables import Heading, ReportTable, TableEntry, TableRow, table_of
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.tuning.patches.results import PatchResult
from compiletui.profiling.views import formats, gains
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import Kind, View

_TONES = {"faster": "good", "passed": "good", "slower": "bad", "failed": "bad", "skipped": "warn"}
_STATUS_TONES = dict.fromkeys((Status.WRONG, Status.FAILED, Status.TIMEOUT), "bad")
_HEADINGS = (
    Heading("cell"),
    Heading("result", "The speed-up over eager, with its 95% interval."),
    Heading("check", "Whether the results matched eager's."),
    Heading("eager", "Eager's wall time per step, timed in alternation.", True, minor=True),
    Heading("step", "Wall time per step, with no profiler.", True),
    Heading("compiling", "The first call, and any later one that compiled.", True, minor=True),
)


def results(
    cells: Sequence[Cell],
    figures: Mapping[Cell, Mapping[str, Any]],
    sections: Mapping[Cell, Section],
) -> ReportTable:
    """`figures` has each cell's row of `summary`."""
    walls = {cell: _walls_us(cell, figures[cell]) for cell in cells}
    time = column_format(Kind.MICROS, [micros for pair in walls.values() for micros in pair])
    seconds = column_format(Kind.SECONDS, [figures[cell]["compile_s"] for cell in cells])
    titles, rows = short_titles(cells), []
    for cell in cells:
        row = figures[cell]
        entries = [
            TableEntry(titles[cell], link=sections[cell].id if cell in sections else ""),
            _result(cell, row),
            _check(row["check"]),
            *(TableEntry(time(micros)) for micros in walls[cell]),
            TableEntry(seconds(row["compile_s"])),
        ]
        rows.append(TableRow(entries))
    return ReportTable("Results", "Wall time per step, against eager", _HEADINGS, rows)


def candidates(
    tuning: View, sections: Mapping[Cell, Section], trials: Sequence[PatchResult]
) -> ReportTable:
    """From the `tuning` view, whose winner comes first."""
    links = {cell.plan.id: section.id for cell, section in sections.items()}
    names = "candidate eager_wall_us? wall_us compile_s? total_s? peak_bytes?"
    table = table_of(tuning, "Candidates", names, note="reason")
    rows = []
    for row, record in zip(table.rows, formats.records(tuning), strict=False):
        name, *figures = row.entries
        result = TableEntry(record["status"], _STATUS_TONES.get(record["status"], "warn"))
        if not record["cell"]:
            result = _of_trial(trials[record["params"]["trial"]]) or result
        elif record["status"] == Status.OK and (gain := gains.of_row(record)):
            result = _gain(gain, record["check"]) if record["check"] else TableEntry("baseline")
        check = _check(record["check"])
        entries = [replace(name, link=links.get(record["cell"], "")), result, check, *figures]
        rows.append(TableRow(entries, is_total=record["winner"]))
    headings = [table.headings[0], *_HEADINGS[1:3], *table.headings[1:]]
    caption = "Wall time per step, against eager with your own settings"
    if trials:
        caption = "Wall time per step. The best comes first, and the others in the order tried"
    return replace(table, caption=caption, headings=headings, rows=rows)


def _of_trial(result: PatchResult) -> TableEntry | None:
    if result.speedup is None:
        return None
    entry = _gain(result.speedup, Outcome.PASSED if result.has_passed else Outcome.SKIPPED)
    return replace(entry, note="over the other edits") if result.trial.base else entry


def warnings_of(profile: Profile) -> list[Notice]:
    """Those that can be known without reading its trace."""
    try:
        return [*profile.state.warnings, *wall_time.timing_warnings(profile)]
    except InputError as error:
        return [Notice("damaged-run", str(error))]


def _walls_us(cell: Cell, row: Mapping[str, Any]) -> tuple[float | None, float | None]:
    """Eager's time and the cell's, such that their ratio is the speed-up printed beside them."""
    if row["speedup"] is None or row["wall_us"] is None:
        return None, None
    return row["wall_us"] * (1 if cell.plan.backend == EAGER else row["speedup"]), row["wall_us"]


def _result(cell: Cell, row: Mapping[str, Any]) -> TableEntry:
    status = cell.state.status
    if status is not Status.OK:
        words = "wrong results" if status is Status.WRONG else status.value
        return TableEntry(words, _STATUS_TONES.get(status, "warn"), cell.state.error or "")
    if cell.plan.backend == EAGER:
        return TableEntry("baseline")
    gain = gains.of_row(row)
    return _gain(gain, row["check"]) if gain else TableEntry("unknown")


def _gain(gain: Speedup, check: str | None) -> TableEntry:
    """A gain whose results were not verified is not shown as good."""
    tone = _TONES.get(gain.verdict, "")
    if tone == "good" and check == Outcome.SKIPPED:
        tone = "warn"
    return TableEntry(gain_text(gain), tone, gains.interval(gain))


def _check(outcome: str | None) -> TableEntry:
    note = "not verified" if outcome == Outcome.SKIPPED else ""
    return TableEntry(outcome or "", _TONES.get(outcome or "", ""), note)
