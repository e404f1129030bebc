"""Sorting, filtering and laying out a view's rows, without a terminal."""

import pytest

from compiletui.profiling.views.table import Column, Kind, View
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.drawing.spans import text_of
from compiletui.tui.toolkit.drawing.style import Style

COLUMNS = (
    Column("step_us", Kind.MICROS, "per step", "Time."),
    Column("calls", Kind.COUNT, "calls", "Calls."),
    Column("max_us", Kind.MICROS, "max", "Longest.", brief=False),
    Column("name", Kind.TEXT, "kernel", "Name."),
)


KERNELS = [("conv fprop", 60, 2), ("Relu", 10, None), ("conv dgrad", 20, 9), ("add", 10, 4)]


def rows_of(kernels=KERNELS, **layout):
    rows = [{"name": n, "step_us": us, "calls": calls, "max_us": us} for n, us, calls in kernels]
    return ViewRows(View.of("kernels", COLUMNS, rows), TableLayout(**layout))


def names(rows):
    return [rows.value(row, "name") for row in rows.order]


def test_unknown_values_sort_last_in_both_directions():
    rows = rows_of()
    rows.sort("calls", descending=True)
    assert names(rows) == ["conv dgrad", "add", "conv fprop", "Relu"]
    rows.sort("calls", descending=False)
    assert names(rows) == ["conv fprop", "add", "conv dgrad", "Relu"]


def test_a_change_that_is_shown_as_zero_is_neither_good_nor_bad():
    columns = (Column("delta_us", Kind.DELTA_MICROS, "change", "Change."), COLUMNS[-1])
    changes = (-31_000, -2, 2, 31_000)
    view = View.of("delta", columns, [{"delta_us": us, "name": "mm"} for us in changes])
    rows = ViewRows(view, TableLayout())
    assert [rows.painted(us, "delta_us")[0] for us in changes] == [
        ("-31.00 ms", Style.GOOD),
        ("0.00 ms", Style.FAINT),
        ("0.00 ms", Style.FAINT),
        ("+31.00 ms", Style.BAD),
    ]


def test_names_sort_without_regard_to_case():
    rows = rows_of()
    rows.sort("name", descending=False)
    assert names(rows) == ["add", "conv dgrad", "conv fprop", "Relu"]


def test_the_cursor_stays_with_its_row_through_a_sort():
    rows = rows_of()
    rows.move_to(2)
    rows.sort("calls", descending=True)
    assert rows.value(rows.current, "name") == "conv dgrad"


def test_a_filter_says_how_much_of_the_time_it_matches():
    rows = rows_of(summed=("step_us",))
    rows.filter("CONV")
    assert rows.matched() == "2 of 4 rows, 80.0% of the time"
    assert text_of(rows.totals()["step_us"]) == "80.0 us"
    rows.filter("conv !fprop")
    assert names(rows) == ["conv dgrad"]
    rows.filter("[(")
    assert rows.current is None


def test_what_is_saved_is_what_is_shown():
    rows = rows_of()
    rows.filter("conv")
    rows.sort("calls", descending=True)
    assert rows.shown_view().frame["name"].tolist() == ["conv dgrad", "conv fprop"]


def test_a_hidden_column_appears_when_it_is_sorted_by():
    rows = rows_of()
    assert "max_us" not in [field.name for field, _ in rows.column_widths(34)]
    rows.sort("max_us", descending=True)
    assert {"max_us", "name"} <= {field.name for field, _ in rows.column_widths(34)}


@pytest.mark.parametrize("width", range(1, 120, 7))
def test_columns_never_overflow(width):
    layout = rows_of(
        [("x" * 300, 1, 1)], columns=("step_us", "bar", "name"), bar="step_us"
    ).column_widths(width)
    assert sum(size for _, size in layout) + 2 * (len(layout) - 1) <= width


def test_new_data_keeps_the_filter_the_order_and_the_row():
    old = rows_of()
    old.filter("conv")
    old.sort("step_us", descending=True)
    old.move_to(1)
    new = rows_of([("conv wgrad", 99, 1), *KERNELS])
    new.keep_state_of(old)
    assert names(new) == ["conv wgrad", "conv fprop", "conv dgrad"]
    assert new.cursor == 2


def test_scrolling_moves_as_little_as_shows_the_cursor():
    rows = rows_of([(f"k{n}", 1, 1) for n in range(100)])
    rows.move_to(12)
    assert list(rows.page(10)) == list(range(3, 13))
    rows.move_to(5)
    assert list(rows.page(10)) == list(range(3, 13))


def test_a_column_has_one_unit():
    rows = [
        {"name": name, "step_us": us, "calls": calls, "max_us": us / 100}
        for name, us, calls in (("a", 31_300, 22), ("b", 260, 1), ("c", 3, 0.2))
    ]
    shown = ViewRows(View.of("kernels", COLUMNS, rows))
    cells = {name: [shown.cell(row, name) for row in range(3)] for name in ("step_us", "calls")}
    assert cells == {"step_us": ["31.30 ms", "0.26 ms", "<0.01 ms"], "calls": ["22", "1", "0.2"]}
    assert shown.cell(0, "max_us") == "313.00 us"
    assert shown.shown_view().frame["calls"].tolist() == [22, 1, 0.2]


def test_spare_width_goes_to_the_name_and_then_to_the_bar():
    rows = rows_of([("x" * 60, 1, 1)], columns=("step_us", "bar", "name"), bar="step_us")
    widths = {field.name: width for field, width in rows.column_widths(120)}
    assert widths["name"] == 60
    assert sum(widths.values()) + 2 * (len(widths) - 1) == 120
