"""The report of a script's tuning."""

from dataclasses import replace

import pytest

import compiletui
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.patches.search import ExpectedGain
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.runs.run import Run
from compiletui.profiling.views.runs import diffs
from tests.report.page import Page
from tests.tuning import staged_edits
from tests.tuning.staged_edits import WORKERS, StagedEdits
from tests.versions.staging import FAILED, PASSED

IN_ORDER = (
    "2.50x faster: 100.0 ms to 40.0 ms, with 2 edits.",
    "More workers",
    "2.00x faster by itself",
    "DataLoader(images, num_workers=4)",
    "A fused optimizer",
    "SGD(weights, fused=True)",
    "-o faster.patch",
    "git apply faster.patch",
    "Vectorize augment",
    PASSED.reason,
    "over the other edits",
)


def test_it_begins_with_the_patch_and_the_users_code_stays_text(export):
    path = staged_edits.won().run.folder.path
    page, markdown = Page(export(path, "report.html")), export(path, "report.md").read_text()
    for text in (page.text, markdown):
        places = [text.index(words) for words in IN_ORDER]
        assert places == sorted(places)
        assert "</div><img src=x>" in text
    assert "img" not in page.tags
    assert "It is a test of <workers:4>." in page.text
    assert "````diff\n@@ train.py @@\n pass\n-optimizer" in markdown
    assert "Comparing train.py" in Page(export(path, "trial.html", "-p", "trial=1")).text


def test_a_patch_that_is_not_verified_is_never_green(export):
    run = StagedEdits(TuningStage.OUT_OF_TIME).add((WORKERS,), (100, 50)).run
    page = Page(export(run.folder.path, "report.html"))
    assert "It is NOT verified" in page.text
    assert f"tune --resume {run.plan.id}` to check it" in page.text
    assert not any("good" in value for name, value in page.attributes if name == "class")


def test_with_no_patch_it_says_why(export):
    run = StagedEdits().add((WORKERS,), (100, 50), check=FAILED).run
    text = export(run.folder.path, "report.md").read_text()
    assert "**There is no patch: what was faster did not pass its check.**" in text
    assert FAILED.reason in text
    assert "git apply" not in text


def test_a_backend_that_beats_the_patch_comes_first(export):
    run = StagedEdits(compiled_ms=25).add((WORKERS,), (100, 50), check=PASSED).run
    for name in ("report.html", "report.md"):
        text = export(run.folder.path, name).read_text()
        assert text.index("4.00x eager") < text.index("with 1 edit")


def test_a_diff_is_read_by_file_whatever_its_lines_look_like():
    diff = (
        "--- a/my net.py\t\n+++ b/my net.py\t\n@@ -1,6 +1,5 @@\n a\r\n b\r\n--- a/c\r\n d\r\n e\r\n"
        "--- a/z.py\n+++ b/z.py\n@@ -1 +1 @@\n-x\n\\ No newline at end of file\n+\ty\x1b\n"
    )
    assert [(each.file, each.lines) for each in diffs.stretches(diff)] == [
        ("my net.py", [(" ", "b"), ("-", "-- a/c"), (" ", "d")]),
        ("z.py", [("-", "x"), ("+", "    y ")]),
    ]


def test_a_lower_precision_that_was_not_allowed_is_told_with_its_flag(export):
    folder = staged_edits.won().run.folder
    plan = (ExpectedGain("tf32-off", "let matmuls use TF32", 2.1),)
    folder.patches.write(replace(folder.patches.read(), plan=plan))
    assert "needs `--allow tf32`" in export(folder.path, "report.md").read_text().replace("\\", "")


def disturb(run, trial, notice=None, **timing):
    after = Run(run.folder.trial(trial).path).cells()[1].folder
    after.timing.write(replace(after.timing.read(), **timing))
    if notice:
        after.state.write(replace(after.state.read(), warnings=(notice,)))


def codes_of(run, view):
    return [each["code"] for each in compiletui.open(run.folder.path).view(view).attrs["warnings"]]


@pytest.mark.parametrize("view", ["tuning", "patch"])
def test_what_disturbed_the_patchs_own_timing_is_said(view):
    run = staged_edits.won().run
    disturb(run, 0, Notice("throttled", "in a trial that is not the answer"))
    disturb(run, 2, Notice("gpu-shared", "other processes used the GPU"))
    assert {"throttled", "gpu-shared"} & set(codes_of(run, view)) == {"gpu-shared"}


@pytest.mark.parametrize("view", ["tuning", "patch"])
def test_edits_that_lost_on_shared_cores_come_with_that_caveat(view):
    run = StagedEdits().add((WORKERS,), (100, 140)).run
    assert "cpu-shared" not in codes_of(run, view)
    disturb(run, 0, queued_share=0.6)
    assert "cpu-shared" in codes_of(run, view)


def crashed(side, raised_at):
    """What is said of a trial whose first or second version raised on line 44 of its files."""
    run = StagedEdits().add((WORKERS,), (100, 50), raised_at=raised_at).run
    cell = Run(run.folder.trial(0).path).cells()[side]
    edited = SourceLocation(file="/job/train.py", line=44)
    state = CellState(Status.FAILED, error="KeyError: 3 (train.py:44)", raised_at=edited)
    cell.folder.state.write(state)
    opened = compiletui.open(run.folder.path)
    warnings = {each["code"]: each["message"] for each in opened.view("patch").attrs["warnings"]}
    (row,) = (reason for reason in opened.view("tuning")["reason"] if "KeyError" in reason)
    return warnings["rejected-edit"], row


@pytest.mark.parametrize(
    ("raised_at", "words"),
    [
        (SourceLocation(file="/job/train.py", line=41), "KeyError: 3 (train.py:41)"),
        (SourceLocation(), "KeyError: 3 (on a line that an edit wrote)"),
    ],
)
def test_a_crash_is_told_with_the_line_of_the_users_own_file(raised_at, words):
    warning, row = crashed(1, raised_at)
    assert warning == f"{WORKERS} is left out: with it, {words}"
    assert words in row


def test_an_edit_is_not_blamed_for_a_crash_of_the_script_without_it():
    warning, row = crashed(0, SourceLocation(file="/job/train.py", line=44))
    assert "the script failed without it: KeyError: 3 (train.py:44)" in warning
    assert row.startswith("The script that it was to be compared with failed")
