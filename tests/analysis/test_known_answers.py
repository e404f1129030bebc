"""Real Inductor runs of a model whose time is known to lie on certain modules and lines.

Work is told apart by its FLOPs where it can be, since those do not depend on the machine's load.
"""

import pytest

from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views.comparison import delta, detail
from tests.preemption import remove_preemption
from tests.support import cell_of, frame_of, line_of, write_file

pytestmark = pytest.mark.xdist_group("inductor")

MODEL = """
    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.up, self.down = nn.Linear(64, width), nn.Linear(width, 64)
        def forward(self, x):
            return self.down(self.up(x).tanh())

    class Broken(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(64, 64, False), nn.Linear(64, 64, False)
        def forward(self, x):
            x = self.first(x)
            print(end="")
            return self.second(x)

    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(Block(64), Block(4096), Block(64))
            self.twice = nn.Linear(64, 64, False)
        def forward(self, x):
            x = self.twice(x)  # the first call
            x = self.blocks(x)
            return self.twice(x)  # the second call

    def workload():
        x = torch.randn(256, 64, requires_grad=True)
        return nn.Sequential(Stack(), Broken(), Broken()), x
"""
PRODUCTS = {
    **{f"0.blocks.{index}.{name}": 1 for index in range(3) for name in ("up", "down")},
    **{f"{index}.{name}": 1 for index in (1, 2) for name in ("first", "second")},
    "0.twice": 2,
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("known") / "model.py", MODEL)


@pytest.fixture(scope="module")
def run(sweep, file):
    run = sweep(file, backends=["inductor", "aot_eager"], params={"mode": "train"})
    return remove_preemption(run)


def products(run, backend, phase):
    """By module and line: how many matrix products each side's rows hold."""
    comparison = RunSource(run).comparison(cell_of(run, backend))
    found = {}
    for row in delta.delta(comparison).frame.query("phase == @phase").to_dict("records"):
        fusion = detail.fusion(comparison, row["group"])
        sides = (view.frame for view in (fusion.before, fusion.after))
        counts = [
            int(f["calls"][f["name"].isin(["aten::mm", "aten::addmm"])].sum()) // 5 for f in sides
        ]
        if any(counts):
            known = found.setdefault((row["module"], int(row["line"])), [0, 0])
            known[:] = known[0] + counts[0], known[1] + counts[1]
    return found


def expected_products(file, each):
    inner = line_of(file, "self.down(self.up")
    lines = {"up": inner, "down": inner}
    lines |= {name: line_of(file, f"self.{name}(x)") for name in ("first", "second")}
    found = {
        (module, lines[module.rpartition(".")[2]]) for module in PRODUCTS if module != "0.twice"
    }
    found |= {("0.twice", line_of(file, f"the {nth} call")) for nth in ("first", "second")}
    return {place: [each, each] for place in found}


@pytest.mark.parametrize(("phase", "each"), [("forward", 1), ("backward", 2)])
def test_every_product_is_on_its_own_module_and_line(run, file, phase, each):
    assert products(run, "inductor", phase) == expected_products(file, each)


def test_a_backend_without_provenance_is_matched_by_order_and_says_so(run, file):
    assert products(run, "aot_eager", "forward") == expected_products(file, 1)
    view = RunSource(run).cell_view("delta", cell_of(run, "aot_eager"))
    assert "matched-by-order" in [warning.code for warning in view.warnings]


