import csv
import io
import json

import pytest
from markdown_it import MarkdownIt

from compiletui.errors import UsageError
from compiletui.nouns import capitalized
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.views.formats import Format, render, save
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.units import rate, show

COLUMNS = (
    Column("delta_us", Kind.DELTA_MICROS, "delta", ""),
    Column("calls", Kind.COUNT, "calls", ""),
    Column("name", Kind.TEXT, "kernel", ""),
    Column("params", Kind.OBJECT, "params", "", brief=False),
)
AWKWARD = ["=SUM(A1) | b", "@x", "\t-1+1", "[a](http://x.org) <b>*c*</b> `d` __e__ f_g &amp; \\"]


def view_of(*names):
    rows = [{"delta_us": -1.5, "calls": 3, "name": name, "params": {"batch": 8}} for name in names]
    return View.of("demo", COLUMNS, rows, "GPU time", (Notice("a-code", "A message."),))


def test_json_has_whole_counts_and_null_for_what_is_unknown():
    rows = [{"delta_us": float("inf"), "calls": 3, "params": {"batch": 8}}, {"name": "k"}]
    text = render(
        View.of("demo", COLUMNS, rows, "", (Notice("a-code", "A message."),)), Format.JSON
    )
    assert '"calls": 3,' in text
    assert json.loads(text) == {
        "schema": 1,
        "view": "demo",
        "headline": "",
        "rows": [
            {"delta_us": None, "calls": 3, "name": None, "params": {"batch": 8}},
            {"delta_us": None, "calls": None, "name": "k", "params": None},
        ],
        "warnings": [{"code": "a-code", "message": "A message."}],
    }


def test_csv_holds_no_formula_but_keeps_negative_numbers():
    table = list(csv.DictReader(io.StringIO(render(view_of(*AWKWARD), Format.CSV))))
    assert [row["name"][:3] for row in table] == ["'=S", "'@x", "' -", "[a]"]
    assert (table[0]["delta_us"], table[0]["params"]) == ("-1.5", "batch=8")


def test_markdown_renders_names_as_the_text_that_they_are():
    tokens = MarkdownIt("gfm-like").parse(render(view_of(*AWKWARD), Format.MD))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inline]
    assert texts[6::3] == [name.strip() for name in AWKWARD]


@pytest.mark.parametrize("format", Format)
def test_no_control_character_reaches_the_terminal(format):
    text = render(view_of("a\x1b[2J\x9b\u202e\rb"), format)
    assert text.replace("\n", "").isprintable()


def test_names_give_way_and_numbers_do_not():
    view = view_of("漢字" * 50)
    assert render(view, Format.TABLE, 32).splitlines() == [
        "GPU time",
        "  delta  calls  kernel",
        "-1.5 us      3  漢字漢字漢字 ...",
    ]
    assert "漢字" * 50 in render(view, Format.TABLE)


def test_a_view_is_saved_in_the_format_that_its_name_gives(tmp_path):
    save(view_of("k"), tmp_path / "view.csv")
    assert (tmp_path / "view.csv").read_text() == "delta_us,calls,name,params\n-1.5,3,k,batch=8\n"
    with pytest.raises(UsageError, match="must end in"):
        save(view_of("k"), tmp_path / "view.xlsx")


@pytest.mark.parametrize(
    ("micros", "shown"),
    [(-1e-9, "0.0 us"), (0.004, "0.0 us"), (0.25, "+0.25 us"), (-0.25, "-0.25 us")],
)
def test_a_change_that_rounds_to_nothing_has_no_sign(micros, shown):
    assert show(micros, Kind.DELTA_MICROS) == shown


@pytest.mark.parametrize(
    ("per_second", "shown"),
    [(999.7e9, "1 T"), (790e12, "790 T"), (1.4e15, "1.4 P")],
)
def test_a_rate_has_no_exponent(per_second, shown):
    assert rate(per_second, "FLOP/s") == f"{shown}FLOP/s"


def test_a_sentence_that_begins_with_a_name_keeps_its_spelling():
    for text in (
        "channels_last",
        "cudnn.benchmark",
        "train.py: it failed",
        "cuDNN lost",
        "GPU",
        "",
    ):
        assert capitalized(text) == text
    for text in ("attention's fast paths", "timeout: it hung", "data-bound, so", "queued"):
        assert capitalized(text) == text.capitalize()
