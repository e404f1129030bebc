"""What a user reads about a tuning, and what the command refuses."""

import json
import shutil
from dataclasses import replace

import pytest

import compiletui
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.compilation import Compilation, ModuleGroup, Scope
from compiletui.profiling.records.measurements import Samples, Timing
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.patches.search import OfferedEdit
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.tuning.request import goal_of, parse_budget, parse_edits, parse_size
from compiletui.profiling.tuning.standings import Standings
from tests.support import recorded
from tests.tuning.staged_edits import FUSED, WORKERS, StagedEdits
from tests.tuning.staging import StagedTuning

GIB = 2**30


@pytest.fixture
def report(command):
    def report(tuning, *more):
        code, out, _ = command("report", tuning.run.folder.path, "--format", "json", *more)
        assert code == 0
        printed = json.loads(out)
        return printed["rows"], [warning["code"] for warning in printed["warnings"]]

    return report


@pytest.mark.parametrize(
    ("eager_idle", "idle", "winner", "speedup"),
    [
        (0.8, 0.1, "max-autotune", 1000 / 90),
        (0.22, 0.03, "max-autotune", 1000 / 90),
        # Both sides wait for the host, or neither does, so alternation has cancelled the drift.
        (0.8, 0.7, "reduce-overhead", 14),
        (0.05, 0.01, "reduce-overhead", 14),
        (None, None, "reduce-overhead", 14),
    ],
)
def test_a_slow_host_does_not_lift_a_gpu_bound_candidate(report, eager_idle, idle, winner, speedup):
    tuning = (
        StagedTuning(eager_idle=eager_idle)
        .add("reduce-overhead", 1400 / 100, idle=idle, eager_us=1400)
        .add("max-autotune", 900 / 90, idle=idle, eager_us=900)
    )
    rows, _ = report(tuning)
    assert (rows[0]["backend"], rows[0]["speedup"]) == (winner, pytest.approx(speedup))
    steps = {row["backend"]: row["wall_us"] for row in rows}
    assert steps == pytest.approx({"eager": 1000, "reduce-overhead": 100, "max-autotune": 90})
    for row in rows:
        assert row["speedup"] == pytest.approx(row["eager_wall_us"] / row["wall_us"])
    (graphed,) = (row for row in rows if row["backend"] == "reduce-overhead")
    assert graphed["speedup_high"] == pytest.approx(14), "the interval holds the paired figure"


def test_a_disturbed_baseline_does_not_lift_the_only_candidate(report):
    tuning = StagedTuning(eager_idle=0.6).add("inductor", 1.25, idle=0.02, eager_us=400)
    rows, _ = report(tuning)
    assert rows[0]["speedup"] == pytest.approx(1.25)


def test_on_a_shared_gpu_only_the_paired_speed_up_counts(report):
    shared = (Notice("gpu-shared", "1 other process was on the GPU during timing"),)
    tuning = StagedTuning(eager_idle=0.6).add("cudagraphs", 1.01, idle=0.5)
    rows, _ = report(tuning.add("inductor", 1.25, idle=0.02, eager_us=400, warnings=shared))
    assert rows[0]["speedup"] == pytest.approx(1.25)


def test_a_winner_that_a_slow_eager_may_have_lifted_is_called_uncertain(report):
    tuning = (
        StagedTuning(eager_idle=0.07)
        .add("reduce-overhead", 1400 / 700, again=1400 / 700, idle=0.02, eager_us=1400)
        .add("max-autotune", 1000 / 600, idle=0.02)
    )
    (best, other, _), warnings = report(tuning)
    assert (best["backend"], warnings) == ("reduce-overhead", ["ranking-uncertain"])
    assert other["reason"].startswith(
        "It would win by step time, but not by speed-up: its step took 600.0 us and the best's "
        "700.0 us, while eager took 1.00 ms and 1.40 ms beside them."
    )


@pytest.mark.parametrize(
    ("idle", "eager_us", "reason"),
    [
        (0.07, 1200, "It ties with the best by speed-up only: its step took 750.0 us"),
        (0.07, 1000, "Within noise of the best"),
        # A CPU-bound candidate slows down with the host, as eager does.
        (0.5, 1200, "Within noise of the best"),
    ],
)
def test_a_longer_step_is_not_called_noise_because_eager_slowed_too(report, idle, eager_us, reason):
    tuning = (
        StagedTuning(eager_idle=0.07)
        .add("reduce-overhead", 1.6, again=1.6, idle=0.02)
        .add("max-autotune", 1.6, idle=idle, eager_us=eager_us)
    )
    (best, other, _), warnings = report(tuning)
    assert (best["backend"], warnings) == ("reduce-overhead", [])
    assert other["reason"].startswith(reason)


