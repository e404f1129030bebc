"""The `peak` view, on models whose memory can be counted by hand."""

import itertools
import json
import shutil
from collections import OrderedDict
from dataclasses import replace

import pytest
import torch
from torch import nn

from compiletui.profiling.analysis.kernels.generated import GeneratedCode
from compiletui.profiling.analysis.memory.peak import find_peak
from compiletui.profiling.analysis.memory.sides import ModuleNames, by_module
from compiletui.profiling.capture.hooks import allocator
from compiletui.profiling.records.allocations import Allocations, AllocatorEvents, KnownTensor, Use
from compiletui.profiling.records.labels import (
    GraphNode,
    Labels,
    Mark,
    Phase,
    Site,
    SourceLocation,
)
from compiletui.profiling.records.layout import CellFolder, RunFolder
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views import registry
from tests.recorders import shared_recorder
from tests.support import FIRST_RELEASE_RUN, cell_of, write_file

pytestmark = pytest.mark.xdist_group("inductor")

MODELS = """
    from collections import OrderedDict

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(32, 256, False), nn.Linear(256, 32, False)
        def forward(self, x):
            return self.down(self.up(x).sin().sin().sin())

    def blocks():
        layers = nn.Sequential(*(Block() for _ in range(4)))
        return nn.Sequential(OrderedDict(layers=layers)), torch.randn(1024, 32)

    def frozen():
        import gc
        built = blocks()
        gc.freeze()
        return built

    def chain():
        widths = {"a": 64, "b": 64, "c": 64, "head": 512}
        layers = {name: nn.Linear(64, width, False) for name, width in widths.items()}
        return nn.Sequential(OrderedDict(layers)), torch.randn(1024, 64)
"""
HIDDEN = 1024 * 256 * 4
"""The bytes of one wide activation of `blocks`."""
MATRIX = 32 * 256 * 4


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("peak") / "models.py", MODELS)


@pytest.fixture(scope="module")
def training(sweep, file):
    params = {"mode": "train", "optimizer": "adamw"}
    return sweep(f"{file}:blocks", backends=["inductor", "aot_eager"], params=params)


@pytest.fixture(scope="module")
def inference(sweep, file):
    return sweep(f"{file}:chain", backends=["inductor"])


def peak_view(run, backend, against="eager"):
    cell = cell_of(run, backend)
    assert cell.state.status == "ok", cell.log()
    return RunSource(run).cell_view("peak", cell, against)


def sizes(view, column):
    return {(row.kind, row.label): getattr(row, column) for row in view.frame.itertuples()}


def codes(view):
    return [notice.code for notice in view.warnings if notice.code.startswith("peak")]


def test_compiling_saves_the_activations_that_it_recomputes(training):
    view = peak_view(training, "inductor")
    before, after = sizes(view, "before_bytes"), sizes(view, "after_bytes")
    for side in (before, after):
        assert side["weights", "layers.*.up"] == side["weights", "layers.*.down"] == 4 * MATRIX
        assert side["optimizer", "layers.*.up"] == 4 * (2 * MATRIX + 4)
        assert side["activations", "(inputs)"] == 2 * 1024 * 32 * 4
    # Eager keeps the result of each sine. Inductor keeps only the last, for `down`'s gradient.
    assert before["activations", "layers.*.up"] == 4 * HIDDEN
    assert before["activations", "layers.*"] >= 3 * 4 * HIDDEN
    assert after["activations", "layers.*"] <= 5 * HIDDEN
    assert view.frame["label"][0] == "layers.*"
    assert view.caption.startswith("Peak memory falls from")
    assert "(eager, in the backward pass of layers.*)" in view.caption
    assert view.caption.endswith("MiB less for activations.")
    assert codes(view) == []


def test_a_workload_that_freezes_the_garbage_collector_has_the_same_peak(sweep, file, training):
    run = sweep(f"{file}:frozen", params={"mode": "train", "optimizer": "adamw"})
    views = (peak_view(each, "aot_eager") for each in (run, training))
    frozen, usual = (sizes(view, "after_bytes") for view in views)
    assert frozen == usual


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_the_totals_are_those_of_the_summary(training, backend):
    rows, timing = peak_view(training, backend).frame, cell_of(training, backend).timing
    assert rows["before_bytes"].sum() == pytest.approx(timing.eager.peak_bytes, rel=0.001)
    assert rows["after_bytes"].sum() == pytest.approx(timing.backend.peak_bytes, rel=0.001)
    assert "other" not in set(rows["kind"])


