"""Finding the step, and keeping unlike steps from biasing the speed-up."""

import runpy

import pytest
import torch
from torch import nn

from compiletui.profiling.capture.engine.steps import StepTime
from compiletui.profiling.capture.targets.script.steps import pairing, periods
from compiletui.profiling.capture.targets.script.steps.finder import StepFinder
from compiletui.profiling.records.launch import LaunchFolder
from tests.record.checks import assert_same_losses, outcomes, verdict_row, view, warnings_of
from tests.record.empty_graph import EMPTY_GRAPH
from tests.support import line_of, until, write_file


def optimizers(finder, count):
    made = [torch.optim.SGD([nn.Parameter(torch.zeros(1))]) for _ in range(count)]
    for optimizer in made:
        finder.optimizer_created(optimizer)
    return made


def test_the_step_of_a_gan_ends_with_its_rarer_optimizer():
    finder = StepFinder(None)
    critic, generator = optimizers(finder, 2)
    for _ in range(5):
        finder.optimizer_stepped(critic)
        assert not finder.is_settled
    ends = [finder.optimizer_stepped(each) for each in (generator, *[critic] * 5, generator)]
    assert ends == [True, *[False] * 5, True]
    assert finder.describe(6).startswith("one round of 6 updates up to")
    assert finder.is_settled


def test_an_update_in_parts_ends_one_step_when_the_model_next_runs():
    finder, model = StepFinder(None), nn.Linear(1, 1)
    (optimizer,) = optimizers(finder, 1)

    def iteration(parts):
        begun = [finder.called(model), finder.backward_begins()]
        return begun + [finder.optimizer_stepped(optimizer) for _ in range(parts)]

    assert iteration(3) == [False, False, True, False, False]
    assert not any(iteration(3))
    assert not finder.is_settled
    for parts in (3, 1, 4):
        assert iteration(parts) == [True, False, *[False] * parts]


def test_an_optimizer_whose_gradients_come_unseen_ends_a_step_each_time():
    finder = StepFinder(None)
    (optimizer,) = optimizers(finder, 1)
    assert all(finder.optimizer_stepped(optimizer) for _ in range(5))


def test_an_evaluation_before_training_is_not_the_step():
    finder, model = StepFinder(None), nn.Linear(1, 1)
    (optimizer,) = optimizers(finder, 1)
    with torch.no_grad():
        assert not any(finder.called(model) for _ in range(100))
    assert finder.optimizer_stepped(optimizer)


@pytest.mark.parametrize(
    ("main", "awaits"),
    [
        ("evaluate(); learn()", True),
        ("evaluate(); trainer = Trainer(); trainer.train()", True),
        ("Trainer = None; evaluate(); trainer.fit()", True),
        ("evaluate(); model.train(); scaler.fit()", False),
        ("learn() if not model else evaluate()", False),
        ("evaluate()", False),
    ],
)
def test_an_evaluation_before_any_optimizer_is_told_by_the_code_that_follows(
    tmp_path, main, awaits
):
    script = f"""
        def evaluate():
            with torch.no_grad():
                for _ in range(10):
                    finder.called(model)
            raise SystemExit

        def learn():
            take_step()

        def take_step():
            loss.backward()

        {main}
    """
    write_file(tmp_path / "train.py", script)
    for only_evaluates in (True, False):
        finder = StepFinder(None, only_evaluates)
        with pytest.raises(SystemExit):
            runpy.run_path(tmp_path / "train.py", {"finder": finder, "model": nn.Linear(1, 1)})
        assert finder.awaits_training == (awaits and not only_evaluates)
    finder.backward_begins()
    assert finder.awaits_training == ("Trainer" in main)


