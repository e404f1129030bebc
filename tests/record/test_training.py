"""Recording ordinary training scripts, with real processes."""

import gzip
import json

import compiletui
from compiletui.profiling.runs import recording, store
from tests.record.checks import (
    assert_same_losses,
    assert_stopped_cleanly,
    outcomes,
    verdict_row,
    view,
)
from tests.support import cell_of, line_of, until, write_file


def test_a_script_is_measured_undisturbed_and_then_stopped(
    project, command, monkeypatch, warm_python
):
    (project / "site").mkdir()
    (project / "site/sitecustomize.py").write_text("print('my own sitecustomize')")
    monkeypatch.setenv("PYTHONPATH", str(project / "site"))
    script = "loop.py --accumulate 2 --optimizers 2 --hf-token s3cr3t-value"
    wrapper = f"trap 'echo bad > checkpoint' EXIT TERM; python {script}; echo bad > checkpoint"
    code, out, err = command(
        "record", "-b", "aot_eager", "--format", "json", "--", "sh", "-c", wrapper
    )
    assert code == 0, err
    assert_stopped_cleanly()
    assert "my own sitecustomize" in err
    assert "a step is one iteration up to SGD.step()" in err
    assert "2 backward passes and 2 optimizers" in err
    eager, compiled = json.loads(out)["rows"]
    assert (eager["backend"], eager["status"], eager["workload"]) == ("eager", "ok", "loop.py")
    assert (compiled["check"], compiled["ranks"]) == ("passed", 1)
    assert compiled["speedup_low"] <= compiled["speedup"] <= compiled["speedup_high"]

    run = store.find("last")
    saved = [path.read_bytes() for path in run.folder.path.rglob("*") if path.is_file()]
    assert not any(b"s3cr3t" in data for data in saved)
    assert "hf_token='***'" in run.folder.output.read_text()

    lines = view(run, "lines").frame.set_index("line")
    for words in ("(x).tanh()", "optimizer.step()", ".square().mean()"):
        assert (lines.loc[line_of("loop.py", words), ["before_us", "after_us"]] > 0).all()
    assert {"blocks.0", "blocks.1", "norm"} <= set(view(run, "layers").frame["module"])
    assert "data-wait" not in set(view(run, "findings").frame["code"])
    assert command("diff", "last", "last", "--fail-slower", "5")[0] == 0
    assert command("export", "last", "-b", "aot_eager", "-o", project / "out.json")[0] == 0

    assert_same_losses(run, f"{warm_python.path} {script}")


def test_a_short_script_that_compiles_is_measured_as_written(project, warm_python, monkeypatch):
    monkeypatch.setenv("PATH", str(warm_python.path.parent), prepend=":")
    results = compiletui.record("python loop.py --steps 60 --compile aot_eager")
    run = store.find(str(results.path))
    row = verdict_row(run, "as-written")
    assert list(outcomes(run)) == ["eager", "as-written"]
    assert row["graph_nodes"] > 0
    assert row["recompiles"] == 0
    regions = {
        backend: b"Torch-Compiled Region"
        in gzip.decompress(cell_of(run, backend).folder.trace.read_bytes())
        for backend in ("eager", "as-written")
    }
    assert regions == {"eager": False, "as-written": True}
    assert len(results.view("lines")) > 3


def test_a_slow_loader_is_reported_with_its_wait_and_its_line(record_warm):
    run = record_warm("python loop.py --load-ms 20")
    verdict_row(run, "dynamo-eager")
    (finding,) = view(run, "findings").frame.query("code == 'data-wait'").to_dict("records")
    # A loaded machine can only make a sleep longer, so the step's own time is the upper bound.
    assert 20_000 <= finding["at_stake_us"] < 2 * view(run, "summary").frame["wall_us"].max()
    assert finding["line"] == line_of("loop.py", "enumerate(loader")
    assert "no workers" in finding["message"]
    assert "num_workers=" in finding["advice"]
    fallbacks = view(run, "findings").frame.query("code == 'eager-fallback'")
    assert not fallbacks["advice"].str.contains("graph break").any()
    assert finding["line"] not in set(fallbacks["line"])


def test_prefetching_workers_do_not_flatter_the_faster_side(record_warm, project):
    write_file(
        project / "prefetch.py",
        """
        import time
        work = torch.compiler.disable(lambda compiled: time.sleep(0.002 if compiled else 0.04))
        class Net(nn.Linear):
            def forward(self, x):
                work(torch.compiler.is_compiling())
                return super().forward(x)
        class Slow(torch.utils.data.IterableDataset):
            def __iter__(self):
                while True:
                    time.sleep(0.03)
                    yield torch.randn(4)
            def __len__(self):
                return 10**6
        model = Net(4, 4)
        optimizer = torch.optim.SGD(model.parameters())
        for x in torch.utils.data.DataLoader(Slow(), num_workers=1):
            model(x).sum().backward()
            optimizer.step()
        """,
    )
    run = record_warm("python prefetch.py")
    # The loader gives a batch every 30 ms, however quick the step is on those that it has ready.
    assert verdict_row(run, "dynamo-eager")["wall_us"] > 24_000
    assert "data-wait" in set(view(run, "findings").frame["code"])


def test_a_wrong_backend_stops_training_and_a_broken_one_costs_only_its_cell(record_warm, project):
    write_file(
        project / "backends.py",
        """
        def wrong(graph, inputs):
            return lambda *args: [1.1 * out for out in graph(*args)]
        def broken(graph, inputs):
            raise RuntimeError("no such instruction")
        """,
    )
    run = record_warm("python loop.py", ["backends.py:broken", "backends.py:wrong"])
    found = outcomes(run)
    assert found["eager"] == ("ok", None)
    assert found["backends.py:wrong"][0] == "wrong"
    assert found["backends.py:broken"][0] == "failed"
    assert "no such instruction" in found["backends.py:broken"][1]
    assert view(run, "summary").frame["speedup"].notna().tolist() == [True, False, False]
    assert_stopped_cleanly()

    recording.extend(run, ["dynamo-eager+scope=Block"])
    until(lambda: not run.live)
    assert outcomes(run) == found | {"dynamo-eager+scope=Block": ("ok", None)}
    assert run.cells()[-1].compilation.scope.modules[0].paths == ("blocks.0", "blocks.1")
