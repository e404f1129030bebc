"""Real tunings of tiny models, with a compiler that takes no time."""

import contextlib
import gzip
import re
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import compiletui
from compiletui.profiling.profiles.run import ProfileCache, RunProfiles
from compiletui.profiling.records.tuning import Goal, Tuning
from compiletui.profiling.runs.run import Run
from compiletui.profiling.tuning import evidence, opening, starting
from compiletui.profiling.tuning.request import TuneRequest
from compiletui.profiling.tuning.search import moves, schedule
from compiletui.profiling.tuning.search.recipe import STEP_GRAPH
from compiletui.profiling.tuning.tuner import Tuner
from tests.support import cell_of, recorded, until, write_file

MODELS = Path(__file__).with_name("models.py")
QUICK = {"compiler": "aot_eager", "timing_s": 0.15}


def request_for(name, fault=None, **more):
    params = {"threads": ("1",)} | ({"fault": (fault,)} if fault else {})
    return TuneRequest(f"{MODELS}:{name}", params=params, device="cpu", **QUICK, **more)


@pytest.fixture
def tune(runner, monkeypatch):
    """Tunes in this process with the tests' own runner, which saves an import of torch."""
    monkeypatch.setattr(opening, "Runner", lambda _: contextlib.nullcontext(runner))
    runner.probe()

    def tune(request, meanwhile=lambda _: None, in_place=False):
        with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
            session = opening.open_session(
                starting.TunerOrder(request, time.time(), in_place), stack
            )
            searching = pool.submit(Tuner(session).run)
            meanwhile(session.run)
            searching.result()
        return session.run

    return tune


def finished(run):
    """Each candidate's row by its backend, the winner first."""
    until(lambda: not run.live)
    rows = compiletui.open(run.folder.path).view("tuning").to_dict("records")
    assert [row["winner"] for row in rows] == [True] + [False] * (len(rows) - 1)
    return {row["candidate"]: row for row in rows}


def test_the_fastest_candidate_is_wrong_so_its_wrong_part_is_left_out(tune):
    run = tune(request_for("wrong_part"))
    rows = finished(run)
    wrong, best = rows["aot_eager"], rows["aot_eager, without Scale"]
    summary = compiletui.open(run.folder.path).view("summary").set_index("backend")
    assert summary["wall_us"].idxmin() == "aot_eager"
    assert (wrong["status"], wrong["winner"]) == ("wrong", False)
    assert (best["winner"], best["check"]) == (True, "passed")
    assert best["repeats"] >= 1
    assert best["speedup"] > 1.5
    assert "torch.compiler.disable" in best["code"]
    assert "compiletui" not in best["code"]


def test_a_finalist_loads_the_graphs_that_the_search_compiled(tune, tmp_path, monkeypatch):
    monkeypatch.setattr(moves, "of_compiler", lambda *_: [])
    monkeypatch.setattr(moves, "other_backends", lambda _: [])
    # No other test, and no earlier run of this one, shares its cache entries.
    tag = f"torch.compiler.config.cache_key_tag = '{uuid.uuid4()}'"
    file = write_file(tmp_path / "model.py", f"{MODELS.read_text()}\n{tag}\n")
    run = tune(replace(request_for("matmul"), workload=f"{file}:matmul", compiler="inductor"))
    (finalist,) = Run(run.folder.final(0).path).cells()
    assert cell_of(run, "inductor").compilation.cached_graphs == 0
    assert finalist.compilation.cached_graphs == 1


@pytest.mark.parametrize("model", ["shrinking", "growing"])
def test_blocks_that_fail_with_dynamic_shapes_are_tried_with_static_ones(tune, model):
    run = tune(request_for(model))
    rows = finished(run)
    error = cell_of(run, "aot_eager+scope=blocks").state.error
    assert "it needs a static size" in error
    assert "+dynamic=false prevents" in error
    assert rows["aot_eager, blocks, dynamic=false"]["status"] == "ok"


def test_eager_wins_when_compiling_is_slower(tune):
    rows = finished(tune(request_for("slower_compiled")))
    assert rows["eager"]["winner"]
    assert "slower than eager" in rows["aot_eager"]["reason"]
    assert "torch.compile" not in rows["eager"]["code"]


def test_a_candidate_over_the_memory_limit_loses_to_a_slower_one(tune):
    rows = finished(tune(request_for("with_head", "memory", goal=Goal(max_memory_bytes=2**20))))
    assert rows["aot_eager, blocks"]["winner"]
    assert rows["aot_eager"]["speedup"] > rows["aot_eager, blocks"]["speedup"]
    assert "over the limit of 1.0 MiB" in rows["aot_eager"]["reason"]


def test_stopping_keeps_the_best_and_on_resuming_a_hang_times_out(tune, runner, monkeypatch):
    def stop_at_the_hang(run):
        until(lambda: [cell.state.phase for cell in run.cells()][2:] == ["compiling"])
        run.cancel()

    # One candidate at a time, so that the blocks have been measured before the hang begins.
    monkeypatch.setattr(evidence, "_MOST_SIDE_BY_SIDE", 1)
    run = tune(request_for("with_head", "hang"), stop_at_the_hang)
    rows = finished(run)
    assert (rows["aot_eager"]["status"], rows["aot_eager, blocks"]["winner"]) == ("cancelled", True)

    monkeypatch.setattr(schedule, "_limit_s", lambda *_: 3.0)
    rows = finished(tune(TuneRequest(resume=str(run.folder.path))))
    assert rows["aot_eager"]["status"] == "timeout"
    assert (rows["aot_eager, blocks"]["winner"], rows["aot_eager, blocks"]["repeats"] > 0) == (
        True,
        True,
    )