def test_a_backend_without_provenance_says_that_its_modules_are_unknown(training):
    view = peak_view(training, "inductor", against="aot_eager")
    assert codes(view) == ["peak-by-region"]
    rows = view.frame.query("kind == 'activations' and before_bytes > 0")
    assert set(rows["label"]) == {"(model)", "(inputs)"}


def test_a_reused_buffer_belongs_to_the_layer_that_last_filled_it(inference):
    code = cell_of(inference, "inductor").folder.texts.read().code
    assert "# reuse" in "".join(code.values())
    view = peak_view(inference, "inductor")
    expected = {
        ("activations", "(inputs)"): 1024 * 64 * 4,
        ("activations", "c"): 1024 * 64 * 4,
        ("activations", "head"): 1024 * 512 * 4,
        **{("weights", name): 64 * 64 * 4 for name in "abc"},
        ("weights", "head"): 64 * 512 * 4,
    }
    assert sizes(view, "before_bytes") == sizes(view, "after_bytes") == expected
    assert view.caption == (
        "Peak memory is about the same, 2.7 MiB (eager, in the forward pass of head) and 2.7 MiB "
        "(inductor, in the forward pass of head): 94% of it is for activations."
    )


def test_two_runs_are_compared_even_if_one_has_no_allocations(inference, command, tmp_path):
    def diff(first):
        options = "-b", "inductor", "--view", "peak", "--format", "json"
        return json.loads(command("diff", first, inference.folder.path, *options)[1])

    assert {row["delta_bytes"] for row in diff(inference.folder.path)["rows"]} == {0}
    older = RunFolder(shutil.copytree(inference.folder.path, tmp_path / "older"))
    older.cell(cell_of(inference, "inductor").plan.id).allocations.path.unlink()
    result = diff(older.path)
    assert {(row["before_bytes"], row["delta_bytes"]) for row in result["rows"]} == {(None, None)}
    assert sum(row["after_bytes"] for row in result["rows"]) > 0
    assert "peak-unknown" in [warning["code"] for warning in result["warnings"]]


def test_a_foreign_runtimes_memory_is_unknown(inference):
    comparison = RunSource(inference).comparison(cell_of(inference, "inductor"))
    comparison.after.plan = replace(comparison.after.plan, backend="onnxruntime")
    view = registry.fill("peak", comparison)
    assert view.frame["after_bytes"].isna().all()
    assert view.frame["before_bytes"].notna().all()
    assert "memory that PyTorch cannot see" in view.warnings[-1].message


def test_an_older_run_gives_its_totals_and_says_what_is_missing():
    source = RunSource(Run(FIRST_RELEASE_RUN))
    cell = cell_of(source.run, "reduce-overhead", "graph-break")
    view = source.cell_view("peak", cell)
    assert view.frame.empty
    assert "MiB, but what it holds is unknown" in view.caption
    assert codes(view) == ["peak-unknown"] * 2
    assert "peak" not in registry.views_of(source.comparison(cell))


class Script:
    """A user's own training loop, which clears its gradients only after the forward pass."""

    def __init__(self, rows, micro_batches=1):
        layers = OrderedDict(first=nn.Linear(64, 128, False), last=nn.Linear(128, 64, False))
        self.model, self.rows, self.micro_batches = nn.Sequential(layers), rows, micro_batches
        self.optimizer = torch.optim.AdamW(self.model.parameters(), foreach=True)

    def step(self):
        for number in range(self.micro_batches):
            loss = self.model(torch.randn(self.rows, 64)).sum()
            if number == 0:
                self.optimizer.zero_grad()
            loss.backward()
        self.optimizer.step()


WEIGHT = 64 * 128 * 4


def record(script, path):
    with shared_recorder().label(torch.device("cpu"), steps=2) as steps:
        while not steps.done:
            script.step()
            steps.step()
    folder = CellFolder(path)
    steps.save(folder)
    return folder


def peak_of_script(script, path):
    folder = record(script, path)
    return find_peak(folder.allocations.read(), folder.labels.read(), GeneratedCode({}))


def table(peak):
    rows = by_module(peak, ModuleNames(peak.classes))
    return {(kind, module or words): size for (kind, module, words), size in rows.items()}


