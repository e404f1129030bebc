"""What must hold for any two sides, however their work is labelled."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiletui.profiling.analysis.attribution import alignment
from compiletui.profiling.analysis.attribution.model import Attribution, Unit, UnitKind, WorkKey
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.matching.by_source import Matching
from compiletui.profiling.records.labels import Labels, Phase, Site, SourceLocation

seeded = settings(derandomize=True, deadline=None, max_examples=150)

places = st.builds(
    SourceLocation, st.sampled_from(["", "a", "a.b", "c"]), st.just("m.py"), st.integers(1, 3)
)
keys = st.builds(WorkKey, st.sampled_from(Phase), places, st.sampled_from([None, Family.MATMUL]))
durations = st.lists(st.integers(0, 10**6), max_size=3)


def unit(kind, nodes, library=False, shapes=""):
    site = Site("kernel", "0", 1, library, ()) if kind is UnitKind.SITE else None
    return Unit(kind, "work", nodes, site, shapes)


one_key = st.builds(lambda name, key: {str(name): key}, st.uuids(), keys)
shapes = st.sampled_from(["", "[4]"])
plain = st.builds(
    unit, st.sampled_from([UnitKind.OPERATOR, UnitKind.GRADIENT]), one_key, shapes=shapes
)
unplaced = st.builds(unit, st.just(UnitKind.UNPLACED), st.just({}))
copies = st.builds(unit, st.just(UnitKind.INPUT_COPY), one_key)
nodes = st.dictionaries(st.sampled_from("abcdefgh"), keys, min_size=1, max_size=4)
sites = st.builds(unit, st.just(UnitKind.SITE), nodes, st.booleans(), shapes)


def side(work):
    timed = pd.DataFrame({"dur_ns": np.array([ns for _, times in work for ns in times], int)})
    owner = np.array([index for index, (_, times) in enumerate(work) for _ in times], int)
    trace = SimpleNamespace(timed=timed, step_count=2)
    labelled = SimpleNamespace(labels=Labels((), ()))
    return Attribution(trace, labelled, [unit for unit, _ in work], owner, owner)


def sides(units):
    return st.lists(st.tuples(units, durations), max_size=12).map(side)


compiled = sides(sites | plain | unplaced | copies)


@seeded
@given(eager=sides(plain | unplaced), baseline=st.none() | compiled, after=compiled)
def test_groups_and_shares_hold_all_the_time_and_each_unit_once(eager, baseline, after):
    matching = Matching(baseline or eager, after, eager)
    for index, one in enumerate(matching.sides):
        total = one.trace.timed["dur_ns"].sum() / 2000
        assert sum(matching.micros(group)[index] for group in matching.groups) == pytest.approx(
            total
        )
        shares = matching.shares
        assert shares["step_us"][shares["side"] == index].sum() == pytest.approx(total)
        grouped = [id(unit) for group in matching.groups for unit in group.sides[index]]
        assert sorted(grouped) == sorted(id(unit) for unit in one.units if one.kernels[unit])
    for group in matching.groups:
        if any(unit.kind is UnitKind.UNPLACED for unit in group.before + group.after):
            assert group.basis == "unmatched"


def at(line):
    return WorkKey(Phase.FORWARD, SourceLocation("", "m.py", line))


def test_a_shared_kernel_is_divided_as_eagers_time_was():
    eager = side(
        [(unit(UnitKind.OPERATOR, {str(n): at(n)}), [ns]) for n, ns in ((1, 6000), (2, 2000))]
    )
    fused = side([(unit(UnitKind.SITE, {"a": at(1), "b": at(2)}), [4000])])
    shares = Matching(eager, fused, eager).shares.query("side == 1")
    assert dict(zip(shares["line"], shares["step_us"], strict=True)) == {1: 1.5, 2: 0.5}


def test_a_node_computed_again_does_not_chain_kernels_together():
    eager = side([(unit(UnitKind.OPERATOR, {str(n): at(n)}), [1000]) for n in range(40)])
    again = [{str(m): at(m) for m in range(max(n - 1, 0), n + 1)} for n in range(40)]
    fused = side([(unit(UnitKind.SITE, nodes), [1000]) for nodes in again])
    assert len(Matching(eager, fused, eager).groups) == 40


def test_a_line_where_eager_did_nothing_does_not_chain_kernels_together():
    eager = side([(unit(UnitKind.OPERATOR, {str(n): at(n)}), [1000]) for n in range(40)])
    writing_back = [{str(n): at(n), f"copy {n}": at(99)} for n in range(40)]
    fused = side([(unit(UnitKind.SITE, nodes), [1000]) for nodes in writing_back])
    assert len(Matching(eager, fused, eager).groups) == 40


def test_eager_work_that_no_graph_is_known_to_hold_is_unmatched():
    eager = side([(unit(UnitKind.OPERATOR, {str(n): at(n)}), [1000]) for n in (1, 2)])
    fused = side([(unit(UnitKind.SITE, {"a": at(1)}), [1000])])
    assert [group.basis for group in Matching(eager, fused, eager).groups] == [
        "source",
        "unmatched",
    ]
    fused.labelled.labels = Labels((at(2).location,), (), captured=(0,))
    assert [group.basis for group in Matching(eager, fused, eager).groups] == ["source", "removed"]


@seeded
@given(st.text("abc", max_size=12), st.text("abc", max_size=12))
def test_alignment_is_a_longest_common_subsequence(one, other):
    longest = np.zeros((len(one) + 1, len(other) + 1), int)
    for i, j in np.ndindex(len(one), len(other)):
        taken = longest[i, j] + (one[i] == other[j])
        longest[i + 1, j + 1] = max(taken, longest[i, j + 1], longest[i + 1, j])
    pairs = alignment.common(one, other)
    assert len(pairs) == longest[-1, -1]
    assert all(one[i] == other[j] for i, j in pairs)
    assert all(np.diff(column).min(initial=1) > 0 for column in zip(*pairs, strict=True))


def test_calls_on_one_line_pair_by_shape_and_take_the_work_nearest_to_them():
    product = replace(at(1), library=Family.MATMUL)
    wide, narrow = (unit(UnitKind.OPERATOR, {s: product}, shapes=s) for s in ("[8]", "[4]"))
    first, between, last = (unit(UnitKind.OPERATOR, {name: at(1)}) for name in "abc")
    eager = side([(each, [1000]) for each in (first, wide, between, narrow, last)])
    calls = [unit(UnitKind.SITE, {s: product}, True, s) for s in ("[4]", "[8]")]
    groups = Matching(eager, side([(call, [1000]) for call in calls]), eager).groups
    assert [(set(group.before), group.after) for group in groups] == [
        ({narrow, last}, calls[:1]),
        ({first, wide, between}, calls[1:]),
    ]
