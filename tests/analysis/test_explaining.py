"""Known answers for folding, kinds of work, passes and slower calls, on a small transformer."""

import gzip
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from compiletui.profiling.analysis.explain.sentence import sentence
from compiletui.profiling.analysis.folding import common_pattern, fold_path
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views.comparison import delta
from tests.preemption import remove_preemption
from tests.support import cell_of, frame_of, line_of, recorded, write_file

pytestmark = pytest.mark.xdist_group("explaining")

LAYERS = 3
MODEL = f"""
    import torch.nn.functional as F

    class MyRMSNorm(nn.Module):
        def forward(self, x):
            return x * x.pow(2).mean(-1, keepdim=True).add(1e-6).rsqrt()

    class Attention(nn.Module):
        def forward(self, x, memory):
            x = x.unsqueeze(1)
            return F.scaled_dot_product_attention(x, memory, memory).squeeze(1)

    class MLP(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(64, 512, False), nn.Linear(512, 64, False)
        def forward(self, x):
            return self.down(F.silu(self.up(x)))

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.attention, self.mlp = MyRMSNorm(), Attention(), MLP()
        def forward(self, x, memory):
            return x + self.mlp(self.attention(self.norm(x), memory))

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(Block() for _ in range({LAYERS}))
        def forward(self, x, memory, target):
            # As in transformers, the arguments depend on whether this code is being compiled.
            # Attending to repeated keys gives the same result, and takes longer.
            if torch.compiler.is_compiling():
                memory = memory.repeat(1, 1, 64, 1)
            for layer in self.layers:
                x = layer(x, memory)
            logits = x.flatten(0, 1).repeat(1, 16)
            return F.cross_entropy(logits, target)

    def workload():
        inputs = torch.randn(2, 64, 64), torch.randn(2, 1, 32, 64), torch.randint(64, (128,))
        return Model(), inputs
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("explaining") / "model.py", MODEL)


@pytest.fixture(scope="module")
def run(sweep, file):
    backends = ["inductor", "inductor+scope=blocks", "aot_eager"]
    run = sweep(file, backends=backends, params={"mode": "train", "optimizer": "adamw"})
    return remove_preemption(run)


def finding(run, code, backend="inductor", **params):
    rows = frame_of(run, "findings", backend, **params)
    return rows[rows["code"] == code].to_dict("records")


@pytest.mark.parametrize(
    ("modules", "pattern"),
    [
        (["layers.3.mlp"], "layers.3.mlp"),
        (["layers.3.mlp", "layers.12.mlp"], "layers.*.mlp"),
        (["a.0.b.2.norm", "a.1.b.2.mlp"], "a.*.b.2"),
        (["layer1.0", "layer2.0"], ""),
    ],
)
def test_a_pattern_has_a_star_only_where_numbers_differ(modules, pattern):
    assert common_pattern(modules) == pattern


def test_only_whole_numbers_fold():
    assert fold_path("0.layer1.12.fc2") == "*.layer1.*.fc2"


def test_the_same_line_in_every_layer_is_one_row_and_the_rows_add_up(run):
    folded, plain = frame_of(run, "folded", "inductor"), frame_of(run, "delta", "inductor")
    figures = ["before_us", "after_us", "before_kernels", "after_kernels"]
    assert folded[figures].sum().tolist() == pytest.approx(plain[figures].sum().tolist())
    assert sorted(folded["groups"].explode()) == sorted(plain["group"])
    assert folded["repeats"].sum() == len(plain)
    attention = folded[folded["label"].str.contains("scaled_dot_product")]
    assert set(attention["phase"]) == {"forward", "backward"}
    assert set(attention["module"]) == {"layers.*.attention"}
    assert attention["repeats"].max() == LAYERS


def test_a_layer_that_differs_from_its_siblings_is_pointed_out(run):
    """The times are set here, since those of a busy CPU have outliers of their own."""
    comparison = RunSource(run).comparison(cell_of(run, "inductor"))
    matching = comparison.matching
    for side in matching.sides:
        side.step_us.update(dict.fromkeys(side.units, 1e6))
    assert delta.folded(comparison).frame["outlier"].isna().all()
    layers = next(each.groups for each in matching.folded if each.module == "layers.*.mlp.down")
    (third,) = (group for group in layers if group.keys[0].location.module == "layers.2.mlp.down")
    matching.after.step_us.update(dict.fromkeys(third.after, 3e6))
    (text,) = delta.folded(comparison).frame["outlier"].dropna()
    assert text == "layers.2.mlp.down takes 3.0x its siblings' time in inductor"


def test_why_names_kinds_of_work_and_has_no_negative_time(run):
    rows = frame_of(run, "why", "inductor").set_index("label")
    assert {"RMSNorm", "attention", "MLP", "matmul", "loss", "optimizer"} <= set(rows.index)
    assert (rows[["before_us", "after_us"]] >= 0).all(axis=None)
    assert rows["delta_us"]["attention"] > 0


def test_the_sentence_names_the_largest_gain_and_the_largest_loss():
    run = recorded("pointwise")
    view = RunSource(run).cell_view("why", cell_of(run, "reduce-overhead"))
    change = view.frame.set_index("label")["delta_us"]
    assert view.caption == (
        f"1.23x faster: fusion saved {-change['pointwise']:.1f} us (pointwise: 7 kernels became 1)"
        f", and CUDA graph input copies lost {change['CUDA graph input copies']:.1f} us."
    )


def test_the_sentence_names_two_gains_of_like_size():
    run = recorded("gpt-deep")
    said = RunSource(run).cell_view("why", cell_of(run, "inductor")).caption
    assert "less CPU overhead saved" in said
    assert ", and fusion saved" in said


@pytest.mark.parametrize(
    ("on_gpu", "ratio", "is_named"), [(False, 1.15, False), (False, 1.5, True), (True, 1.15, True)]
)
def test_a_loss_within_the_cpus_noise_is_not_named(run, tmp_path, on_gpu, ratio, is_named):
    original = recorded("resnet18") if on_gpu else run
    copy = Run(shutil.copytree(original.folder.path, tmp_path / "copy"))
    file = cell_of(copy, "inductor").folder.timing
    timing = file.read()
    blocks_us = tuple(20 * us for us in timing.backend.blocks_us)
    file.write(replace(timing, eager=replace(timing.eager, blocks_us=blocks_us)))
    before = max(blocks_us)
    row = {
        "label": "activation",
        "is_family": True,
        "before_us": before,
        "after_us": ratio * before,
    }
    parts = pd.DataFrame([row | {"delta_us": row["after_us"] - before}])
    said = sentence(RunSource(copy).comparison(cell_of(copy, "inductor")), parts)
    assert said.startswith("20.00x faster: ")
    assert ("activation lost" in said) == is_named


def test_passes_add_up_and_hold_their_own_work(run):
    rows = frame_of(run, "passes", "inductor").set_index("label")
    assert rows.index.tolist() == ["data", "forward", "backward", "optimizer", "other"]
    by_phase = frame_of(run, "delta", "inductor").groupby("phase")
    for side in ("before", "after"):
        expected = by_phase[f"{side}_us"].sum()
        assert rows[f"{side}_us"][expected.index].tolist() == pytest.approx(
            expected.tolist(), rel=0.02
        )
        # On the CPU, an operator's time is part of the host's.
        assert (rows[f"{side}_host_us"] >= 0.98 * rows[f"{side}_us"]).all()


def test_a_slower_call_says_what_differs_and_its_advice_cures_it(run, file):
    row, *_ = finding(run, "slower-call")
    assert row["line"] == line_of(file, "scaled_dot_product_attention")
    assert f"in layers.*.attention ({LAYERS} layers)" in row["message"]
    assert "key and value [2,1,32,64] -> [2,1,2048,64]" in row["message"]
    assert row["try_backend"] == "inductor+scope=blocks"
    assert finding(run, "slower-call", row["try_backend"]) == []


def test_a_slower_call_counts_its_backward_pass_when_matched_by_order(run):
    row, *_ = finding(run, "slower-call", "aot_eager")
    rows = frame_of(run, "delta", "aot_eager")
    attention = rows[rows["label"].str.contains("scaled_dot_product")]
    assert set(attention["phase"]) == {"forward", "backward"}
    assert row["at_stake_us"] == pytest.approx(attention["delta_us"].sum(), rel=0.1)


def test_library_calls_outside_the_compiled_blocks_are_no_fallback(run):
    for row in finding(run, "eager-fallback", "inductor+scope=blocks"):
        assert "graph break" not in row["advice"]
        assert "mm" not in row["message"].rpartition(" ")[2]


def test_an_unfused_optimizer_is_reported_and_a_fused_one_is_not(sweep, tmp_path):
    file = write_file(
        tmp_path / "wide.py", "def workload(): return nn.Linear(512, 512), torch.randn(1, 512)"
    )
    params = {"mode": "train", "optimizer": "adamw,adamw-fused,sgd"}
    run = remove_preemption(sweep(file, backends=["dynamo-eager"], params=params))
    (row,) = finding(run, "slow-optimizer", "dynamo-eager", optimizer="adamw")
    assert row["try_params"] == {"optimizer": "adamw-fused"}
    for optimizer in ("adamw-fused", "sgd"):
        assert finding(run, "slow-optimizer", "dynamo-eager", optimizer=optimizer) == []


@pytest.mark.parametrize("is_busy", [False, True])
def test_another_process_on_the_gpu_hides_the_cause_only_if_it_stretched_kernels(tmp_path, is_busy):
    run = Run(shutil.copytree(Path(__file__).with_name("autotuned"), tmp_path / "run"))
    cell = cell_of(run, "max-autotune")
    cell.folder.state.write(replace(cell.state, warnings=(Notice("gpu-shared", "it was shared"),)))
    trace = json.loads(gzip.decompress(cell.folder.trace.read_bytes()))
    kernels = [event for event in trace["traceEvents"] if event.get("cat") == "kernel"]
    kernels[-1]["dur"] += 1000 if is_busy else 0
    cell.folder.trace.write_bytes(gzip.compress(json.dumps(trace).encode()))
    comparison = RunSource(run).profiles().comparison(cell_of(run, "max-autotune"), "eager")
    assert comparison.kernels_disturbed == is_busy
    assert len(finding(run, "slower-fusion", "max-autotune")) == (0 if is_busy else 1)
    # Here the gain is mostly launch overhead, which the wall time of a shared GPU cannot show.
    caption = RunSource(run).cell_view("why", cell_of(run, "max-autotune")).caption
    assert "The breakdown is uncertain, because the GPU was shared" in caption
