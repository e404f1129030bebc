"""What a recording opens on, as `record` prints it and as its report begins."""

import json
from dataclasses import replace

import pytest

from compiletui.profiling.records.compilation import Compilation, CompileEvent, EventKind
from compiletui.profiling.records.measurements import Check, Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs import recording, starting
from compiletui.profiling.sources.job import job_overview
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views import formats
from compiletui.profiling.views.runs.job import headline
from compiletui.profiling.views.table import View
from tests import staged_job, staging
from tests.report.page import Page
from tests.support import cell_of

HEADLINE = "train.py: 100.0 ms a step, and 80% goes to waiting for data."
NO_GAIN = "Compiled with inductor, it is no faster than eager (1.00x). Results are right."


def overview(run):
    return job_overview(RunSource(run))


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


@pytest.fixture
def record(command, monkeypatch):
    """`record`, with a staged run in place of the one that it would start."""

    def record(run, *flags):
        monkeypatch.setattr(recording, "start", lambda request: run)
        monkeypatch.setattr(starting, "follow", lambda run, narrator: None)
        return command("record", *flags, "--", "python", "train.py")

    return record


def test_the_parts_add_up_to_the_headlines_step_with_the_small_ones_in_one_row():
    job = overview(staged_job.finished())
    parts = job.parts.frame
    assert job.headline == HEADLINE
    assert (parts["part"][0], parts["where"][0]) == ("waiting for data", "train.py:31")
    assert parts["step_us"].sum() == pytest.approx(staged_job.STEP_US)
    assert parts["part"].iloc[-1].endswith("smaller parts")
    assert (parts["share"][:-1] >= 0.01).all()


def test_on_a_shared_gpu_the_headline_does_not_vouch_for_its_parts():
    run, shared = staged_job.planned(), Notice("gpu-shared", "another process was on the GPU")
    staging.put(run, "eager", Status.OK, 5e6, trace="eager", eager_us=5e6, warnings=(shared,))
    assert overview(run).headline.endswith("may hold time that went to other processes.")


def test_a_script_that_waited_for_cores_gets_no_cause_in_its_headline():
    run = staged_job.finished()
    file = cell_of(run, "eager").folder.timing
    file.write(replace(file.read(), queued_share=0.6))
    headline = overview(run).headline
    assert "goes to" not in headline
    assert headline.endswith("waited for a free core, so any part may hold that wait.")


def test_calls_that_the_profile_lacks_are_not_taken_for_python():
    run = staged_job.planned()
    staging.put(run, "eager", Status.OK, 5e6, trace="eager", eager_us=5e6)
    file = cell_of(run, "eager").folder.timing
    file.write(replace(file.read(), period=16, further_calls_share=0.66))
    job = overview(run)
    assert job.headline.endswith("66% goes to model calls that only some steps make.")
    assert job.parts.frame["step_us"].sum() == pytest.approx(5e6)


def test_the_headline_has_the_summarys_rates():
    row = {
        "workload": "gpt.py",
        "status": "ok",
        "wall_us": 276e3,
        "samples_per_s": 928,
        "mfu": 0.05,
    }
    expected = "gpt.py: 276.0 ms a step. 928 samples/s, MFU 5.0%."
    assert headline(row, View.of("breakdown", (), []), on_gpu=True) == expected


def test_the_parts_are_written_in_the_unit_of_the_headline():
    run = staged_job.planned()
    staging.put(run, "eager", Status.OK, 8000, trace="eager", eager_us=8000)
    job = overview(run)
    times = formats.column_text(job.parts, job.parts.column("step_us"))
    assert job.headline.startswith("train.py: 8.00 ms a step")
    assert sum(float(time.removesuffix(" ms")) for time in times) == pytest.approx(8, abs=0.05)


def test_record_ends_on_the_job_and_leaves_the_formats_for_programs_alone(record):
    run = staged_job.finished()
    code, out, _ = record(run)
    assert code == 0
    assert in_order(out, "speed-up", HEADLINE, NO_GAIN, "#############", "Do this", "1. ", "Expect")
    _, out, err = record(run, "--format", "json")
    assert json.loads(out)["view"] == "summary"
    assert HEADLINE in err


