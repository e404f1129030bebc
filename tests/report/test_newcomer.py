"""What a reader who has never seen the tool must find in a report, and the views behind it."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import pytest

from compiletui.profiling.analysis.explain.sentence import sentence
from compiletui.profiling.analysis.explain.wall_change import parts
from compiletui.profiling.analysis.folding import repeated_blocks
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.compilation import Compilation, CompileEvent, EventKind
from compiletui.profiling.records.environment import Device
from compiletui.profiling.records.jobs.bisection import Bisection, CodePlace, Cure, Stage
from compiletui.profiling.records.labels import Phase, SourceLocation, Texts
from compiletui.profiling.records.measurements import (
    Check,
    LoaderSettings,
    Outcome,
    TensorCheck,
    TensorOutcome,
)
from compiletui.profiling.records.plan import RecordedScript
from compiletui.profiling.records.state import Status
from compiletui.profiling.report import commands
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.trace.read.reader import read_trace
from compiletui.profiling.views.cells import snippet, snippet_lines
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import Kind
from tests import staging
from tests.report.page import Page
from tests.support import cell_of, frame_of, recorded
from tests.trace.building import call, document, kernel, rows, step, view_of

SCRIPT = """import torch

@torch.compile
def update(weight, count):
    n = count.item()
    weight.add_(0.9**n)

for batch in loader:
    unrelated()
"""


def view(run, name, backend="inductor"):
    return RunSource(run).cell_view(name, cell_of(run, backend))


def as_script(run, ranks=1):
    script = RecordedScript(("python", "train.py", "--lr", "3"), step="one iteration", ranks=ranks)
    cells = tuple(replace(cell, in_script=True) for cell in run.plan.cells)
    run.folder.plan.write(replace(run.plan, script=script, cells=cells))


def wait_for_data(run, workers=4, cores=2, waits_us=(0, 0, 0, 320_000), is_mean=True):
    """Makes both sides of the Inductor cell wait for a loader, on line 8 of train.py."""
    cell = cell_of(run, "inductor")
    timing = cell.folder.timing.read()
    sides = {}
    for name, waits in (("eager", waits_us), ("backend", waits_us[::-1])):
        samples = getattr(timing, name)
        blocks_us = tuple(samples.blocks_us[0] + wait for wait in waits * 3)
        sides[name] = replace(samples, blocks_us=blocks_us, data_waits_us=waits * 3)
    loader = LoaderSettings(workers, True, "/job/train.py", 8)
    cell.folder.timing.write(replace(timing, **sides, loader=loader, period=4, is_mean=is_mean))
    texts = cell.folder.texts.read() or Texts()
    cell.folder.texts.write(replace(texts, sources=texts.sources | {loader.file: SCRIPT}))
    devices = (*run.environment.devices[:1], Device("cpu", "Test CPU", 2**34, cores))
    devices = {device.name: device for device in devices}
    run.folder.environment.write(replace(run.environment, devices=tuple(devices.values())))
    return Run(run.folder.path)


def test_a_slow_loader_leads_and_is_named_wherever_its_time_shows(export, resnet):
    run = wait_for_data(resnet)
    why = view(run, "why")
    assert re.match(r"The step waits for its DataLoader 9\d% of the time", why.caption)
    times = why.frame.set_index("label")
    assert times.loc["waiting for data", ["before_us", "after_us"]].tolist() == [80_000, 80_000]
    assert times.loc["GPU idle", "after_us"] < 5000
    walls_us = RunSource(run).comparison(cell_of(run, "inductor")).walls_us
    assert (times["before_us"].sum(), times["after_us"].sum()) == pytest.approx(walls_us)
    assert "train.py:8 also waits 80.0 ms a step for data" in view(run, "lines").caption
    text = Page(export(run.folder.path, "report.html", "-b", "inductor")).text
    assert "for batch in loader: ↑ waits 80.0 ms a step for data" in text
    assert "Most of the step is a wait for data, which varies" in text
    assert "quieter" not in text


@pytest.mark.parametrize(
    ("workers", "cores", "ranks", "advice"),
    [
        (4, 2, 1, "The job has only 2 cores"),
        (4, 16, 1, "Give the DataLoader num_workers=16, one for each core"),
        (4, 16, 2, "Give the DataLoader num_workers=8, one for each core"),
        (4, 128, 1, "Give the DataLoader num_workers=80 or more"),
    ],
)
def test_no_more_workers_are_advised_than_there_are_cores(workers, cores, ranks, advice):
    run = staging.finished()
    as_script(run, ranks)
    found = view(wait_for_data(run, workers, cores), "findings").frame.set_index("code")
    assert found["advice"]["data-wait"].startswith(advice)


@pytest.mark.parametrize("is_mean", [True, False])
def test_a_wait_has_no_more_at_stake_than_its_step(is_mean):
    run = wait_for_data(staging.finished(), is_mean=is_mean)
    comparison = RunSource(run).comparison(cell_of(run, "inductor"))
    stakes = view(run, "findings").frame.set_index("code")["at_stake_us"].dropna()
    assert 0 < stakes["data-wait"] == stakes.max() <= comparison.walls_us[1]


@pytest.mark.parametrize("name", ["lessons", "cuda-graphs", "resnet18"])
def test_no_finding_has_more_at_stake_than_its_step(name):
    run, shares = recorded(name), []
    source = RunSource(run)
    for cell in run.cells():
        if cell.state.status is Status.OK:
            stakes = source.cell_view("findings", cell).frame["at_stake_us"].dropna()
            shares += list(stakes / source.comparison(cell).walls_us[1])
    assert shares
    assert max(shares) <= 1 + 1e-9


def ddp_trace(tmp_path, devices=1):
    """Three steps of 1,000 us. In each, 80 us of a collective's 100 have no compute beside them."""
    events = []
    for number in range(3):
        start = 1000 * number
        events.append(step(number, start, 1000))
        work = (("gemm", 10, 100, 7), ("ncclDevKernel_AllReduce", 90, 100, 8), ("add", 930, 60, 7))
        for device in range(devices):
            for name, offset, length, stream in work:
                key = start + offset + device
                events.append(call(key - 5, key))
                events.append(kernel(name, start + offset, length, key, stream, device))
    (path := tmp_path / "ddp.json").write_text(document(events))
    return path


