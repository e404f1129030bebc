"""The analysis of real GPU runs, from the recordings that ship with the package."""

import functools
import gzip
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import compiletui
from compiletui import traces
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.runs import store
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from tests.gpu import record
from tests.support import cell_of, frame_of, recorded

BOTH = ("inductor", "reduce-overhead")
CASES = {
    # name: the recording, the backend, the workload and its parameters
    "resnet": ("resnet18", "inductor", "", {}),
    "replayed resnet": ("resnet18", "reduce-overhead", "", {}),
    "pointwise": ("pointwise", "inductor", "", {}),
    "replayed pointwise": ("pointwise", "reduce-overhead", "", {}),
    "replayed gpt": ("gpt-train", "reduce-overhead", "", {}),
    "in place": ("cuda-graphs", "reduce-overhead", "inplace", {}),
    **{
        f"{lesson}{' fixed' * fixed}": ("lessons", "inductor", lesson, {"fixed": fixed})
        for lesson in ("graph-break", "recompile", "host-sync")
        for fixed in (False, True)
    },
}


@functools.cache
def all_findings(case):
    name, backend, workload, params = CASES[case]
    return frame_of(recorded(name), "findings", backend, workload, **params)


def findings(case, code):
    rows = all_findings(case)
    return rows[rows["code"] == code].to_dict("records")


@pytest.mark.parametrize(
    ("code", "triggers", "spares", "trial"),
    [
        ("host-bound", "resnet", "pointwise", "inductor+graph=step"),
        ("host-sync", "host-sync", "host-sync fixed", None),
        ("graph-break", "graph-break", "graph-break fixed", None),
        ("recompile", "recompile", "recompile fixed", None),
        ("cudagraph-skipped", "in place", "replayed gpt", None),
        ("input-copies", "replayed pointwise", "replayed gpt", "inductor"),
        ("layout-copies", "resnet", "pointwise", "inductor"),
        ("underfilled-grid", "resnet", "pointwise", None),
        ("tf32-off", "graph-break", "resnet", "inductor"),
    ],
)
def test_one_workload_triggers_a_finding_and_another_does_not(code, triggers, spares, trial):
    first, *_ = findings(triggers, code)
    assert first["at_stake_us"] > 0
    assert trial is None or first["try_backend"] == trial
    assert findings(spares, code) == []


def test_a_cuda_graph_leaves_the_same_kernels_underfilled():
    (plain,), (replayed,) = (findings(c, "underfilled-grid") for c in ("resnet", "replayed resnet"))
    assert replayed["message"].split(". ")[0] == plain["message"].split(". ")[0]
    assert "conv" in replayed["message"]
    assert replayed["file"].endswith("resnet.py")
    assert pd.isna([replayed["try_backend"], plain["try_backend"]]).all()


def test_text_columns_stay_text_in_a_view_with_no_rows():
    rows = frame_of(recorded("pointwise"), "findings", "inductor")
    assert rows["message"].str.contains("idle").tolist() == []


def test_a_loss_is_not_worded_as_the_inverse_of_the_speed_up_beside_it():
    run = recorded("resnet18")
    sentence = RunSource(run).cell_view("why", cell_of(run, "aot_eager")).caption
    assert re.match(r"1\.\d\dx slower: CPU overhead lost", sentence)


def test_why_names_a_cuda_graphs_input_copies_and_what_they_take_from_the_gain():
    run = recorded("pointwise")
    view = RunSource(run).cell_view("why", cell_of(run, "reduce-overhead"))
    copies = view.frame.set_index("label").loc["CUDA graph input copies"]
    (finding,) = findings("replayed pointwise", "input-copies")
    assert (copies["before_kernels"], copies["after_kernels"]) == (0, 4)
    assert copies["after_us"] == pytest.approx(finding["at_stake_us"])
    assert view.caption.endswith(f", and CUDA graph input copies lost {copies['after_us']:.1f} us.")
    assert "lost" not in RunSource(run).cell_view("why", cell_of(run, "inductor")).caption


def test_input_copies_do_not_count_against_the_fusions():
    causes = (frame_of(recorded("gpt-train"), "why", backend) for backend in BOTH)
    plain, replayed = (rows.set_index("label")["after_kernels"] for rows in causes)
    assert plain["LayerNorm"] == pytest.approx(replayed["LayerNorm"])
    assert plain["pointwise"] == pytest.approx(replayed["pointwise"])


@pytest.mark.parametrize(("view", "matmul"), [("families", "matrix product"), ("why", "matmul")])
def test_a_kernel_keeps_its_family_inside_a_cuda_graph(view, matmul):
    frames = (frame_of(recorded("resnet18"), view, backend) for backend in BOTH)
    plain, replayed = (rows.set_index("label")["after_kernels"] for rows in frames)
    for family in ("layout conversion", "convolution", matmul):
        assert replayed[family] == plain[family]