@pytest.mark.parametrize(
    ("update", "then", "awaits"),
    [
        ("pass", "trainer = Trainer(); trainer.train()", True),
        ("model.zero_grad()", "torch.optim.SGD(model.parameters())", True),
        ("pass", "AdamW(model.parameters())", True),
        ("pass", "print(model.weight.grad)", False),
        ("model.bias.data -= model.bias.grad", "trainer = Trainer(); trainer.train()", False),
    ],
)
def test_backward_passes_that_train_nothing_are_waited_out(tmp_path, update, then, awaits):
    script = f"""
        from torch.optim import AdamW

        def estimate():
            for _ in range(10):
                finder.called(model)
                finder.backward_begins()
                model(torch.ones(1)).sum().backward()
                {update}
            raise SystemExit

        estimate()
        {then}
    """
    write_file(tmp_path / "train.py", script)
    finder = StepFinder(None)
    with pytest.raises(SystemExit):
        runpy.run_path(tmp_path / "train.py", {"finder": finder, "model": nn.Linear(1, 1)})
    assert finder.awaits_training == awaits


def test_in_inference_the_call_that_recurs_is_the_step():
    finder, encoder, decoder = StepFinder(None), nn.Linear(1, 1), nn.Linear(1, 1)
    begins = [finder.called(each) for each in (encoder, *[decoder] * 4, encoder)]
    assert begins == [False, False, False, True, True, False]


def test_the_worked_example():
    eager = [StepTime(0, False, 10, size=100), StepTime(1, False, 20, size=200)]
    ((before, after),) = pairing.paired(eager, [StepTime(2, True, 9, size=180)])
    assert (before.us, after.us) == (pytest.approx(18), 9)


def test_step_at_finds_a_local_function_and_a_known_speedup_on_varying_batches(
    record_warm, project
):
    write_file(
        project / "serve.py",
        """
        import random, time
        # The work only moves the clock, by far more than a busy machine could.
        worked_ns, real_ns = [0], time.perf_counter_ns
        time.perf_counter_ns = lambda: real_ns() + worked_ns[0]
        @torch.compiler.disable
        def work(rows, compiled):
            worked_ns[0] += rows * 10**8 // (2 if compiled else 1)
        class Net(nn.Linear):
            def forward(self, x):
                work(len(x), torch.compiler.is_compiling())
                return super().forward(x)
        def main():
            model = Net(4, 4)
            def handle(rows, scale=2):
                with torch.inference_mode():
                    return model(torch.ones(rows, 4) * scale)
            while True:
                handle(random.randint(10, 40))
        main()
        """,
    )
    run = record_warm("python -m serve", step_at="serve.py:handle")
    row = verdict_row(run, "dynamo-eager")
    assert run.plan.script.step.startswith("one call of serve.py:handle")
    assert (row["workload"], row["params"], row["check"]) == (
        "serve",
        {"mode": "inference"},
        "passed",
    )
    assert row["speedup"] == pytest.approx(2, rel=0.1)
    assert line_of("serve.py", "super().forward") in set(view(run, "lines").frame["line"])


def test_training_that_follows_an_evaluation_with_a_compiled_step_function(record_warm, project):
    write_file(
        project / "late.py",
        """
        import sys
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        for _ in range(12):
            model(torch.ones(2, 4))
        optimizer = torch.optim.Adam(model.parameters())
        @torch.compile(backend="aot_eager")
        def train_step(x):
            loss = model(x).sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss
        for _ in range(int(sys.argv[-1])):
            print("loss", train_step(torch.randn(2, 4)).item())
        """,
    )
    run = record_warm("python late.py 5000", ["as-written"])
    row = verdict_row(run, "as-written")
    assert "Adam.step()" in run.plan.script.step
    assert (row["params"], row["check"]) == ({"mode": "train"}, "passed")
    assert any("weight after the step" in name for name in view(run, "check").frame["name"])
    assert_same_losses(run, "python late.py")
    assert row["graph_nodes"] > 0
    assert line_of("late.py", ".backward()") in set(view(run, "lines").frame["line"])