def test_adamw_holds_five_times_the_weights_in_its_step(tmp_path):
    _never_called = nn.Linear(64, 64)
    peak = peak_of_script(Script(rows=4), tmp_path)
    found = table(peak)
    assert peak.reached_by.phase is Phase.OPTIMIZER
    for module in ("first", "last"):
        assert found["weights", module] == found["gradients", module] == WEIGHT
        assert found["optimizer", module] == 2 * WEIGHT + 4
    assert found["optimizer", "(temporaries)"] == pytest.approx(2 * WEIGHT, abs=64)
    assert peak.total == pytest.approx(5 * 2 * WEIGHT, abs=128)


@pytest.mark.parametrize(("rows", "micro_batches"), [(4, 1), (512, 1), (512, 2)])
def test_a_scripts_total_is_the_allocators_own_count(rows, micro_batches, tmp_path):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        script = Script(rows, micro_batches)
        for _ in range(3):
            script.step()
        del script
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    expected = max(itertools.accumulate(changes))
    assert peak_of_script(Script(rows, micro_batches), tmp_path).total == pytest.approx(
        expected, rel=0.001
    )


def test_a_gradient_that_waits_to_be_accumulated_counts_as_one(tmp_path):
    found = table(peak_of_script(Script(rows=512, micro_batches=2), tmp_path))
    assert (found["gradients", "first"], found["gradients", "last"]) == (WEIGHT, 2 * WEIGHT)


def test_the_labels_survive_a_failure_to_read_the_allocations(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(allocator, "_walk", None)
    folder = record(Script(rows=4), tmp_path)
    assert folder.labels.read().marks
    assert folder.allocations.read() is None
    assert "Allocations were not recorded" in caplog.text


def test_on_a_gpu_what_the_allocator_counts_beyond_the_known_blocks_is_other():
    """A made-up step, in which a library's result is reused twice, lastly for a gradient."""
    wrapper = """def call(args):
        buf0 = extern_kernels.convolution(x, weight)
        assert_size_stride(buf0, (10, 10), (10, 1))
        buf1 = reinterpret_tensor(buf0, (100, ), (1, ), 0); del buf0  # reuse
        buf2 = empty_strided_cuda((250, ), (1, ), torch.float32)
        buf3 = empty_strided_cuda((0, 4), (4, 1), torch.float32)
        kernel.run(buf1, buf2, buf3)
        del buf2
        buf4 = buf1; del buf1  # reuse
        extern_kernels.mm(x, y, out=buf4)"""
    places = tuple(map(SourceLocation, ("", "conv", "norm", "linear")))
    sites = tuple(
        Site("", "graph", line, True, (GraphNode(f"node {place}", place, Phase.BACKWARD, ""),))
        for place, line in ((1, 2), (2, 7), (3, 10))
    )
    marks = [Mark(Phase.BACKWARD, 0, 0, 0, site) for site in (None, 0, None, 1, None, 2, None)]
    labels = Labels(places, (*marks, Mark(Phase.BACKWARD, 0, 0)), sites)
    weight, workspace, harness = 2000, 300, 5000
    changes = 512, 1024, -1024
    allocated = tuple(weight + workspace + harness + n for n in itertools.accumulate(changes))
    events = AllocatorEvents((16, 32, 32), changes, (1, 2, 4), (-1,) * 3, allocated)
    tensors = (
        KnownTensor(8, weight, Use.WEIGHT, "linear"),
        KnownTensor(16, 400, Use.GRADIENT, "linear", seen_at=7),
    )
    code = GeneratedCode({"graph": wrapper})
    assert table(find_peak(Allocations(events, tensors, harness), labels, code)) == {
        ("weights", "linear"): weight,
        ("activations", "norm"): 512 + 1024,
        ("other", "(workspaces and older tensors)"): workspace,
    }


@pytest.mark.gpu
def test_on_a_gpu_the_total_is_within_5_percent_of_pytorchs(sweep):
    params = {"mode": "train", "layers": 4, "optimizer": "adamw", "autocast": "bfloat16"}
    run = sweep("gpt", backends=["inductor", "reduce-overhead"], params=params, device="cuda:0")
    rows, timing = peak_view(run, "inductor").frame, cell_of(run, "inductor").timing
    for column, samples in (("before_bytes", timing.eager), ("after_bytes", timing.backend)):
        assert rows[column].sum() == pytest.approx(samples.peak_bytes, rel=0.05)
        assert rows[column][rows["kind"] == "other"].sum() < 0.1 * samples.peak_bytes
    view, timing = peak_view(run, "reduce-overhead"), cell_of(run, "reduce-overhead").timing
    assert view.frame["after_bytes"].sum() == pytest.approx(timing.backend.peak_bytes, rel=0.05)
    assert "peak-without-graphs" in codes(view)
