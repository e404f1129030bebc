"""The commands, Python and the reports on a watched run."""

import json

import pytest

import compiletui
from compiletui.profiling.records.compilation import StackFrame
from tests.watch.staging import FILE, StagedRank, end, planned, profiled, slowed


def test_report_gives_the_findings_and_the_history(command):
    run = planned()
    slowed(StagedRank(run)).save()
    end(run)
    text = command("report", "last")[1]
    assert text.startswith("train.py finished after 1,500 steps and ")
    assert "last at 15.0 ms a step. The step has grown by 50% since step 800." in text
    assert "train.py:20 in log went from 0 to 5.00 ms" in text

    (finding,) = json.loads(command("report", "last", "--format", "json")[1])["rows"]
    assert (finding["code"], finding["step"], finding["line"]) == ("slowdown", 800, 20)
    frame = compiletui.open().view("progress")
    last = frame.iloc[-1]
    assert frame["steps"].sum() == 1500
    assert (last["wall_us"], last["allocated_bytes"], last["rank"]) == (15_000, 2**30, 0)
    assert last["time_s"] == pytest.approx(18.5)
    assert "finished" in command("list", "runs")[1]


def test_reports_draw_the_history(command, tmp_path):
    slowed(StagedRank(planned())).save()
    for name in ("r.html", "r.md"):
        assert command("export", "last", "-o", tmp_path / name)[0] == 0
    page, markdown = ((tmp_path / name).read_text() for name in ("r.html", "r.md"))
    assert (page.count("<polyline"), page.count('<line class="difference"')) == (2, 1)
    assert "Step time: 15.0 ms, +50% since step 800\n▆▆▆" in markdown
    assert "**slowdown** at train.py:20" in markdown


def test_steps_that_a_stall_left_without_a_reading_do_not_show_as_no_memory(command, tmp_path):
    slowed(StagedRank(planned())).steps(10, 15_000).save()
    command("export", "last", "-o", tmp_path / "r.md")
    assert "GPU memory: 1.0 GiB" in (tmp_path / "r.md").read_text()


def test_a_job_that_crashed_or_never_stepped_says_so(command, tmp_path):
    run = planned()
    assert "ended unseen after 0 s, with no step timed" in command("report", "last")[1]
    assert command("export", "last", "-o", tmp_path / "r.md")[0] == 0
    stack = (StackFrame(FILE, 7, "train", True),)
    error = "KeyError: 'x' (train.py:7)"
    StagedRank(run).steps(5, 1000).save({"error": error, "error_stack": stack})
    end(run, 1)
    text = command("report", "last", "--view", "progress")[1]
    assert "exited with 1 after 5 steps" in text
    assert "It raised at train.py:7 in train: KeyError: 'x'." in text


def test_other_views_are_those_of_a_profile(command, tmp_path):
    run = planned()
    StagedRank(run).steps(5, 1000).save()
    assert "needs a profile" in command("report", "last", "--view", "kernels")[2]
    path = profiled(run, 1)

    assert "GPU time" in command("report", "last", "--view", "kernels", "-b", "eager")[1]
    assert command("export", "last", "-b", "eager", "-o", tmp_path / "t.json")[0] == 0
    assert str(path) in command("report", "last", "--view", "profiles")[1]
    for arguments, words in [
        (("report", "last", "--view", "kernels", "-p", "profile=2"), "unknown profile '2'"),
        (("report", "last", "-p", "rank=3"), "unknown rank '3'"),
        (("report", "last", "-b", "eager"), "only -p rank= and -p profile="),
        (("diff", "last", "last"), "two of its profiles"),
        (("bisect", "last"), "watched a real job"),
    ]:
        code, _, error = command(*arguments)
        assert (code, words in error) == (2, True), error


def test_two_profiles_are_compared_by_why_the_time_changed_and_not_by_the_gate(command):
    run = planned()
    paths = profiled(run, 1), profiled(run, 2)
    assert command("diff", *paths) == command("diff", *paths, "--view", "why")
    assert "regressed" in command("diff", *paths, "--view", "changes")[1]