@pytest.mark.parametrize(
    ("goal", "facts"),
    [
        ({}, {"idle": 0.5}),
        ({}, {"idle": None}),
        ({}, {"idle": 0.02, "status": Status.WRONG, "error": "output differs"}),
        ({"max_memory_bytes": 2 * GIB}, {"idle": 0.02, "peak": 3 * GIB}),
        ({"steps": 100_000}, {"idle": 0.02, "compile_s": 30.0}),
    ],
)
def test_a_shorter_step_casts_no_doubt_if_it_could_not_win(report, goal, facts):
    tuning = (
        StagedTuning(eager_idle=0.07, **goal)
        .add("reduce-overhead", 1400 / 700, again=1400 / 700, idle=0.02, eager_us=1400)
        .add("max-autotune", 1000 / 600, **facts)
    )
    rows, warnings = report(tuning)
    assert (rows[0]["backend"], warnings) == ("reduce-overhead", [])


@pytest.mark.parametrize(("allow", "winner"), [((), "inductor"), (("freezing",), "openvino")])
def test_a_backend_found_to_keep_its_weights_wins_only_if_that_is_allowed(allow, winner, report):
    tuning = StagedTuning(allow=allow).add("inductor", 1.5, again=1.5)
    rows, _ = report(tuning.add("openvino", 3.0, again=3.0, frozen=True))
    assert rows[0]["backend"] == winner


def test_each_row_says_why_it_was_tried_and_why_it_lost(report):
    tuning = (
        StagedTuning(max_memory_bytes=2 * GIB)
        .add("inductor", 1.06, why="it is what plain torch.compile does")
        .add("inductor", 1.6, fused=True, again=1.59)
        .add("max-autotune", 1.6, fused=True, again=1.6)
        .add("reduce-overhead", 2.0, peak=3 * GIB)
        .add("onnxruntime", 2.0, peak=None)
        .add("cudagraphs", 3.0, status=Status.WRONG, error="output differs")
        .add("tensorrt", status=Status.TIMEOUT, error="no result after 90 s, while compiling")
        .add("aot_eager", 0.8)
        .add("inductor+dynamic=true", 2.5, unchecked="the check ran out of GPU memory")
    )
    rows, warnings = report(tuning)
    best, *losers = rows
    assert (best["winner"], best["backend"], best["params"]["optimizer"]) == (
        True,
        "inductor",
        "adamw-fused",
    )
    assert (best["speedup"], best["first_speedup"]) == pytest.approx((1.59, 1.6))
    assert "torch.optim.AdamW(model.parameters(), fused=True)" in best["code"]
    assert not any(row["winner"] or row["code"] for row in losers)
    assert {row["backend"]: row["reason"].partition(". Tried")[0] for row in losers} == {
        "eager": "The baseline.",
        "inductor": "The best is 1.50x as fast",
        "max-autotune": "Within noise of the best, which is simpler",
        "reduce-overhead": "It needs 3.0 GiB of memory, over the limit of 2.0 GiB",
        "onnxruntime": "Its memory could not be measured, so may be over --max-memory",
        "cudagraphs": "Wrong: output differs",
        "tensorrt": "Timeout: no result after 90 s, while compiling; "
        "a larger budget would give it longer",
        "aot_eager": "1.25x slower than eager",
        "inductor+dynamic=true": "Not verified, so it cannot win: the check ran out of GPU memory",
    }
    by_backend = {row["backend"]: row for row in losers}
    assert by_backend["inductor"]["reason"].endswith("because it is what plain torch.compile does.")
    assert by_backend["cudagraphs"]["speedup"] is None
    assert warnings == ["unverified-candidate"]


def test_eager_does_not_win_because_memory_is_unknown(report):
    rows, warnings = report(StagedTuning(eager_peak=None, max_memory_bytes=GIB))
    assert [(row["winner"], row["code"]) for row in rows] == [(False, None)]
    assert warnings == ["memory-unknown"]


def test_a_tuning_whose_process_was_killed_shows_its_best_so_far(report):
    tuning = StagedTuning(TuningStage.SEARCHING).add("inductor", 1.3)
    rows, warnings = report(tuning.add("reduce-overhead", status=Status.RUNNING))
    assert [(row["backend"], row["status"], row["winner"]) for row in rows] == [
        ("inductor", "ok", True),
        ("eager", "ok", False),
        ("reduce-overhead", "cancelled", False),
    ]
    assert warnings == ["tuning-incomplete", "not-retimed"]