def test_a_traces_headline_has_its_step_one_idle_share_and_its_exposure(export, tmp_path):
    path = ddp_trace(tmp_path)
    text = Page(export(path, "trace.html")).text
    assert "A step takes 1.00 ms under the profiler, with 240.0 us of GPU time in 3 kernels" in text
    assert re.findall(r"idles for (\d+%)", text) == ["76%", "76%"]
    assert re.search(r"gemm .*?100\.0 us 38\.5% 1 100\.0 us", text), "calls are per step"
    exposure = "80% of communication is exposed"
    assert text.index(exposure) < text.index("Findings")
    assert view_of("communication", read_trace(path)).caption.startswith(exposure)


def test_the_idle_time_of_several_gpus_is_not_added_up(tmp_path):
    (finding,) = rows("findings", read_trace(ddp_trace(tmp_path, devices=2)))
    assert finding["code"] == "host-bound"
    assert 700 < finding["at_stake_us"] <= 760


@pytest.fixture
def wrong():
    """A recorded script whose compiled update is wrong in one tensor of two."""
    run = staging.planned(["eager", "inductor"], workloads=("train.py",))
    as_script(run)
    staging.put(run, "eager", Status.OK, 1000)
    staging.put(run, "inductor", Status.WRONG, error="argument weight after the step differs")
    cell_of(run, "eager").folder.texts.write(Texts({"/job/train.py": SCRIPT}))
    tensors = (
        TensorCheck("output", TensorOutcome.PASSED, 0.0, 1e-5),
        TensorCheck("argument weight after the step", TensorOutcome.FAILED, 0.01, 1e-5),
    )
    place = SourceLocation("", "/job/train.py", 3)
    folder = cell_of(run, "inductor").folder
    folder.check.write(Check(Outcome.FAILED, tensors=2, rows=tensors, defined_at=place))
    events = (
        CompileEvent(EventKind.GRAPH, "update", region="0/0", seconds=3.0),
        CompileEvent(EventKind.GRAPH, "update", region="0/1", seconds=2.0),
        CompileEvent(
            EventKind.RECOMPILE, "(0.9 ** ___stack0) == (0.81)", region="0/1", seconds=2.0
        ),
    )
    folder.compilation.write(Compilation(9.0, 9.0, dynamo=True, events=events))
    return Run(run.folder.path)


