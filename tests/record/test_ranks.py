"""Distributed jobs, on two Gloo ranks."""

import re
import socket
from collections import Counter
from pathlib import Path

import pytest

from compiletui.errors import UsageError
from compiletui.profiling.capture.supervise.command.causes import failure
from compiletui.profiling.capture.supervise.command.launch import LaunchResult
from compiletui.profiling.records.launch import ProcessReport
from compiletui.profiling.runs import protection
from tests.record.checks import (
    TORCHRUN,
    assert_same_losses,
    assert_stopped_cleanly,
    outcomes,
    verdict_row,
    view,
    warnings_of,
)
from tests.support import is_running, line_of, until


def test_ddp_on_two_nodes_names_the_slow_rank_on_each_side(record, project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"torchrun --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --node-rank"
    script = "loop.py --wrap ddp --rank 1 --slow-ms 60"
    with protection.in_place(True):
        run = record(f"{torchrun} 0 {script}", out=project / "shared", wait=False)
        record(f"{torchrun} 1 {script}", out=project / "shared")
    row = verdict_row(run, "dynamo-eager")
    assert (row["ranks"], row["check"]) == (2, "passed")
    for side in ("eager", "dynamo-eager"):
        ranks = view(run, "ranks", side)
        assert ranks.frame[["rank", "straggler"]].to_numpy().tolist() == [[0, False], [1, True]]
        assert ranks.frame["exposed_us"][0] > 30_000
        assert "Rank 1 is the straggler" in ranks.warnings[0].message
    assert not view(run, "lines", rank=1).frame.equals(view(run, "lines", rank=0).frame)
    with pytest.raises(UsageError, match="one rank from 0 to 1"):
        view(run, "lines", rank=2)
    until(lambda: not any(map(is_running, Path("pids").read_text().split())))
    assert_stopped_cleanly()


def test_fsdp2_is_checked_and_timed_without_changing_its_losses(record_warm):
    run = record_warm(f"{TORCHRUN} loop.py --wrap fsdp")
    row = verdict_row(run, "dynamo-eager")
    assert (row["ranks"], row["check"]) == (2, "passed")
    assert row["graph_nodes"] > 0
    assert line_of("loop.py", "(x).tanh()") in set(view(run, "lines", rank=1).frame["line"])
    assert_stopped_cleanly()
    assert_same_losses(run, f"{TORCHRUN} loop.py --wrap fsdp")


def test_a_rank_that_dies_is_named(record_warm):
    run = record_warm(f"{TORCHRUN} loop.py --wrap ddp --fault die --rank 1 --at 10", ["eager"])
    ((status, error),) = outcomes(run).values()
    assert status == "failed"
    assert error.startswith("rank 1 died")


def test_a_death_is_named_before_the_exit_with_which_another_rank_answers_sigterm():
    exited = ProcessReport("box", 10, 0, 2, error="it called exit(None)", is_clean_exit=True)
    reports = [exited, ProcessReport("box", 11, 1, 2, phase="timing")]
    assert failure(LaunchResult(reports=reports, vanished=[11])) == "rank 1 died while timing"
    assert failure(LaunchResult(reports=reports)) == f"rank 0: {exited.error}"


@pytest.mark.usefixtures("record_warm")
def test_a_rank_that_hangs_is_named_with_its_line(record, warm_python):
    command = f"{TORCHRUN} loop.py --wrap ddp --fault hang --rank 1 --at 10"
    with warm_python.waiting_for_the_end():
        run = record(command, ["eager"], wait=False)
        until(Path("hanging").exists)
        run.cancel()
        until(lambda: not run.live)
    ((_, error),) = outcomes(run).values()
    assert "rank 1" in error
    assert f"loop.py:{line_of('loop.py', 'time.sleep(600)')}" in error
    assert_stopped_cleanly()


def test_training_through_a_redirected_forward_follows_an_evaluation_on_one_rank(record_warm):
    run = record_warm(f"{TORCHRUN} ranks.py first_rank_evaluates")
    row = verdict_row(run, "dynamo-eager")
    assert (row["ranks"], row["check"], row["params"]) == (2, "passed", {"mode": "train"})
    assert row["graph_nodes"] > 0
    assert "ranks-apart" not in warnings_of(run)


def test_ranks_whose_steps_part_are_measured_each_by_itself(record_warm):
    run = record_warm(f"{TORCHRUN} ranks.py uneven_replies")
    row = verdict_row(run, "dynamo-eager")
    assert (row["ranks"], row["check"]) == (2, "passed")
    assert "ranks-apart" in warnings_of(run)


def test_an_engine_that_steps_each_group_by_itself_has_one_step_an_iteration(record_warm):
    run = record_warm(f"{TORCHRUN} ranks.py zero")
    assert verdict_row(run, "dynamo-eager")["check"] == "passed"
    assert "its last AdamW.step()" in run.plan.script.step
    assert "with 1 backward pass" in run.plan.script.step
    # A replay of the engine's own call would print a number again.
    output = run.folder.output.read_text()
    assert max(Counter(re.findall(r"engine call (\d+)\n", output)).values()) == 2


def test_an_error_in_one_ranks_replay_skips_the_check_and_names_that_rank(record_warm):
    run = record_warm(f"{TORCHRUN} ranks.py replay_fails after")
    assert verdict_row(run, "dynamo-eager")["check"] == "skipped"
    messages = [each.message for cell in run.cells() for each in cell.state.warnings]
    assert any("on rank 1, ValueError: not again" in message for message in messages)
    assert "ranks-apart" not in warnings_of(run)


def test_an_error_in_a_replay_that_strands_another_rank_ends_the_job(record_warm):
    run = record_warm(f"{TORCHRUN} ranks.py replay_fails before")
    status, error = outcomes(run)["dynamo-eager"]
    assert status == "failed"
    assert error.startswith("rank 1: its replay for the check failed")
    assert "ValueError: not again" in error