def test_with_few_steps_a_faster_step_does_not_repay_its_compile(report):
    rows, _ = report(StagedTuning(steps=5000).add("inductor", 2.0, compile_s=10.0))
    assert [(row["backend"], row["total_s"]) for row in rows] == [
        ("eager", pytest.approx(5)),
        ("inductor", pytest.approx(12.5)),
    ]
    assert rows[1]["reason"].startswith("5,000 steps would not repay its compile time")


def test_a_damaged_cell_cannot_win(report):
    tuning = StagedTuning().add("inductor", 1.3, again=1.3).add("reduce-overhead", 2.0)
    tuning.run.cells()[-1].folder.check.path.write_text("{")
    rows, _ = report(tuning)
    assert rows[0]["backend"] == "inductor"
    assert "check.json is damaged" in rows[-1]["reason"]


def test_a_cells_view_is_the_winners_unless_another_is_chosen():
    tuning = StagedTuning().add("inductor", 1.2).add("reduce-overhead", 1.5, fused=True)
    results = compiletui.open(tuning.run.folder.path)
    assert "reduce-overhead" in results.view("snippet")["code"][0]
    assert "reduce-overhead" not in results.view("snippet", backend="inductor")["code"][0]
    assert results.view("summary")["speedup"].tolist() == pytest.approx([1, 1.2, 1.5])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name one workload, or give a command after --"),
        ("mlp -- python train.py", "name one workload, or give a command after --"),
        ("python train.py", "put -- before a command"),
        ("pointwise --budget 0", "--budget must be"),
        ("pointwise --budget nan", "--budget must be"),
        ("pointwise --budget 5m", "--budget must be a number of seconds above 0, not '5m'"),
        ("pointwise --steps 0", "--steps must be at least 1"),
        ("pointwise --steps 1,5", "--steps takes a whole number, not '1,5'"),
        ("pointwise -p n=1,2", "one value of n"),
        ("pointwise --allow int8", "choose from tf32, bfloat16, float16"),
        ("pointwise --max-memory 40", "write 40GiB"),
        ("pointwise --max-memory lots", "such as 40GiB"),
        ("pointwis", "pointwis"),
        ("--train -- python train.py", "takes no -p or --train"),
        ("--without workers -- python train.py", "needs --resume"),
        ("-- no-such-program", "command not found"),
        ("--resume last --steps 5", "takes only --budget"),
        ("--resume nothing", "no such run"),
        (f"--resume {recorded('pointwise').plan.id}", "is not a tuning"),
    ],
)
def test_a_bad_request_names_its_cause_and_saves_nothing(arguments, cause, command, home):
    code, out, error = command("tune", *arguments.split())
    assert (code, out) == (2, "")
    assert cause in error
    assert not list(home.glob("runs/*"))


def test_the_edits_to_leave_out_are_whole_names():
    typed = ["workers", "cuda-graph, compile:model"]
    assert parse_edits(typed) == ("workers", "cuda-graph", "compile:model")
    assert (parse_edits([""]), parse_edits(None)) == ((), None)


def test_resuming_another_persons_tuning_needs_trust(command, tmp_path):
    run = StagedTuning().run
    run.folder.plan.write(replace(run.plan, python=str(tmp_path / "their-python")))
    shutil.copytree(run.folder.path, tmp_path / "theirs")
    code, _, error = command("tune", "--resume", tmp_path / "theirs")
    assert code == 2
    assert "--trust" in error


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("40GiB", 40 * GIB),
        (" 40 g ", 40 * GIB),
        ("40GB", 40 * 10**9),
        ("1.5Mi", 3 * 2**19),
        ("512B", 512),
        ("1000000", 10**6),
    ],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["5000", "5,000", "5_000", "5e3", " 5000 "])
def test_steps_are_read_as_people_type_them(text):
    assert goal_of((), None, text).steps == 5000


def test_compiling_is_said_to_gain_nothing_only_where_that_was_measured():
    staged = StagedTuning().add("inductor", 2.0).add("reduce-overhead", 1.0)
    staged.add("max-autotune", 2.0, status=Status.WRONG, error="the outputs differ")
    source = RunSource(staged.run)
    endings = [
        source.view("compile", Selection(backends=(backend,))).caption.split("; ")[-1]
        for backend in ("inductor", "reduce-overhead", "max-autotune")
    ]
    assert endings == [
        "breaks even after 20,000 steps",
        "no measurable gain to repay it",
        "Compiled in 10.0 s with your kernel cache",
    ]


def test_a_budget_may_have_its_unit():
    assert parse_budget("90s") == parse_budget("90") == 90


