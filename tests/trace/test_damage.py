"""Each kind of damage is mended or reported, and what is not a trace is named."""

import gzip
import json
import pickle

import pytest

from compiletui.errors import InputError
from compiletui.profiling.sources.opening import open_source
from compiletui.profiling.trace import limits
from compiletui.profiling.trace.read.reader import read_trace
from tests.trace.building import codes, document, frame, kernel, span, totals

KERNELS = [kernel("a", 100, 1, 1), kernel("b", 110, 2, 2), kernel("c", 120, 4, 3)]
TEXT = document(KERNELS, schemaVersion=1)


@pytest.mark.parametrize(
    "name",
    [
        r"C:\new\model.py(3): f",
        'say("a", "b")',
        '{"a": "b"}, {"c": 1}',
        '"',
        "ends in a backslash\\",
        'def f():\n\treturn {"x": [1]}',
        "\x00\x1b[2J",
    ],
)
@pytest.mark.parametrize("position", [0, 1, 3])
def test_a_name_that_was_not_escaped_is_kept_as_it_was_meant(read, name, position):
    events = [*KERNELS[:position], frame("NAME", 90, 50), *KERNELS[position:]]
    trace = read(document(events).replace("NAME", name))
    assert trace.host["name"].tolist() == [name]
    assert (totals(trace)["kernel_us"], codes(trace)) == (7, ["trace-mended"])


@pytest.mark.parametrize(
    "value", ["inf", "NaN", "-nan", "", "N/A", "[1, , 2]", '"\\ud800"', "0x1f"]
)
def test_a_bad_argument_costs_no_other(read, value):
    trace = read(TEXT.replace('"stream": 7, "correlation": 2', f'"x": {value}, "correlation": 2'))
    assert trace.work["correlation"].tolist() == [1, 2, 3]
    assert (totals(trace)["kernel_us"], codes(trace)) == (7, ["trace-mended"])


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("}}, {", "}} {"),
        TEXT.replace("}}, {", "}},, {"),
        TEXT.replace("}}]", "}},]"),
        TEXT.replace("}}, {", "}, {", 1),
        TEXT.replace("}}, {", "}}], {", 1),
        TEXT.replace('"dur": 2', '"dur": "2"'),
        TEXT.replace('"pid": 0', '"pid": null'),
        TEXT.replace('"schemaVersion": 1', '"traceName": "C:\\Users\\x.json"'),
        TEXT.replace('"traceEvents"', '"traceEv\x00nts"'),
        TEXT + "\0" * 100,
        TEXT.encode("utf-16"),
        "\n".join(map(json.dumps, KERNELS)),
        gzip.compress(TEXT[:150].encode()) + gzip.compress(TEXT[150:].encode()),
    ],
    ids=range(13),
)
def test_nothing_is_lost_to_punctuation_or_encoding(read, text):
    assert totals(read(text))["kernel_us"] == 7


@pytest.mark.parametrize(
    ("damaged", "left"),
    [
        (TEXT.replace('"dur": 2', '"dur": 2x'), 5),
        (TEXT.replace('"dur": 2', '"dur": -2'), 5),
        (TEXT.replace('"dur": 2', '"dur": 18446744073709551.615'), 5),
        (TEXT.replace('"ts": 110, ', ""), 5),
        (TEXT.replace(json.dumps(KERNELS[1]), "\0" * 50), 5),
        (TEXT.replace('"kernel", "name": "b"', '"quantum_op", "name": "b"'), 5),
        (document([KERNELS[0], span("", "b", 110, 2, args={"correlation": 2}), KERNELS[2]]), 5),
        (TEXT[:20] + TEXT[TEXT.index('"ts": 100') :], 6),
        (TEXT[: TEXT.index('"dur": 4') + 8], 3),
        (TEXT[: TEXT.index(json.dumps(KERNELS[2]))], 3),
    ],
    ids=range(10),
)
def test_what_is_lost_is_never_lost_silently(read, damaged, left):
    trace = read(damaged)
    assert totals(trace)["kernel_us"] == left
    assert "trace-incomplete" in codes(trace)


def test_a_start_of_zero_among_clock_times_was_never_taken(read):
    trace = read([kernel("a", 0, 7e12 / 10), kernel("b", 7e12, 5)])
    assert (totals(trace)["span_us"], codes(trace)) == (5, ["trace-incomplete"])
    assert totals(read([kernel("a", 0, 3), kernel("b", 10, 5)]))["span_us"] == 15


def test_gzip_keeps_what_comes_before_a_cut_or_a_bad_checksum(read):
    packed = gzip.compress(document([kernel("k", 10 * i + 1, 1, i) for i in range(2000)]).encode())
    cut = read(packed[: len(packed) // 2])
    assert 800 < len(cut.work) < 1200
    assert "cut short" in cut.warnings[0].message
    unsound = read(packed[:-8] + b"\xff" * 8)
    assert len(unsound.work) == 2000
    assert "compressed data is damaged" in unsound.warnings[0].message


def test_two_traces_in_one_file_are_both_counted_and_said_to_be(read):
    trace = read(TEXT + "\n" + TEXT)
    assert (totals(trace)["kernel_us"], codes(trace)) == (14, ["trace-joined"])


def test_a_trace_with_no_events_opens_and_says_so(read):
    assert codes(read([])) == ["trace-empty"]


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"", "empty"),
        (b"PK\x03\x04....", "zip archive"),
        (pickle.dumps({"segments": []}), "pickle"),
        (b"SQLite format 3\0", "Nsight"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"model": "bert"}', "JSON with no trace events"),
        (b"[1, 2, 3]", "JSON with no trace events"),
        (b"name,time\n", "not JSON"),
        (gzip.compress(gzip.compress(TEXT.encode())), "compressed twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_in_one_line(write, content, what):
    path = write(content)
    with pytest.raises(InputError, match=f"^{path}: not a profiler trace: .*{what}.*$"):
        read_trace(path)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match=r"gone\.json: no such file"):
        read_trace(tmp_path / "gone.json")
    with pytest.raises(InputError, match="is a directory"):
        read_trace(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("~no-such-user/trace.json", "no user's home folder"), ("x" * 300, "File name too long")],
    ids=["unknown home", "long name"],
)
def test_a_name_that_cannot_be_looked_up_is_refused_with_the_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        open_source(name)


def nested(levels):
    return TEXT.replace('"device": 0', '"x": ' + "[" * levels + "]" * levels, 1)


def test_nesting_is_read_to_the_limit_and_refused_far_past_it(read):
    assert totals(read(nested(limits.NESTING)))["kernel_us"] == 7
    with pytest.raises(InputError, match="nested deeper than the limit of 100"):
        read(nested(200_000))


def test_an_endless_event_is_refused(read):
    huge = span("kernel", "x" * (limits.EVENT_BYTES + 4 * limits.MIB), 1, 1)
    with pytest.raises(InputError, match="an event larger than the limit of 32 MiB"):
        read(gzip.compress(document([*KERNELS, huge]).encode(), 1))


@pytest.mark.parametrize(
    ("limit", "message"),
    [("EXPANDED_BYTES", "larger than the limit"), ("EXPANSION_FREE_BYTES", "expands more than")],
)
def test_a_file_that_expands_too_far_is_refused(read, monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, limits.MIB)
    with pytest.raises(InputError, match=message):
        read(gzip.compress(document(KERNELS[:1] * 20_000).encode()))
