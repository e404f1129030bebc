"""Stalls and late recompiles, from staged events."""

import time
from dataclasses import replace

import pytest

from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent, EventKind, StackFrame
from compiletui.profiling.records.watch.events import Standstill, ThreadStack, TimedRecompile
from compiletui.profiling.sources.watched import WatchSource
from compiletui.profiling.views.watch.headline import headline
from tests.staging import going
from tests.watch.staging import FILE, StagedRank, end, planned

NOW = time.time()
ALL_REDUCE = StackFrame("torch/distributed/distributed_c10d.py", 7, "all_reduce")


def thread(line, *inner):
    return ThreadStack("main", (StackFrame(FILE, line, "train", True), *inner))


def standing(line, seconds=60, begun=None, **more):
    stack = thread(line, ALL_REDUCE) if begun == 8 else thread(line)
    counts = {} if begun is None else {"gloo 0": begun}
    return Standstill(50, NOW - seconds, NOW, stack, collectives=counts, **more)


def health_of(*ranks):
    """Each rank is its standstills, or else fields of its status."""
    run = planned()
    for number, each in enumerate(ranks):
        status, standstills = (each, ()) if isinstance(each, dict) else ({}, tuple(each))
        rank = StagedRank(run, number, len(ranks)).steps(50, 100_000)
        rank.save({"beat": NOW} | status, standstills=standstills)
    with going(run):
        return WatchSource(run).health()


def test_the_rank_that_has_begun_fewer_collectives_is_the_one_waited_for():
    waits = [standing(30, begun=8, cpu_share=1.0)]
    (finding,) = health_of(waits, [standing(12, begun=7)], waits).findings
    assert (finding.code, finding.step, finding.rank) == ("stalled", 50, 1)
    assert finding.location.line == 12
    assert "The other ranks wait for rank 1. Rank 1 is asleep at train.py:12" in finding.message
    assert "Ranks 0 and 2 are waiting at train.py:30" in finding.message
    assert finding.details[:3] == (
        "Ranks 0 and 2, main:",
        "  train.py:30 in train",
        "  distributed_c10d.py:7 in all_reduce",
    )


def test_ranks_that_each_wait_for_a_message_wait_for_each_other():
    first = replace(standing(5), collectives={"1>0": 1})
    second = replace(standing(6), collectives={"0>1": 1})
    (finding,) = health_of([first], [second]).findings
    assert "The ranks wait for each other" in finding.message


@pytest.mark.parametrize(
    ("status", "words"), [({"beat": NOW - 60}, "silent"), ({"ended": NOW - 60}, "gone")]
)
def test_a_rank_that_has_no_stack_to_show_is_still_named(status, words):
    (finding,) = health_of([standing(30, begun=8)], status).findings
    assert (finding.rank, finding.location.line) == (1, None)
    assert f"Rank 1 is {words}" in finding.message


def test_a_wait_for_the_loader_names_the_workers_line():
    (finding,) = health_of([standing(9, in_loader=True, workers=(thread(88),))]).findings
    assert finding.location.line == 88
    assert "timeout=" in finding.advice


@pytest.mark.parametrize(
    "ranks",
    [
        ([standing(12, seconds=10)],),
        ([standing(12, saving=True)],),
        ([standing(12, compiling=True)],),
        ([standing(12, cpu_share=0.9)],),
        ([replace(standing(12, seconds=200, ended=NOW - 160), step=20), standing(12)],),
        ([standing(12, begun=7, saving=True)], [standing(30, begun=8)]),
        ([standing(12)], {}),
    ],
    ids=["short", "saving", "compiling", "computing", "as-before", "one-saves", "one-evaluates"],
)
def test_a_pause_is_said_in_the_headline_and_is_no_stall(ranks):
    health = health_of(*ranks)
    assert health.findings == ()
    assert "has been at train.py:12 in train for" in headline(health)


def test_a_checkpoint_that_never_ends_is_a_stall():
    (finding,) = health_of([standing(12, seconds=600, saving=True)]).findings
    assert "It is saving at train.py:12" in finding.message


@pytest.mark.parametrize(("exit_code", "codes"), [(-15, ["stalled"]), (0, [])])
def test_a_stall_outlasts_a_job_that_was_killed_in_it(exit_code, codes):
    run = planned()
    StagedRank(run).steps(50, 100_000).save({"beat": NOW}, standstills=(standing(12),))
    end(run, exit_code)
    assert [finding.code for finding in WatchSource(run).health().findings] == codes


def test_only_a_late_recompile_that_no_evaluation_needs_is_a_finding():
    def recompile(step, line, cause=CompileCause.SIZE, **more):
        event = CompileEvent(EventKind.RECOMPILE, "size mismatch", FILE, line, cause=cause, **more)
        return TimedRecompile(step, NOW, event)

    run = planned()
    rank = StagedRank(run).steps(
        400, lambda n: 5e6 if n == 99 else 1e5, calls=lambda n: 50 if n == 99 else 1
    )
    recompiles = (
        recompile(1, 1),
        recompile(8, 2, gave_up=True, limit=8),
        recompile(99, 3),
        recompile(150, 4, CompileCause.MODE),
        recompile(200, 5, changed="x", seconds=2.0),
        recompile(300, 5, changed="x", seconds=1.0),
    )
    rank.save(recompiles=recompiles)
    limit, late = WatchSource(run).health().findings
    assert (limit.location.line, late.location.line, late.step) == (2, 5, 200)
    assert "last in step 300, for 3.0 s. The cause: the size of `x` changed" in late.message