def test_both_reports_begin_with_the_job_unless_a_cell_is_chosen(command, tmp_path):
    run = staged_job.finished()
    for name in ("job.html", "job.md"):
        assert command("export", run.folder.path, "-o", tmp_path / name)[0] == 0
    order = HEADLINE, NO_GAIN, "train.py:31", "Do this, in order", "Expect", "The step waits for"
    assert in_order(Page(tmp_path / "job.html").text, *order)
    assert in_order((tmp_path / "job.md").read_text(), *order)
    assert command("export", run.folder.path, "-b", "inductor", "-o", tmp_path / "cell.md")[0] == 0
    assert HEADLINE not in (tmp_path / "cell.md").read_text()


def test_a_script_that_compiles_itself_is_shown_as_written():
    run = staged_job.planned("as-written", "inductor")
    staged_job.put(run, "eager")
    staged_job.put(run, "as-written", wall_us=125_000)
    staged_job.put(run, "inductor", wall_us=80_000)
    job = overview(run)
    assert job.headline.startswith("train.py: 125.0 ms a step")
    assert [(result.sentence, result.tone) for result in job.compiling] == [
        ("Compiled as written, it is 1.25x slower than eager. Results are right.", ""),
        ("Compiled with inductor, it is 1.25x faster than eager. Results are right.", "good"),
    ]


def test_wrong_results_come_first_and_unverified_ones_are_not_good_news():
    run = staged_job.planned("tvm", "aot_eager", "inductor", "cudagraphs")
    staged_job.put(run, "eager")
    staging.put(run, "tvm", Status.UNAVAILABLE, error="pip install apache-tvm")
    staged_job.put(run, "aot_eager", wall_us=90_000)
    staged_job.put(run, "inductor", wall_us=80_000)
    cell_of(run, "inductor").folder.check.write(Check(Outcome.SKIPPED))
    staged_job.put(run, "cudagraphs", Status.WRONG, 50_000, error="output 0 differs")
    job = overview(run)
    assert [result.sentence for result in job.compiling] == [
        "Compiled with cudagraphs, it gives WRONG results: output 0 differs.",
        "Compiled with inductor, it is 1.25x faster than eager. Results were not verified.",
        "Compiled with tvm, it has no result: pip install apache-tvm.",
    ]
    assert [result.tone for result in job.compiling] == ["bad", "warn", "warn"]
    assert f"compiletui bisect {run.plan.id}" in job.next_step


def test_a_backend_that_compiled_nothing_is_not_said_to_be_no_faster():
    run = staged_job.finished()
    stop = CompileEvent(EventKind.BREAK, "Attempted to wrap sparse Tensor")
    cell_of(run, "inductor").folder.compilation.write(Compilation(0.1, dynamo=True, events=(stop,)))
    [result] = overview(run).compiling
    assert result.sentence.startswith("With inductor, nothing was compiled: Dynamo captured no")
    assert result.sentence.endswith("stopped with: Attempted to wrap sparse Tensor.")
    assert result.tone == "warn"


def test_a_script_that_is_wrong_as_written_gets_no_time_and_no_plan(record):
    run = staged_job.planned("as-written")
    staged_job.put(run, "eager")
    staged_job.put(run, "as-written", Status.WRONG, error="output 0 differs")
    out = record(run)[1]
    assert in_order(out, "gives wrong results", "WRONG", "compiletui bisect", "There is no plan")
    assert "train.py: " not in out


def test_parts_that_cannot_be_shown_say_why():
    run = staged_job.finished()
    cell_of(run, "eager").folder.trace.unlink()
    job = overview(run)
    assert job.headline == "train.py: 100.0 ms a step."
    assert job.parts.frame.empty
    assert job.parts.caption.startswith("Where the step goes is unknown")
    assert job.parts.caption.endswith("is missing")