def test_findings_and_kernels_see_the_same_families_inside_a_cuda_graph():
    run = recorded("resnet18")
    found, kernels = (frame_of(run, view, "reduce-overhead") for view in ("findings", "kernels"))
    why = frame_of(run, "why", "reduce-overhead").set_index("label")
    stake = found.set_index("code")["at_stake_us"]["layout-copies"]
    listed = kernels["step_us"][kernels["family"] == "layout conversion"].sum()
    assert stake == pytest.approx(listed) == why["after_us"]["layout conversion"]


def test_a_cuda_graph_with_no_labelled_step_is_sorted_by_name(tmp_path):
    copy = shutil.copytree(recorded("resnet18").folder.path, tmp_path / "run")
    run = store.find(str(copy))
    cell_of(run, "reduce-overhead").folder.labelled_trace.unlink()
    assert "convolution" in frame_of(run, "families", "reduce-overhead")["label"].tolist()


def test_a_quiet_gpu_is_not_called_noisy():
    assert findings("pointwise", "noisy") == []


@pytest.mark.parametrize(("code", "words"), [("graph-break", "if "), ("host-sync", ".item()")])
def test_a_lesson_is_taught_at_its_line(code, words):
    (row,) = findings(code, code)
    texts = cell_of(recorded("lessons"), "inductor", code, fixed=False).folder.texts.read()
    assert words in texts.sources[row["file"]].splitlines()[int(row["line"]) - 1]


def test_totals_are_pytorchs_own():
    cells = [cell for run in store.recorded() for cell in run.cells()]
    timed_out = cell_of(recorded("tuning"), "max-autotune")
    assert [cell.folder.path for cell in cells if not cell.profiled] == [timed_out.folder.path]
    for cell in (cell for cell in cells if cell.profiled and not cell.plan.in_script):
        work, theirs = CellProfile(cell).trace.work, cell.folder.profile.read()
        assert len(work) == theirs.device_events > 0
        assert work["dur_ns"].sum() / 1000 == pytest.approx(theirs.device_us, abs=1e-3)


def test_seven_kernels_become_one_near_the_memorys_limit():
    (row,) = frame_of(recorded("pointwise"), "delta", "inductor").to_dict("records")
    assert (row["before_kernels"], row["after_kernels"], row["matched"]) == (7, 1, True)
    (kernel,) = frame_of(recorded("pointwise"), "headroom", "inductor").to_dict("records")
    assert kernel["bytes"] == 5 * 2**24 * 4
    assert 0.85 < kernel["of_limit"] < 1.1


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize("name", ["resnet18", "gpt-train"])
def test_the_sides_are_matched_in_fine_rows_that_add_up(name, backend):
    run = recorded(name)
    rows = frame_of(run, "delta", backend)
    for side, cell in (("before_us", "eager"), ("after_us", backend)):
        total = frame_of(run, "kernels", cell)["step_us"].sum()
        assert rows[side].sum() == pytest.approx(total, rel=1e-3)
        assert rows[side][rows["matched"]].sum() >= 0.95 * total
        assert rows[side].max() <= 0.2 * total


def test_a_deep_transformer_folds_into_a_row_for_each_part_of_a_block():
    run = recorded("gpt-deep")
    delta, folded = (frame_of(run, view, "inductor") for view in ("delta", "folded"))
    assert delta["matched"].all()
    assert folded["after_us"].sum() == pytest.approx(delta["after_us"].sum())
    repeats = folded.set_index("module")["repeats"]
    assert repeats[["blocks.*.attention.qkv", "blocks.*.mlp.down"]].tolist() == [12, 12]


def test_the_recorded_tuning_has_a_winner_that_was_checked_and_timed_again():
    best = RunSource(recorded("tuning")).view("tuning", Selection()).frame.iloc[0]
    assert (best["winner"], best["check"], best["repeats"]) == (True, "passed", 1)
    assert "torch.compile(model)" in best["code"]


@pytest.mark.parametrize("backend", BOTH)
def test_each_convolution_is_on_its_own_module(backend):
    rows = frame_of(recorded("resnet18"), "delta", backend)
    convolutions = rows[rows["label"].str.endswith(": conv2d")]
    assert convolutions["module"].nunique() == len(convolutions) == 20
    assert (convolutions[["before_kernels", "after_kernels"]] >= 1).all(axis=None)