def test_a_scripted_function_is_matched_by_its_operators_and_counted_per_step(sweep, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        def workload():
            layers = nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.Sigmoid()
            return nn.Sequential(*layers), [torch.randn(256, 64) for _ in range(3)]
        """,
    )
    rows = frame_of(sweep(file, backends=["torchscript"]), "delta", "torchscript")
    rows = rows[rows["matched"]].set_index("module")
    for module, name in (("1", "tanh"), ("3", "sigmoid")):
        row = rows.loc[module, ["label", "before_names", "after_names"]]
        assert row.tolist() == [f"{module}: {name}", f"aten::{name}", f"aten::{name}"]


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_the_heavy_block_has_the_time(run, backend):
    layers = frame_of(run, "layers", backend).set_index("module")
    blocks = layers.loc[[f"0.blocks.{index}" for index in range(3)]]
    for side in ("subtree_before_us", "subtree_after_us"):
        assert blocks[side].idxmax() == "0.blocks.1"
        assert blocks[side].max() > 0.5 * layers[side][""]


@pytest.mark.parametrize("against", ["eager", "aot_eager"])
@pytest.mark.parametrize("view", ["families", "delta", "layers", "lines"])
def test_rows_add_up_to_each_sides_time(run, view, against):
    rows = frame_of(run, view, "inductor", against=against)
    for side, backend in (("before_us", against), ("after_us", "inductor")):
        assert rows[side].sum() == pytest.approx(frame_of(run, "kernels", backend)["step_us"].sum())


def test_why_adds_up_to_the_wall_times(run):
    rows, timing = (
        frame_of(run, "why", "inductor"),
        RunSource(run).comparison(cell_of(run, "inductor")),
    )
    assert (rows["before_us"].sum(), rows["after_us"].sum()) == pytest.approx(timing.walls_us)


def test_the_break_is_named_with_its_line_and_a_cost(run, file):
    line = line_of(file, "print(")
    (event,) = frame_of(run, "compile", "inductor").query("kind == 'break'").to_dict("records")
    assert (event["file"], event["line"], event["cost_us"] > 0) == (str(file), line, True)
    findings = frame_of(run, "findings", "inductor").query("code == 'graph-break'")
    assert findings["line"].tolist() == [line]


def test_a_fused_kernel_leads_to_its_code_and_source(run):
    comparison = RunSource(run).comparison(cell_of(run, "inductor"))
    names = frame_of(run, "kernels", "inductor")["name"]
    found = detail.provenance(comparison, names[names.str.contains("fused_tanh_\\d")].iloc[0])
    assert (found.code.language, "tanh" in found.code.text) == ("cpp", True)
    assert set(found.sources.frame["text"]) == {"return self.down(self.up(x).tanh())"}


def test_products_have_their_flops(run):
    rows = frame_of(run, "headroom", "eager").set_index("name")
    per_step = rows["flops"] * rows["calls"] / 5
    forward = 2 * 256 * 64 * (2 * 4096 + 10 * 64)
    assert per_step[["aten::mm", "aten::addmm"]].sum() == pytest.approx(3 * forward)


def test_a_product_that_took_in_a_sum_stays_on_its_own_line(sweep, tmp_path):
    file = write_file(
        tmp_path / "tied.py",
        """
        class Tied(nn.Module):
            def __init__(self):
                super().__init__()
                self.words, self.mix = nn.Embedding(512, 64), nn.Linear(64, 64, False)
                self.head = nn.Linear(64, 512, False)
                self.head.weight = self.words.weight
            def forward(self, ids):
                x = self.words(ids)
                mixed = self.mix(x)
                x = x + mixed
                return self.head(x)
        def workload():
            return Tied(), torch.randint(512, (128,))
        """,
    )
    run = sweep(file, backends=["inductor"], params={"mode": "train"})
    places = [(name, line_of(file, f"self.{name}(x)")) for name in ("mix", "head")]
    for phase, each in (("forward", 1), ("backward", 2)):
        assert products(run, "inductor", phase) == {place: [each, each] for place in places}


def test_copying_a_large_weight_is_never_blamed_on_the_layer_before(sweep, tmp_path):
    file = write_file(
        tmp_path / "wide.py",
        """
        def workload():
            first, second = (nn.Conv2d(256, out, 3, bias=False) for out in (256, 512))
            return nn.Sequential(first, nn.ReLU(), second), torch.randn(1, 256, 7, 7)
        """,
    )
    run = remove_preemption(sweep(file, backends=["inductor"]))
    layers = frame_of(run, "layers", "inductor").set_index("module")["after_us"]
    assert layers["1"] < 0.05 * layers["2"]
    assert "slower-fusion" not in set(frame_of(run, "findings", "inductor")["code"])


def test_an_edit_moves_the_lines_and_leaves_the_old_run(run, sweep, file):
    old = line_of(file, "the first call")
    original = file.read_text()
    file.write_text("# three\n# more\n# lines\n" + original)
    try:
        again = sweep(file, backends=["inductor"], params={"mode": "train"})
        assert products(again, "inductor", "forward") == expected_products(file, 1)
        texts = frame_of(run, "lines", "inductor").set_index("line")["text"]
        assert texts[old].endswith("the first call")
    finally:
        file.write_text(original)