def test_a_compiled_module_outside_the_main_model_keeps_its_roots_name():
    run = StagedTuning().add("inductor+scope=model", 1.5).run
    groups = ModuleGroup("", "Block", ("layers.0",)), ModuleGroup("Critic", "Critic", ("",))
    run.cells()[-1].folder.compilation.write(Compilation(0.1, 10.0, scope=Scope(groups)))
    assert Standings(run).entries[-1].result.compiled_paths == ("layers.0", "Critic")


def answer_of(tuning):
    """The headline, and the code that the `snippet` view and the winner's row agree on."""
    source = RunSource(tuning.run)
    view, snippet = (source.view(name, Selection()) for name in ("tuning", "snippet"))
    assert snippet.frame["code"][0] == view.frame["code"][0]
    return view.caption, view.frame["code"][0]


@pytest.mark.parametrize(
    ("stage", "candidates", "words"),
    [
        (TuningStage.OUT_OF_TIME, [], "the budget ran out, and no candidate was measured"),
        (TuningStage.OUT_OF_TIME, [0.9], "the 1 candidate measured did not beat eager"),
        (TuningStage.COMPLETE, [None, None], "2 candidates ran out of time"),
        (TuningStage.COMPLETE, [0.9, None], "1 candidate ran out of time"),
    ],
)
def test_a_tuning_that_ran_out_of_time_has_no_answer(stage, candidates, words):
    tuning = StagedTuning(stage)
    for backend, speedup in zip(("inductor", "reduce-overhead"), candidates, strict=False):
        tuning.add(backend, speedup, status=Status.OK if speedup else Status.TIMEOUT)
    for text in answer_of(tuning):
        assert "The answer is unknown" in text
        assert words in text
        assert f"tune --resume {tuning.run.plan.id} --budget 600" in text


def test_a_script_that_was_never_compiled_lacks_time_however_noisy_its_other_trials_were():
    staged = StagedEdits(TuningStage.OUT_OF_TIME).add((WORKERS,), (100, 100))
    noisy = Samples((70_000, 130_000) * 3, 10)
    after = Run(staged.run.folder.trial(0).path).cells()[1].folder
    after.timing.write(Timing(Samples((100_000,) * 6, 10), noisy))
    assert "too noisy" in answer_of(staged)[0]
    search = staged.run.folder.patches.read()
    compiling = OfferedEdit("compile:model", "the model compiled", backend="inductor")
    staged.run.folder.patches.write(replace(search, offered=(*search.offered, compiling)))
    assert "the budget ran out before compiling could be measured" in answer_of(staged)[0]


def test_an_edit_is_not_said_to_be_on_top_of_the_one_that_it_replaces():
    staged = StagedEdits().add((FUSED, "workers:2"), (100, 70))
    staged.add((FUSED, WORKERS), (70, 40), base=(FUSED, "workers:2"))
    names = RunSource(staged.run).view("tuning", Selection()).frame["candidate"]
    assert "more workers, on top of 1 edit" in set(names)


def test_the_budget_that_is_asked_for_lets_the_slowest_compile_be_tried_again():
    tuning = StagedTuning(TuningStage.OUT_OF_TIME).add("inductor", status=Status.TIMEOUT)
    saved = tuning.run.folder.tuning.read()
    trials = (saved.trials[0], replace(saved.trials[1], preparing_s=200))
    tuning.run.folder.tuning.write(replace(saved, trials=trials))
    assert "--budget 1000" in answer_of(tuning)[0]


def test_eager_is_the_answer_only_over_candidates_that_were_measured():
    failed = StagedTuning().add("inductor", status=Status.FAILED)
    assert answer_of(failed)[0] == "The answer is unknown: no candidate could be measured."
    assert answer_of(failed.add("reduce-overhead", 0.5))[0] == "Best: eager"


@pytest.mark.parametrize(
    ("speedup", "status", "first_line"),
    [
        (0.5, Status.OK, "# This measured 2.00x slower than eager."),
        (1.0, Status.OK, "# This measured no faster than eager, beyond noise."),
        (2.0, Status.WRONG, "# Do not use this: its results differ from eager's."),
        (2.0, Status.OK, "import torch"),
    ],
)
def test_a_snippet_says_what_speaks_against_it(speedup, status, first_line):
    run = StagedTuning().add("inductor", speedup, status=status).run
    for _ in ("as a tuning", "as a plain run"):
        view = RunSource(run).view("snippet", Selection(backends=("inductor",)))
        assert view.frame["code"][0].splitlines()[0] == first_line
        run.folder.tuning.path.unlink(missing_ok=True)
