"""What a result draws in a notebook, and profiles as sources."""

import gzip
import html
import json

import pytest
import torch

import compiletui
from compiletui.profiling.report import progress, writing
from compiletui.profiling.report.progress import ProgressPart
from compiletui.profiling.runs import store
from tests import staged_job
from tests.support import recorded
from tests.tuning import staged_edits
from tests.versions import staging as versions
from tests.watch import staging as watching

MARKUP = "<img src=x onerror=alert(1)>"


def profile_of(name="work"):
    with torch.profiler.profile() as profile, torch.profiler.record_function(name):
        torch.ones(8, 8) @ torch.ones(8, 8)
    return profile


def test_a_run_draws_its_headline_table_and_chart():
    results = compiletui.open(recorded("pointwise").folder.path)
    page = html.unescape(results._repr_html_())
    summary = results.view()
    fastest = summary.loc[summary["speedup"].idxmax()]
    why = results.view("why", backend=fastest["backend"], params=fastest["params"])
    assert why.attrs["headline"] in page
    assert all(f"on {backend}" in page for backend in set(summary["backend"]) - {"eager"})
    assert page.count('class="table waterfall') == 1
    # Nothing in it styles the notebook around it.
    assert not any(text in page for text in (":root", "body {", "<html", "<script"))
    assert "&amp;" not in results._repr_html_().partition("</style>")[0]
    assert "0 of" in compiletui.diff(results, results)._repr_html_()


@pytest.mark.parametrize(
    ("stage", "drawn"),
    [
        (staged_job.finished, "Where the step goes"),
        (staged_edits.won, "The edits"),
        (lambda: versions.finish(versions.planned()), "The loss of both versions"),
        (lambda: watching.slowed(watching.StagedRank(watching.planned())).save(), "<polyline"),
    ],
)
def test_runs_of_commands_draw_their_own_parts(stage, drawn):
    stage()
    page, run = compiletui.open()._repr_html_(), store.find("last")
    assert 'class="verdict' in page
    assert drawn in page
    assert len(progress.of_run(run, run.cells()).lines) == len(run.cells())


def test_a_profile_opens_and_can_still_be_exported(tmp_path):
    profile = profile_of()
    assert "aten::mm" in compiletui.open(profile).view()["name"].tolist()
    assert "aten::mm" in compiletui.diff(profile, profile_of())._repr_html_()
    profile.export_chrome_trace(str(tmp_path / "own.json.gz"))
    events = json.loads(gzip.decompress((tmp_path / "own.json.gz").read_bytes()))["traceEvents"]
    assert "aten::mm" in {event.get("name") for event in events}


def test_a_profile_without_a_trace_to_give_is_refused(tmp_path):
    with torch.profiler.profile() as profile:
        torch.ones(1)
        with pytest.raises(compiletui.CompiletuiError, match="after its `with` block"):
            compiletui.open(profile)
    profile.export_chrome_trace(str(tmp_path / "own.json"))
    with pytest.raises(compiletui.CompiletuiError, match="open the file that export_chrome_trace"):
        compiletui.open(profile)


def test_users_text_stays_text(tmp_path):
    trace = compiletui.open(profile_of()).path.read_text().replace("aten::mm", MARKUP)
    (tmp_path / f"{MARKUP}.json").write_text(trace)
    (tmp_path / f"{MARKUP}-damaged.json").write_text("{")
    pages = [
        *(compiletui.open(file)._repr_html_() for file in tmp_path.iterdir()),
        writing.progress_html(ProgressPart(MARKUP, 0.5, [(MARKUP, MARKUP)]), 0),
    ]
    for page in pages:
        assert "<img" not in page
        assert html.escape(MARKUP) in page