@pytest.mark.parametrize("backend", BOTH)
def test_a_weights_layout_copy_is_on_its_convolution_and_not_on_the_norm_before(backend):
    rows = frame_of(recorded("resnet18"), "delta", backend)
    copying = rows[rows["after_names"].str.contains("layout copy")]
    assert copying["module"].str.contains(r"conv[12]$").all()
    assert backend != "inductor" or len(copying) == 17
    norms = rows[rows["label"].str.contains("batch_norm")]
    assert norms["after_kernels"].tolist() == [1] * 17
    assert findings("resnet", "slower-fusion") == []


def test_convolutions_that_autotuning_made_slower_are_one_finding():
    """In this recording, max-autotune's GPU time is 518 us, and reduce-overhead's was 278."""
    run = store.find(str(Path(__file__).with_name("autotuned")))
    rows = frame_of(run, "findings", "max-autotune").set_index("code")
    (finding,) = rows.loc[["slower-fusion"]].to_dict("records")
    delta = frame_of(run, "delta", "max-autotune")
    chosen = delta[delta["after_names"].str.contains(r"(?:^|, )convolution #\d+ \(Triton\)")]
    assert len(chosen) == 7
    assert finding["message"].startswith("Autotuning chose a slower kernel for 7 convolutions")
    assert finding["at_stake_us"] == pytest.approx(chosen["delta_us"].sum())
    assert finding["try_backend"] == "max-autotune+max_autotune_conv_backends=ATEN"
    assert "autotuning" not in rows.loc["underfilled-grid", "advice"]


@pytest.mark.parametrize(
    ("name", "view", "columns"),
    [
        ("loader", "advice", {"code": "data-wait", "line": 41}),
        ("patch", "patch", {"name": "workers", "line": 36}),
        ("lost-clipping", "versions", {"check": "failed", "first_difference": "gradient"}),
        ("watched", "findings", {"code": "memory-growth", "line": 50}),
    ],
)
def test_each_demo_of_a_job_begins_with_its_point(name, view, columns):
    first = compiletui.open(f"demo-{name}").view(view).iloc[0]
    assert first[list(columns)].to_dict() == columns


def test_the_demos_patch_applies_to_its_script_and_has_a_report_and_a_profile(command, tmp_path):
    shutil.copy(record.demo.HERE / "train.py", tmp_path)
    for name in ("faster.patch", "report.html"):
        assert command("export", "demo-patch", "-o", str(tmp_path / name))[0] == 0
    subprocess.run(["git", "apply", "faster.patch"], cwd=tmp_path, check=True)
    assert "num_workers=16" in (tmp_path / "train.py").read_text()
    assert not compiletui.open("demo-patch").view("breakdown").empty


@pytest.mark.parametrize(("verb", "name"), [("tune", "demo-patch"), ("run", "demo-loader")])
def test_a_demo_never_runs_the_users_script_of_the_same_name(command, verb, name):
    code, _, error = command(verb, "--resume", name, "--trust")
    assert code == 2
    assert "made on another machine" in error


def test_no_recording_warns_of_a_lost_kernel_or_a_stranger():
    for run in store.recorded():
        assert record.disturbances(run) == []


def test_a_run_on_a_throttled_card_is_unfit_to_ship(tmp_path):
    run = Run(shutil.copytree(recorded("pointwise").folder.path, tmp_path / "run"))
    state = cell_of(run, "inductor").folder.state
    state.write(replace(state.read(), warnings=(Notice("throttled", "it ran at 345 MHz"),)))
    (found,) = record.disturbances(run)
    assert found.endswith("on inductor: it ran at 345 MHz")


@pytest.mark.parametrize(
    ("path", "shipped"),
    [
        (record.CHECKOUT / "profiling/runs/run.py", "compiletui/profiling/runs/run.py"),
        (record.CHECKOUT / "compiletui/errors.py", "compiletui/errors.py"),
        ("/opt/venv/lib/python3.12/site-packages/torch/nn/init.py", "torch/nn/init.py"),
        (record.demo.HERE / "train.py", "train.py"),
        ("/tmp/cache/kernels/73/c73.py", "c73.py"),
    ],
    ids=["beside the package", "in the package", "installed", "a demo's script", "temporary"],
)
def test_a_traceback_is_shipped_without_the_machines_folders(path, shipped):
    assert record.without_machine(f'File "{path}"') == f'File "{shipped}"'


def test_the_recordings_are_small_and_name_no_machine():
    files = record.recorded_files(Path(traces.__file__).parent)
    assert len(files) > 100
    assert sum(file.stat().st_size for file in files) < record.MOST_BYTES
    for file in files:
        text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert not re.search(rb"host_name|site-packages|(?<![\w.])/(tmp|home|opt|usr|root)/", text)
