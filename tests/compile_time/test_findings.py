"""`cache-miss` and `slow-compile`, from the facts of real compiles and with staged times."""

from dataclasses import replace

import pytest

from compiletui.profiling.capture.hooks.compile_time.cache_lookups import CacheLookup
from compiletui.profiling.capture.recorder.compile_history import explain
from compiletui.profiling.records.compilation import Compilation, CompileEvent, EventKind
from compiletui.profiling.records.compile_time.caches import CacheKey, MissCause
from compiletui.profiling.records.compile_time.work import CompilePhase
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.state import CompiledFunction, Status
from tests import staging
from tests.compile_time.conftest import PLANTED
from tests.support import cell_of, frame_of, line_of

pytestmark = pytest.mark.xdist_group("compile_time")


def saved(planted, name):
    return RunFolder(planted / name).cell("0").compilation.read()


def findings(compilation, backend="inductor", trace=None, name="staged"):
    run = staging.planned(["eager", backend], name)
    staging.put(run, "eager", Status.OK, 1000, trace=trace and "eager")
    staging.put(run, backend, Status.OK, 500, trace=trace)
    cell_of(run, backend).folder.compilation.write(compilation)
    return frame_of(run, "findings", backend)


def slow(compilation, phase=CompilePhase.LOWERING):
    return replace(compilation, compile_s=100.0, phases_s={phase: 70.0, CompilePhase.REST: 30.0})


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("shape", "the shape of an input or a weight differs."),
        ("dtype", "the dtype of an input or a weight differs."),
        ("setting", "a setting differs: torch._inductor.config.epilogue_fusion."),
        ("code", "its code runs other operators."),
        ("custom-pass", "while a custom pass has no identity."),
        ("operator", "cannot cache one of its operators: opaque."),
        ("caches-off", "caches are turned off."),
        ("emptied", "removed from the cache's folder."),
        ("folder", "the cache is in another folder."),
    ],
)
def test_each_planted_cause_is_named_alone(planted, name, words):
    (row,) = findings(saved(planted, name)).itertuples()
    assert (row.code, row.line) == ("cache-miss", line_of(PLANTED, "def project("))
    assert words in row.message


@pytest.mark.parametrize("name", ["first", "same-run", "other-job", "overtaken"])
def test_a_first_compile_is_no_miss(planted, name):
    compilation = saved(planted, name)
    assert (compilation.cached_graphs, compilation.cache_misses) == (0, ())


@pytest.mark.parametrize("name", ["unchanged", "carried"])
def test_a_cache_serves_here_and_where_the_advised_lines_carry_it(planted, name):
    compilation = saved(planted, name)
    assert (compilation.cached_graphs, compilation.cache_misses) == (1, ())


@pytest.mark.parametrize(
    ("changed", "causes"),
    [
        (["torch", "operators", "lines"], [MissCause.TORCH]),
        (["packages", "lines"], [MissCause.PACKAGES]),
        (["machine", "shapes", "layouts"], [MissCause.SHAPES, MissCause.MACHINE]),
        (["lines"], [MissCause.LINES]),
        ([], [MissCause.UNKNOWN]),
    ],
)
def test_what_follows_from_another_difference_is_no_cause(changed, causes):
    key = CacheKey("new", dict.fromkeys(changed, "new"))
    lookup = CacheLookup(CompiledFunction("step", SourceLocation(), "0/0"), key)
    assert [cause for cause, _ in explain(lookup, [CacheKey("old")])] == causes


@pytest.mark.parametrize(
    ("name", "words", "backend"),
    [
        ("blocks", "6 of Block, are 86% of the operators", "inductor+scope=blocks"),
        ("loop", "a loop of 9 turns", "inductor+scope=Block"),
    ],
)
def test_repeated_code_is_to_be_compiled_once(planted, name, words, backend):
    (row,) = findings(slow(saved(planted, name))).itertuples()
    assert (row.code, row.try_backend) == ("slow-compile", backend)
    assert row.line == line_of(PLANTED, "# in a block")
    assert "100 s. Its largest phase, at 70 s, is lowering" in row.message
    assert words in row.message


def test_without_repeated_code_the_advice_is_to_keep_the_cache(planted):
    (row,) = findings(slow(saved(planted, "plain"))).itertuples()
    assert row.try_backend is None
    assert "save_cache_artifacts" in row.advice


@pytest.mark.parametrize(
    ("backend", "without"),
    [
        ("max-autotune+dynamic=true", "reduce-overhead+dynamic=true"),
        ("inductor+coordinate_descent_tuning=true", "inductor"),
    ],
)
def test_autotuning_is_tried_without(backend, without):
    compilation = slow(Compilation(1.0), CompilePhase.AUTOTUNING)
    assert findings(compilation, backend)["try_backend"].tolist() == [without]


def test_time_in_recompiles_is_left_to_their_finding():
    recompile = CompileEvent(EventKind.RECOMPILE, "n == 1", "train.py", 3, "0/1", 60.0)
    found = findings(slow(Compilation(1.0, events=(recompile,)))).set_index("code")
    assert "Recompiles took 60 s" in found.loc["slow-compile", "message"]


def test_compile_time_comes_after_all_that_costs_time_in_a_step():
    quick = Compilation(1.0, 5.0, phases_s={CompilePhase.LOWERING: 5.0})
    before = findings(quick, trace="inductor", name="quick")
    after = findings(slow(quick), trace="inductor")
    assert after["code"].tolist() == [*before["code"], "slow-compile"]
    assert after["at_stake_us"].isna().iloc[-1]
    assert before["at_stake_us"].max() == after["at_stake_us"].max() > 0
