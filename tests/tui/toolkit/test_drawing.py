"""Text, charts and themes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.glyphs import locale_is_utf8, to_ascii
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.names import shorten_all
from compiletui.tui.toolkit.drawing.spans import (
    abridged,
    clean,
    fit,
    line,
    marked,
    squeeze,
    text_of,
    wrap,
)
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.drawing.themes import THEMES, choose_theme
from compiletui.tui.toolkit.widgets.chrome import breadcrumb, tab_buttons

NAMES = st.text(st.sampled_from("ab [/]漢é\x1b\n\t\u202e"), max_size=60)


@given(st.lists(NAMES, max_size=4), st.integers(0, 40), st.booleans())
def test_fitted_text_is_printable_and_exactly_as_wide_as_asked(parts, width, right):
    text = text_of(fit(line(*parts), width, right))
    assert cell_len(text) == width
    assert text.isprintable()
    assert to_ascii(text).isascii()
    assert len(to_ascii(text)) == width


@given(NAMES, st.integers(6, 30), st.integers(0, 8))
def test_wrapping_loses_nothing_but_spaces(text, width, hang):
    rows = [text_of(row) for row in wrap(line(text), width, hang)]
    assert all(cell_len(row) <= width for row in rows)
    assert "".join(rows).replace(" ", "") == clean(text).replace(" ", "")


def test_text_that_is_cut_short_says_so_and_splits_no_figure():
    text = "the step went from 27.5 ms to 112.6 ms in all"
    assert [text_of(row) for row in abridged(text, 24, 1)] == ["the step went from …"]
    assert " ".join(text_of(row) for row in abridged(text, 24, 2)) == text


def test_a_long_name_keeps_its_end():
    assert squeeze("triton_poi_fused_add_mul_relu_17", 18) == "triton_po…_relu_17"
    assert squeeze("add_layer_norm #6 (Triton)", 20) == "add_layer_n…(Triton)"
    assert squeeze("add_layer_norm #6 (Triton)", 14) == "add_lay…orm #6"


def test_matches_are_marked_across_spans():
    spans = marked(line(("tl.lo", Style.KEYWORD), "ad(x)"), "LOAD")
    assert text_of(spans) == "tl.load(x)"
    assert text_of(span for span in spans if Style.MATCH in span[1]) == "load"


def test_highlighting_keeps_line_numbers():
    source = '\n\ndef f():\n    """a\n    b"""\n\treturn 1\n'
    lines = highlight(source)
    assert [text_of(each) for each in lines] == source.expandtabs(4).splitlines()
    assert ("def", Style.KEYWORD) in lines[2]


def test_direction_shows_without_colour():
    assert text_of(charts.signed_bar(-4, 4, 9)) == "████│"
    assert text_of(charts.signed_bar(2, 4, 9)) == "    │██"
    assert text_of(charts.floating_bar(10, 5, 10, 10)) == "     █████"
    assert text_of(charts.floating_bar(5, 10, 10, 10)) == "     ▒▒▒▒▒"
    assert to_ascii(text_of(charts.busy_bar(2, 8, 16, 16, Style.AFTER))) == "##......"


def test_one_call_among_thousands_still_shows_in_a_histogram():
    assert [text_of(row) for row in charts.columns([5000, 0, 1], 2)] == ["█  ", "█ ▁"]


@pytest.mark.parametrize(
    ("environ", "colours", "wanted", "theme"),
    [
        ({}, "256", None, "dark"),
        ({"COLORFGBG": "0;15"}, "truecolor", None, "light"),
        ({}, "256", "light", "light"),
        ({}, "256", "no-such-theme", "dark"),
        ({}, "standard", "dark", "terminal"),
        ({"NO_COLOR": "1"}, "truecolor", "dark", "mono"),
    ],
)
def test_the_theme_is_one_that_the_terminal_can_show(environ, colours, wanted, theme):
    assert choose_theme(environ, colours, wanted).name == theme


def test_the_plain_themes_stay_within_their_colours():
    for style in Style:
        terminal, mono = (THEMES[name].style(style) for name in ("terminal", "mono"))
        assert all(
            c is None or c.is_default or c.number < 16 for c in (terminal.color, terminal.bgcolor)
        )
        assert (mono.color, mono.bgcolor) == (None, None)


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"LANG": "en_US.UTF-8"}, True),
        ({"LANG": "de_DE.utf8"}, True),
        ({"LANG": "en_US.UTF-8", "LC_ALL": "C"}, False),
        ({"LANG": "en_US.ISO-8859-1"}, False),
        ({}, False),
    ],
)
def test_unicode_follows_the_locale(environ, expected):
    assert locale_is_utf8(environ) is expected


def test_a_narrow_header_keeps_the_place_and_the_clock():
    crumbs = ["compiletui", "a run with a long name", "resnet18: inductor vs eager", "layer4.1"]
    header = to_ascii(text_of(breadcrumb(crumbs, [line("CPU time"), line("A processor")], 60)))
    assert " ".join(header.split()) == "~ > resnet18: inductor vs eager > layer4.1 CPU time"


def test_a_narrow_tab_bar_keeps_every_digit_and_the_current_name():
    labels = ["Kernels", "Timeline", "Communication", "Annotations", "Memory"]
    bar = "".join(text_of(text) for _, text in tab_buttons(labels, 4, 36))
    assert bar.split() == ["1", "2", "3", "4", "Annotations", "5", "Memory"]


@pytest.mark.parametrize(
    ("width", "first"),
    [
        (31, "nets/gpt.py mode=train batch=16"),
        (26, "gpt.py mode=train batch=16"),
        (10, "… batch=16"),
        (6, "… b=16"),
    ],
)
def test_similar_names_give_up_what_they_share_first(width, first):
    names = tuple(f"nets/gpt.py mode=train batch={batch}" for batch in (16, 32))
    assert list(shorten_all(names, width).values()) == [first, first.replace("16", "32")]