def test_a_fused_optimizer_is_measured_against_the_users_own_and_can_be_explained(tune):
    def stop_when_it_is_measured(run):
        until(
            lambda: (
                any(c.plan.baseline and c.state.status.finished for c in run.cells())
                or not run.live
            )
        )
        run.cancel()

    request = request_for("attention")
    request.params.update(mode=("train",), optimizer=("adamw",))
    run = tune(request, stop_when_it_is_measured)
    fused = next(
        row
        for name, row in finished(run).items()
        if "fused AdamW" in name and row["status"] == "ok"
    )
    assert fused["check"] == "passed"
    chosen = {"backend": fused["backend"], "params": fused["params"]}
    delta = compiletui.open(run.folder.path).view("delta", **chosen)
    assert "_fused_adamw_" in str(delta["after_names"].tolist())
    assert "_fused_adamw_" not in str(delta["before_names"].tolist())


@pytest.mark.parametrize(("name", "kinds"), [("gpt-train", 1), ("resnet18", 7)])
def test_eagers_profile_gives_the_kinds_of_block_and_a_plan(name, kinds):
    """Of ResNet-18's eight blocks, only the first two are alike."""
    profiles = RunProfiles(ProfileCache(recorded(name)))
    subject = evidence.subject_of(profiles, Tuning(300, 0.0, Goal()))
    assert len(subject.block_kinds) == kinds
    hints = evidence.diagnose(profiles, profiles.cells[0], subject).hints
    assert {STEP_GRAPH: "step"} in [hint.change for hint in hints if hint.is_planned]


def test_a_workload_that_fails_ends_the_tuning_with_its_error(tune):
    view = compiletui.open(tune(request_for("broken")).folder.path).view("tuning")
    (warning,) = view.attrs["warnings"]
    assert warning["code"] == "tuning-failed"
    assert "the checkpoint is missing" in warning["message"]


def test_a_command_ends_on_a_patch_and_its_secrets_stay_out_of_the_run(
    command, tmp_path, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    script = write_file(
        tmp_path / "train.py",
        """
        import sys, time
        assert sys.argv[1:] == ["--token", "hunter2-" + "secret"]

        class Net(nn.Linear):
            def forward(self, x):
                if not torch.compiler.is_compiling():
                    time.sleep(0.03)
                return super().forward(x).sum()

        model = Net(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), 0.01, fused=True)
        API_KEY = "swordfish-swordfish"
        while True:
            model(torch.randn(4, 8)).backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    )
    written, words = script.read_text(), (sys.executable, "train.py", "--token", "hunter2-secret")
    run = starting.start(TuneRequest(command=words, budget_s=3000, **QUICK))
    # As after a dropped connection, this follows the tuning that is still going on.
    code, out, error = command("tune", "--resume", "last")
    assert code == 0, error
    assert out.startswith("Best: a patch. "), out
    assert "Trains the same over 30 steps" in " ".join(out.split())
    assert "with this patch the job first compiles" in error
    assert re.search(r"run \d of the check is the", error)
    assert "a step is one iteration up to SGD.step()" in error
    assert '+@torch.compile(backend="aot_eager", dynamic=False)' in out
    assert run.folder.tuning_log.read_text() == ""
    assert script.read_text() == written
    for path in (path for path in run.folder.path.rglob("*") if path.is_file()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not re.search(b"hunter2-secret|swordfish", content), path

    results = compiletui.open(run.folder.path)
    assert results.view("patch")["name"].tolist() == ["compile:model"]
    assert results.view("versions")["check"].tolist() == ["passed"]
    assert command("export", "last", "-o", "faster.patch")[0] == 0
    subprocess.run(["git", "apply", "faster.patch"], check=True)
    assert "@torch.compile" in script.read_text()
    code, _, error = command("export", "last", "-o", "again.patch")
    assert (code, "have changed" in error) == (2, True)


@pytest.mark.usefixtures("warm")
def test_a_wave_of_a_scripts_candidates_shares_one_launch(tune, tmp_path, monkeypatch):
    script = write_file(
        tmp_path / "train.py",
        """
        import time
        print("launched")
        model = nn.Linear(8, 8)
        optimizer = torch.optim.AdamW(model.parameters())
        while True:
            time.sleep(0.03)  # A phase gets time only if it lasts until the supervisor next looks.
            model(torch.randn(4, 8)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    )
    waves, next_action = [], schedule.next_action

    def two_waves(*knowledge):
        waves.append(next_action(*knowledge))
        return waves[-1] if len(waves) <= 2 else schedule.End(is_complete=False)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(schedule, "next_action", two_waves)
    request = TuneRequest(command=(sys.executable, str(script)), budget_s=900, **QUICK)
    run = tune(request, in_place=True)  # With no scratch layer no edit is tried, only backends.
    _, *candidates = run.cells()
    assert len(candidates) == len(waves[1].proposals) > 1
    assert run.output().count("launched") == 2
    assert {(cell.state.status, cell.check.outcome) for cell in candidates} == {("ok", "passed")}
    fused = [cell.plan.changed_params != {} for cell in candidates]
    profiles = (gzip.decompress(cell.folder.trace.read_bytes()) for cell in candidates)
    assert [b"_fused_adamw" in profile for profile in profiles] == fused
    assert set(fused) == {False, True}
    assert all(trial.preparing_s and trial.measuring_s for trial in run.folder.tuning.read().trials)