def test_a_wrong_cell_shows_its_code_marks_its_tensor_and_ends_with_a_next_step(export, wrong):
    path = export(wrong.folder.path, "report.html")
    text, command = Page(path).text, f"compiletui bisect {wrong.plan.id} -b inductor"
    for words in (command, "3 @torch.compile 4 def update(", "6 weight.add_(0.9**n)"):
        assert words in text
    assert "unrelated" not in text
    assert "a Python number changed" in text
    assert "___stack" not in text
    (marked,) = re.findall(r'<tr class=" failed">(.*?)</tr>', path.read_text(), re.DOTALL)
    assert "argument weight" in marked
    markdown = export(wrong.folder.path, "report.md").read_text()
    assert f"```sh\n{command}\n```" in markdown
    assert "| **argument weight after the step** | **failed** |" in markdown
    check = view(wrong, "check")
    assert check.caption.endswith("train.py:3")
    assert "compiletui bisect" in check.warnings[0].message


def test_a_bisected_cell_gives_its_line_its_stage_and_its_cure(export, wrong):
    culprit, needed = (CodePlace(file="/job/train.py", line=line) for line in (6, 5))
    cures = (Cure("keep the count in a tensor", True),)
    found = Bisection(
        "it differs",
        False,
        Phase.FORWARD,
        culprit,
        0.01,
        (needed,),
        (),
        Stage.INDUCTOR,
        cures=cures,
    )
    cell_of(wrong, "inductor").folder.bisection.write(found)
    page = Page(export(wrong.folder.path, "report.html")).text
    markdown = export(wrong.folder.path, "report.md").read_text()
    for text in (page, markdown):
        for words in ("First bad place: train.py:6", "Stage: Inductor", "Cure: keep the count in"):
            assert words in text
        assert "compiletui bisect" not in text
    assert "count.item() ↑ needed for the fault 6 weight.add_(0.9**n) ↑ goes wrong here" in page
    assert "| **train.py:6** | **failed** | **0.01** |" in markdown


def test_compile_times_are_counted_once_and_the_rest_is_explained(wrong):
    compiling = view(wrong, "compile")
    assert compiling.frame["graph_s"].sum() == 5
    assert "Compiled in 9.0 s" in compiling.caption
    assert "the rows have 5.0 s, and the other 4.0 s went to the first run" in compiling.caption
    assert compiling.frame["reason"][0] == "(0.9 ** ___stack0) == (0.81)"


def test_unverified_results_are_said_with_their_reason_at_the_headline(export):
    run = staging.finished()
    cell_of(run, "inductor").folder.check.write(Check(Outcome.SKIPPED, "it ran out of memory"))
    path = export(run.folder.path, "report.html", "-b", "inductor")
    assert (
        "Results were not verified. Why results were not verified: it ran out of" in Page(path).text
    )
    assert 'class="verdict warn">2.00x faster' in path.read_text()
    assert '<dd class="good">' not in path.read_text()


def test_advice_comes_with_its_code_and_a_whole_command(export, resnet):
    (finding,) = frame_of(resnet, "findings", "inductor").query("code == 'host-bound'").itertuples()
    assert "graph.replay()" in finding.try_code
    for name in ("report.html", "report.md"):
        path = export(resnet.folder.path, name, "-b", "inductor")
        text = Page(path).text
        assert text.index("graph.replay()") < text.index("The code that was measured")
        assert "compiletui run resnet18 -b inductor+graph=step -p " in text


def test_a_scripts_advice_is_measured_by_recording_it_again(export):
    run = staging.finished(inductor_us=5000)
    as_script(run)
    markdown = export(run.folder.path, "report.md", "-b", "inductor").read_text()
    command = shlex.split(re.search("```sh\n(.*)", markdown)[1])
    assert command[:4] == ["compiletui", "record", "-b", "reduce-overhead"]
    assert command[4:] == ["--", "python", "train.py", "--lr", "…"]
    tuning = commands.to_try(run.plan, run.plan.cells[1], "inductor", {"matmul": "high"})
    assert tuning == "compiletui tune --allow tf32 -- python train.py --lr …"


def test_the_code_foreseen_for_the_blocks_is_what_that_scope_ran():
    run = recorded("tuning")
    source, blocks = RunSource(run), cell_of(run, "inductor+scope=blocks")
    whole = source.profiles().profile(cell_of(run, "inductor"))
    foreseen = snippet.of_advice(whole, Candidate(BackendSpec.parse(blocks.plan.backend)))
    assert "module.compile()" in foreseen
    assert foreseen == snippet_lines.snippet_of(blocks.plan, blocks.compilation)


