"""Scopes and the code's own compile calls, as a user meets them in a run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.sources.runs import RunSource
from tests.support import cell_of, frame_of, line_of, write_file

HERE = Path(__file__).parent
SCOPED, OWN, AWKWARD = (HERE / name for name in ("scoped.py", "already_compiled.py", "awkward.py"))

# Runs each snippet in a process of its own, and prints the sizes of the graphs that it compiled.
PLAIN_SCRIPT = """
import json, os, runpy, sys, torch, torch._dynamo.utils, torch._dynamo.backends.debugging
for file, function, code in json.load(sys.stdin):
    if os.fork() == 0:
        model, inputs = runpy.run_path(file)[function]()
        variables = {"model": model, "inputs": inputs}
        exec(code, variables)
        if optimizer := variables.get("optimizer"):
            variables["output"].backward()
            optimizer.step()
        assert not any("compiletui" in name for name in sys.modules)
        rows = torch._dynamo.utils.get_compilation_metrics()
        print(json.dumps([r.graph_node_count for r in rows if r.graph_op_count]), flush=True)
        os._exit(0)
    os.wait()
"""


def summary_of(run):
    return RunSource(run).view("summary", Selection())


def warned(run, code):
    return [notice.message for notice in summary_of(run).warnings if notice.code == code]


@pytest.mark.usefixtures("warm")
def test_each_snippet_compiles_the_same_graphs_as_a_plain_script(sweep):
    options = [
        "scope=blocks-and-loss",
        "scope=layers.0+scope=layers.2+scope=head+dynamic=true",
        "scope=model+skip=Mlp",
        "scope=blocks+optimizer=true",
    ]
    runs = [
        sweep(
            SCOPED,
            backends=[f"dynamo-eager+{each}" for each in options],
            params={"mode": "train", "optimizer": "sgd"},
            profile=False,
        ),
        *(
            sweep(f"{SCOPED}:{name}", backends=[f"dynamo-eager+{each}"], profile=False)
            for name, each in (
                ("many_blocks", "scope=blocks"),
                ("built_in_only", "scope=blocks"),
                ("reads_a_value", "dynamo.capture_scalar_outputs=true"),
            )
        ),
    ]
    found = frame_of(runs[0], "findings", f"dynamo-eager+{options[-1]}")
    assert "graph-break" not in found["code"].tolist()
    scripts, expected = [], []
    for run in runs:
        for cell in run.cells()[1:]:
            code = frame_of(run, "snippet", cell.plan.backend)["code"].item()
            assert "compiletui" not in code
            scripts.append([str(SCOPED), cell.plan.workload.partition(":")[2] or "workload", code])
            expected.append([e.nodes for e in cell.compilation.events if e.kind is EventKind.GRAPH])
    command = [sys.executable, "-c", PLAIN_SCRIPT]
    done = subprocess.run(command, input=json.dumps(scripts), capture_output=True, text=True)
    assert [json.loads(line) for line in done.stdout.splitlines()] == expected, done.stderr
    assert all(expected)
    assert len(expected[len(options)]) == 10


def test_code_that_compiles_itself_gets_a_true_baseline_and_as_written(sweep):
    run = sweep(OWN, params={"how": "plain,wrapped,in-place"})
    operators = {
        (cell.plan.params["how"], cell.plan.backend): dict(
            frame_of(run, "kernels", cell.plan.backend, **cell.plan.params)[
                ["name", "calls"]
            ].values
        )
        for cell in run.cells()
    }
    joined = [how for how, backend in operators if backend == "as-written"]
    assert sorted(joined) == ["in-place", "wrapped"]
    for how in joined:
        for backend in ("eager", "aot_eager"):
            assert operators[how, backend] == operators["plain", backend]
    assert all("cpp_fused" in name for name in operators["wrapped", "as-written"])
    layers = frame_of(run, "layers", "as-written", how="wrapped")
    assert {"0", "1", "2"} <= set(layers["module"])
    assert "Keep the code's own" in frame_of(run, "snippet", "as-written", how="wrapped").iloc[0, 0]


def test_as_written_spoils_a_run_only_if_it_was_asked_for(sweep):
    joined = sweep(f"{OWN}:broken", backends=["eager"], profile=False)
    assert "this backend is broken" in cell_of(joined, "as-written").state.error
    assert not any(cell.spoils_run for cell in joined.cells())
    asked = sweep(f"{OWN}:broken", backends=["as-written"], profile=False)
    assert [cell.spoils_run for cell in asked.cells()] == [False, True]


FEW_KERNELS = """
    class Mlp(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Linear(8, 8, bias=False)
        def forward(self, x):
            return self.up(x).tanh() * 0.5

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.mlp = Mlp()
        def forward(self, x):
            return self.mlp(x)

    def loss(logits):
        return (logits.float() / 2).square().mean()

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.head = nn.ModuleList(Layer() for _ in range(3)), nn.Linear(8, 4)
        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
            logits = self.head(x.cos())
            return loss(logits)

    def workload():
        return Net(), torch.randn(4, 8)
"""
"""Inductor takes seconds to build each C++ kernel."""


def test_one_graph_that_serves_many_blocks_is_attributed_to_each(sweep, tmp_path):
    backend, file = "inductor+scope=blocks-and-loss", write_file(tmp_path / "net.py", FEW_KERNELS)
    run = sweep(file, backends=[backend], params={"mode": "train"})
    layers = frame_of(run, "layers", backend).set_index("module")
    for number in range(3):
        assert layers.loc[f"layers.{number}.mlp.up", "after_us"] > 0
    lines = frame_of(run, "lines", backend).set_index("line")
    for text in (".tanh() * 0.5", "logits.float() / 2", "self.head(x.cos())"):
        assert lines.loc[line_of(file, text), "after_us"] > 0
    advice = " ".join(frame_of(run, "findings", backend)["advice"])
    assert "Fix the graph break" not in advice


def test_the_summary_says_when_nothing_was_compiled(sweep):
    passes_through = f"{AWKWARD}:plain_backend"
    run = sweep(OWN, backends=[passes_through, "dynamo-eager", "as-written"])
    first, second = warned(run, "nothing-compiled")
    assert "plain_backend launched exactly the kernels that eager does" in first
    assert "as-written: the step runs nothing that its code compiles" in second
    assert "nothing-compiled" in frame_of(run, "findings", passes_through)["code"].tolist()


def test_peak_memory_is_blank_where_a_runtime_has_its_own_allocator(sweep, tmp_path):
    pytest.importorskip("onnxruntime")
    file = write_file(
        tmp_path / "wide.py",
        """
        def workload():
            layers = nn.Linear(4, 1024), nn.Tanh(), nn.Linear(1024, 4)
            return nn.Sequential(*layers), torch.randn(256, 4)
        """,
    )
    row = summary_of(sweep(file, backends=["onnxruntime"])).frame.iloc[1]
    assert row["status"] == "ok"
    assert row["eager_peak_bytes"] > 2**20
    assert row[["peak_bytes"]].isna().all()
