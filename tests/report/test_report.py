"""A report as its reader gets it: the file that `export` writes."""

import json
import re
from dataclasses import replace

import pytest

from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.records.tuning import Trial, Tuning, TuningStage
from tests import staging
from tests.report.page import Page
from tests.staging import DATA, EAGER
from tests.support import cell_of, frame_of, recorded, write_file


def test_a_runs_page_answers_and_loads_nothing(export, resnet):
    path = export(resnet.folder.path, "report.HTML")
    page = Page(path)
    for words in ("Where the time went", "Fusion", "out = self.bn1(out)", resnet.environment.torch):
        assert words in page.text
    assert frame_of(resnet, "folded", "inductor")["label"][0] in page.text
    assert frame_of(resnet, "findings", "inductor")["message"][0] in page.text
    assert not page.tags & {"script", "link", "img", "iframe"}
    assert not re.search(r"url\(|@import", path.read_text())
    links = {value for name, value in page.attributes if name in ("href", "src")}
    assert links <= {f"#{value}" for name, value in page.attributes if name == "id"}
    assert path.stat().st_size < 2_000_000


def test_the_figures_side_by_side_agree(export):
    text = export(recorded("lessons").folder.path, "report.md").read_text()
    rows = re.findall(r"\| ([\d.]+)x (faster|slower) .*?\| ([\d.]+) \w+ \| ([\d.]+) \w+ \|", text)
    assert len(rows) == 5
    for ratio, verdict, eager, own in rows:
        times = (float(eager), float(own))[:: 1 if verdict == "faster" else -1]
        assert float(ratio) >= 1
        assert float(ratio) == pytest.approx(times[0] / times[1], rel=0.02)
    assert text.count("\n### ") == 4


def test_a_wrong_a_failed_and_a_damaged_cell_are_reported_as_such(export, resnet):
    wrong, failed, damaged = [c for c in resnet.cells() if c.plan.backend != "eager"][:3]
    wrong.folder.state.write(replace(wrong.state, status=Status.WRONG, error="output is 5% off"))
    failed.folder.state.write(CellState(Status.FAILED, error="no room left"))
    damaged.folder.trace.write_bytes(b"no trace")
    text = Page(export(resnet.folder.path, "all.html")).text
    for words in (
        "wrong results output is 5% off",
        "failed no room left",
        damaged.folder.path.name,
    ):
        assert words in text
    text = Page(export(resnet.folder.path, "one.html", "-b", wrong.plan.backend)).text
    assert "Wrong results" in text
    assert not re.search(r"\dx (faster|slower)", text)


def test_a_tuning_lists_its_candidates_and_explains_the_winner(export, command, resnet):
    trials = tuple(Trial(cell.plan.id, "it might help") for cell in resnet.cells())
    resnet.folder.tuning.write(Tuning(60, 0, trials=trials, stage=TuningStage.COMPLETE))
    rows = json.loads(command("report", resnet.folder.path, "--format", "json")[1])["rows"]
    text = Page(export(resnet.folder.path, "tuning.html")).text
    assert f"The winner: {rows[0]['candidate']}" in text
    assert text.count("Where the time went") == 1
    assert f"{rows[0]['speedup']:.2f}x faster" in text
    for row in rows:
        assert f"{row['candidate']} {row['reason']}" in text


def test_a_module_named_like_a_script_stays_text(export, sweep, tmp_path):
    model = write_file(
        tmp_path / "model.py",
        """
        class Layer(nn.Module):
            def forward(self, x):
                return (x @ x).sin()  # </td><img src=x> ``` @someone

        def workload():
            model = nn.Sequential()
            model.add_module("<script>", Layer())
            return model, (torch.randn(64, 64),)
        """,
    )
    run = sweep(f"{model}:workload")
    assert cell_of(run, "aot_eager").state.status == "ok"
    page = Page(export(run.folder.path, "report.html"))
    assert "<script>: " in page.text
    assert "(x @ x).sin() # </td><img src=x>" in page.text
    assert not page.tags & {"script", "img"}


def test_names_in_markdown_make_no_markup_links_or_mentions(export, tmp_path):
    trace = json.loads((DATA / "odd" / "markup-in-names.json").read_text())
    for event in trace["traceEvents"]:
        if event.get("cat") == "kernel":
            event["name"] = "a|b @someone #4 *c*"
    (path := tmp_path / "<b>.json").write_text(json.dumps(trace))
    text = export(path, "report.md").read_text()
    assert r"## \<b\>.json" in text
    assert r"a\|b `@someone` `#4` \*c\*" in text


def test_a_plain_trace_gets_its_kernels_and_can_be_cut_to_a_step(export, command):
    page = Page(export(EAGER, "trace.html"))
    kernels = json.loads(command("report", EAGER, "--format", "json")[1])["rows"]
    assert kernels[0]["short_name"] in page.text
    assert "under the profiler, with " in page.text
    step = json.loads(command("report", EAGER, "--view", "steps", "--format", "json")[1])["rows"][0]
    assert "steps 1 " in Page(export(EAGER, "step.html", "--step", step["step"])).text


def test_a_bad_request_writes_nothing(command, tmp_path):
    out = tmp_path / "report.html"
    for flags, cause in ((["-b", "inductor"], "cells of a run"), (["--serve"], "for a trace")):
        code, _, said = command("export", EAGER, "-o", out, *flags)
        assert (code, cause in said, out.exists()) == (2, True, False)
    out.write_text("mine")
    assert "--force" in command("export", EAGER, "-o", out)[2]
    assert out.read_text() == "mine"


def test_a_tuning_that_has_no_candidate_yet_has_a_report(export):
    run = staging.planned([])
    run.folder.tuning.write(Tuning(60, 0, stage=TuningStage.STOPPED))
    for name in ("tuning.html", "tuning.md"):
        assert "No winner." in export(run.folder.path, name).read_text()
