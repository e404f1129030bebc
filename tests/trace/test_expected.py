"""Real traces against totals that were worked out apart from this code."""

import csv

import pytest

from compiletui.errors import InputError
from compiletui.profiling.analysis.timeline.lanes import Timeline
from compiletui.profiling.trace.read.reader import read_trace
from compiletui.profiling.views import registry
from tests.trace.building import DATA, compared, rows, totals, view_of


def expectations(folder):
    with (folder / "expected.tsv").open() as file:
        return [(folder / row.pop("file"), row) for row in csv.DictReader(file, delimiter="\t")]


def check(path, expected):
    outcome = expected.get("outcome", "any")
    if outcome == "refuse":
        with pytest.raises(InputError, match=r"not a profiler trace: it is [^\n]+$"):
            read_trace(path)
        return
    trace = read_trace(path)
    found = totals(trace)
    numbers = {name: float(expected[name]) for name in found.keys() & expected.keys()}
    assert {name: found[name] for name in numbers} == numbers, path.name
    assert outcome == "any" or bool(trace.warnings) == (outcome == "warn"), path.name

    names = registry.names(*registry.OF_PROFILES, given=registry.Need.TRACE)
    views = {name: view_of(name, trace) for name in names}
    per_step = trace.step_us(int(trace.timed["dur_ns"].sum()))
    for name in ("kernels", "operators"):
        assert views[name].frame["step_us"].sum() == pytest.approx(per_step), path.name
    assert views["kernels"].frame["short_name"].is_unique, path.name
    for name in set(names) - set(registry.views_of(compared(trace))) - {"totals", "communication"}:
        assert views[name].frame.empty, (path.name, name)
    for name in ("delta", "families"):
        same = view_of(name, trace, trace).frame
        assert same["before_us"].sum() == pytest.approx(per_step), path.name
        assert not same["delta_us"].any(), path.name
    timeline = Timeline(trace)
    assert sum(map(len, timeline.lanes)) == len(trace.host) + len(trace.work), path.name


SAMPLES = [case for folder in ("h200", "odd") for case in expectations(DATA / folder)]


@pytest.mark.parametrize(("path", "expected"), SAMPLES, ids=[path.name for path, _ in SAMPLES])
def test_sample(path, expected):
    check(path, expected)


def test_corpus(corpus):
    """The samples are copies of some of its files, which `test_sample` has checked."""
    samples = [(path.read_bytes(), expected) for path, expected in SAMPLES]
    for folder in ("h200", "odd", "public"):
        for path, expected in expectations(corpus / folder):
            if (path.read_bytes(), expected) not in samples:
                check(path, expected)


def test_one_operator_across_two_vendors(corpus):
    pair = [read_trace(corpus / "public" / f"{gpu}_qwen.json.gz") for gpu in ("h100", "mi300")]
    products = [row for row in rows("delta", *pair) if row["label"] == "aten::mm"]
    assert round(sum(row["before_us"] for row in products), 1) == 6668.7
    assert round(sum(row["after_us"] for row in products), 1) == 8663.6