def test_blocks_are_not_guessed_where_stages_hold_layers():
    layers = {f"s.{s}.l.{n}{end}": "Layer" + end for s in "01" for n in "01" for end in ("", ".up")}
    assert len(repeated_blocks(layers)["Layer"]) == 4
    stages = {"s.0": "Stage", "s.0.l": "ModuleList", "s.1": "Stage", "s.1.l": "ModuleList"}
    assert repeated_blocks(stages | layers) == {}


def test_a_tuning_opens_on_its_code_and_explains_its_ties_and_its_scopes(export, command):
    path = export("demo-tuning", "tuning.html")
    page = Page(path)
    assert page.text.index("compiled = torch.compile(model)") < page.text.index("Candidates")
    assert '"modules only" compiles its outermost modules' in page.text
    best, *others = json.loads(command("report", "demo-tuning", "--format", "json")[1])["rows"]
    faster = [row for row in others if (row["speedup_low"] or 0) > 1.02 * best["speedup_high"]]
    assert len(faster) == 2
    for row in faster:
        assert re.match(r"It ties .* measured 4\.\d% faster, but .* differ by 5\.3%", row["reason"])
    # On a phone, each minor column's value stands after its title.
    titles = {value for name, value in page.attributes if name == "data-title"}
    assert {"eager", "compile", "peak"} <= titles
    assert "kind eager inductor change" in page.text, "peak memory says what each row holds"
    assert "head activations 256.00 MiB" in page.text


def test_a_few_gibibytes_do_not_hide_the_smaller_rows():
    sizes = [3 * 2**30, 48 * 2**20, 2**22, 2**21]
    assert list(map(column_format(Kind.BYTES, sizes), sizes[::2])) == ["3072.0 MiB", "4.0 MiB"]
    assert column_format(Kind.BYTES, [3 * 2**30, 2**29])(2**29) == "0.50 GiB"


def test_a_headline_names_the_idle_time_beside_a_gain_and_a_loss(resnet):
    comparison = RunSource(resnet).comparison(cell_of(resnet, "reduce-overhead"))
    rows = parts(comparison)
    idle_us = rows["delta_us"].iloc[-1]
    changes = {"matmul": 1.2 * idle_us, "attention": -0.2 * idle_us}
    rows = rows.iloc[:2].assign(label=list(changes), delta_us=list(changes.values()))
    rows = rows.assign(before_us=-2 * idle_us, after_us=rows["delta_us"] - 2 * idle_us)
    said = sentence(comparison, rows)
    assert re.search("matmul saved .*, less CPU overhead saved .*, and attention lost", said)


def test_a_job_of_several_ranks_lists_them_and_says_whose_figures_follow(export):
    run = staging.finished()
    as_script(run, ranks=2)
    for cell in run.cells():
        shutil.copytree(cell.folder.path, cell.folder.path.with_name("copy"))
        shutil.move(cell.folder.path.with_name("copy"), cell.folder.rank(1).path)
    file = cell_of(run, "inductor").folder.rank(1).timing
    timing = file.read()
    file.write(replace(timing, backend=replace(timing.backend, peak_bytes=7 * 2**20)))
    first = Page(export(run.folder.path, "0.html", "-b", "inductor")).text
    second = Page(export(run.folder.path, "1.html", "-b", "inductor", "-p", "rank=1")).text
    assert "2; the figures are those of rank 0" in first
    assert "2; the figures are those of rank 1" in second
    assert ("peak memory 7.0 MiB" in first, "peak memory 7.0 MiB" in second) == (False, True)
    assert "Ranks inductor. Time per step on each rank" in first
    markdown = export(run.folder.path, "report.md", "-b", "inductor").read_text()
    assert re.findall(r"^\| (\d) \|", markdown, re.MULTILINE) == ["0", "1"]


def test_a_folder_of_traces_has_a_row_for_each_rank(export, tmp_path):
    (folder := tmp_path / "job").mkdir()
    for rank, path in enumerate((staging.EAGER, staging.INDUCTOR)):
        shutil.copy(path, folder / f"rank{rank}.json.gz")
    for name in ("report.html", "report.md"):
        text = export(folder, name).read_text()
        assert text.index("rank0.json.gz") < text.index("rank1.json.gz")
