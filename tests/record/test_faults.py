"""Each way in which a recorded command can go wrong gets a message that names the cause."""

import pytest

from compiletui.profiling.runs import store
from tests.record.checks import assert_stopped_cleanly, outcomes, verdict_row, warnings_of
from tests.support import cell_of, line_of


def the_error(run, status="failed"):
    """The one outcome that all cells share."""
    ((found, error),) = set(outcomes(run).values())
    assert found == status, error
    return error


def test_a_script_that_fails_has_its_error_and_its_traceback(record_warm):
    run = record_warm("python loop.py --fault raise --at 1")
    where = line_of("loop.py", "bad batch")
    assert the_error(run) == f"the script failed: ValueError: bad batch (loop.py:{where})"
    assert "Traceback (most recent call last)" in cell_of(run, "eager").log()


def test_a_script_that_ends_too_soon(record_warm):
    assert "ended too soon, after 12 steps" in the_error(record_warm("python loop.py --steps 12"))


def test_a_script_that_ends_before_its_profile_keeps_its_verdict(record_warm):
    run = record_warm("python loop.py --steps 36")
    assert verdict_row(run, "dynamo-eager")["check"] == "passed"
    assert "ended too soon" in warnings_of(run)["no-profile"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("python -c 'print(1)'", "never imported torch"),
        ("python -c 'import no_such_module'", "code 1: ModuleNotFoundError: No module named"),
        ("sh -c 'exit 0'", "started no Python"),
        ("PYTHONPATH=. python loop.py --slow-ms 50", "add to that variable instead of replacing"),
    ],
)
def test_a_command_that_never_gives_a_step(record, command, cause):
    assert cause in the_error(record(command))


def test_a_script_that_only_imports_torch(record_warm):
    assert "no step was found" in the_error(record_warm("python -c 'import torch'"))


def test_a_mistyped_step_at_does_not_let_the_script_run_to_its_end(record_warm):
    assert "never called loop.py:trian" in the_error(
        record_warm("python loop.py", step_at="loop.py:trian")
    )
    assert_stopped_cleanly()


def test_a_script_with_a_profiler_of_its_own_is_timed_with_a_warning(record_warm):
    run = record_warm("python loop.py --profile 1")
    verdict_row(run, "dynamo-eager")
    messages = [each.message for each in cell_of(run, "dynamo-eager").state.warnings]
    assert any("runs torch.profiler itself" in each and "timed under" in each for each in messages)
    assert not cell_of(run, "dynamo-eager").profiled


def test_a_timeout_stops_a_script_that_hangs(record):
    run = record("sh -c 'sleep 600 & echo $! > pids; wait'", timeout_s=0.5)
    assert the_error(run, "timeout").startswith("no result after 0.5 s")
    assert_stopped_cleanly()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give the command after --"),
        (["--", "no-such-program"], "command not found: no-such-program"),
        (["--", "loop.py"], "write `python loop.py`"),
        (["--", "python loop.py"], "as separate words"),
        (["-b", "inductr", "--", "python", "loop.py"], "did you mean 'inductor'"),
        (["--step-at", "train", "--", "python", "loop.py"], "--step-at takes FILE.py:FUNCTION"),
        (["--out", ".", "--", "python", "loop.py"], "already exists"),
    ],
)
def test_a_bad_request_starts_nothing(project, command, words, cause):
    code, _, err = command("record", *words)
    assert (code, store.saved()) == (2, [])
    assert cause in err