EVALUATES_FIRST = """
    import sys
    model = nn.Linear(4, 1)
    with torch.set_grad_enabled("--no-grad" not in sys.argv):
        for _ in range(int(sys.argv[1])):
            model(torch.ones(2, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with torch.no_grad():
        for _ in range(int(sys.argv[2])):
            model(torch.ones(2, 4))
    while "--evaluate" not in sys.argv:
        model(torch.randn(2, 4)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.mark.parametrize(
    ("arguments", "mode"),
    [
        ("30000 0 --no-grad", "train"),
        ("30000 0", "train"),
        ("6 30000", "train"),
        ("0 30000 --evaluate", "inference"),
    ],
)
def test_an_evaluation_of_any_length_is_the_step_only_if_no_training_follows(
    record_warm, project, arguments, mode
):
    write_file(project / "first.py", EVALUATES_FIRST)
    run = record_warm(f"python first.py {arguments}", ["eager"])
    assert outcomes(run) == {"eager": ("ok", None)}
    assert run.plan.cells[0].params == {"mode": mode}


def test_a_recording_that_is_stopped_in_a_first_evaluation_says_so(record_warm, project):
    write_file(project / "first.py", EVALUATES_FIRST)
    run = record_warm(f"python first.py 0 {10**12}", ["eager"], wait=False)
    until(lambda: any(each.awaits_training for each in LaunchFolder.of(run.folder, 0).reports()))
    run.cancel()
    until(lambda: not run.live)
    assert "before the script had begun to train" in outcomes(run)["eager"][1]


def test_a_step_that_a_gradient_scaler_doubled_is_not_profiled():
    def steps(*counts):
        return [StepTime(n, False, 1000.0 * c, call_count=c) for n, c in enumerate(counts)]

    timed = steps(1, 1, 1, 2, 1, 1, 1, 1)
    assert periods.are_typical(steps(1, 1, 1), timed)
    assert not periods.are_typical(steps(1, 1, 2), timed)
    assert periods.are_typical(steps(1, 1, 2), steps(1, 2, 3, 1, 2, 1))


def test_a_compile_call_that_generate_goes_around_is_named_with_its_cure(record_warm, project):
    write_file(
        project / "around.py",
        """
        class Net(nn.Linear):
            def generate(self, x):
                return self(x)
        unused = torch.compile(nn.Linear(4, 4))
        model = torch.compile(Net(4, 4), backend="eager")
        with torch.no_grad():
            while True:
                model.generate(torch.ones(2, 4))
        """,
    )
    run = record_warm("python around.py", ())
    findings = view(run, "findings", "as-written").frame
    (found,) = findings[findings["code"] == "nothing-compiled"].to_dict("records")
    assert found["line"] == line_of("around.py", "torch.compile(Net")
    assert "model.compile()" in found["advice"]
    assert verdict_row(run, "as-written")["check"] == "skipped"


def test_a_closure_that_calls_the_model_several_times_is_inside_one_step(record_warm, project):
    write_file(
        project / "closure.py",
        """
        model = nn.DataParallel(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
        optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=3, max_eval=9)
        def closure():
            optimizer.zero_grad()
            loss = (model(torch.randn(8, 4)) - 1).square().mean()
            loss.backward()
            return loss
        while True:
            optimizer.step(closure)
            # DataParallel does this for each GPU. The copy must run its own call.
            assert model._replicate_for_data_parallel()._compiled_call_impl is None
        """,
    )
    run = record_warm("python closure.py")
    row = verdict_row(run, "dynamo-eager")
    assert "LBFGS.step(), data loading included, with 3 backward passes" in run.plan.script.step
    assert (row["check"], row["graph_nodes"] > 0) == ("passed", True)


def test_replays_of_the_scripts_own_cuda_graph_are_its_steps(record_warm, project):
    write_file(
        project / "graphed.py",
        f"""
        exec({EMPTY_GRAPH!r})
        graph = Graph()
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        optimizer = torch.optim.SGD(model.parameters())
        def step():
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
        for _ in range(5):
            step()
        graph.capture_begin()
        step()
        graph.capture_end()
        while True:
            graph.replay()
        """,
    )
    run = record_warm("python graphed.py", backends=("dynamo-eager", "aot_eager+graph=step"))
    status, error = outcomes(run)["aot_eager+graph=step"]
    assert (status, "part of its own loop" in error) == ("unavailable", True)
    status, error = outcomes(run)["dynamo-eager"]
    assert (status, "CUDA graph" in error) == ("unavailable", True)
    assert outcomes(run)["eager"] == ("ok", None)
    assert "own-cuda-graph" in warnings_of(run)
    assert "SGD.step(), data loading included, with 1 backward pass" in run.plan.script.step
