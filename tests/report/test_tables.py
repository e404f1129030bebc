"""A view as a report's table."""

from compiletui.profiling.report.tables import table_of
from compiletui.profiling.views.table import Column, Kind, View


def test_a_change_that_is_printed_as_zero_is_neither_good_nor_bad():
    columns = (
        Column("before_us", Kind.MICROS, "before", ""),
        Column("delta_us", Kind.DELTA_MICROS, "change", ""),
    )
    rows = [{"before_us": 50_000.0, "delta_us": change} for change in (-2.0, -900.0, 900.0)]
    table = table_of(View.of("delta", columns, rows), "Changes")
    assert [(row.entries[1].text, row.entries[1].tone) for row in table.rows] == [
        ("0.00 ms", ""),
        ("-0.90 ms", "good"),
        ("+0.90 ms", "bad"),
    ]
