"""A second run loads its graphs from PyTorch's caches, and is still right after an edit.

The models are all matmuls, so that Inductor has no C++ to build.
"""

import uuid

import pytest

from compiletui.profiling.sources.runs import RunSource
from tests.support import cell_of, line_of, write_file

pytestmark = pytest.mark.xdist_group("graph_cache")

MODEL = """
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(8, 16, False), nn.Linear(16, 8, False)
        def forward(self, x):
            x = self.up(x)  # widens
            return self.down(x)  # narrows

    def workload():
        return nn.Sequential(Block(), Block()), torch.randn(4, 8)
"""


AS_ON_A_GPU = """
    import logging
    from torch._inductor.graph import GraphLowering

    def run(self, *args, run=GraphLowering.run):
        *_, last = (node for node in self.graph.nodes if node.op == "call_function")
        if not self.is_backward:
            log = logging.getLogger("torch._inductor.cudagraph_utils.__cudagraphs")
            log.warning(f"skipping cudagraphs due to a reason. Found from : {last.stack_trace}")
        return run(self, *args)
    GraphLowering.run = run
"""
"""An installed package that makes Inductor log a skip while it compiles, and so never on a hit."""


@pytest.fixture
def measure(sweep, tmp_path):
    """Saves the text as the user's file, and trains it. No other test shares its cache entries."""
    tag = f"    torch.compiler.config.cache_key_tag = '{uuid.uuid4()}'\n"

    def measure(text, backend="inductor", **more):
        file = write_file(tmp_path / "model.py", text + tag)
        run = sweep(file, backends=[backend], params={"mode": "train"}, **more)
        cell = cell_of(run, backend)
        assert cell.state.status == "ok", f"{cell.state.error}\n{cell.log()}"
        return run, cell

    return measure


def places(cell):
    """The phase, module and source text of each matmul in the generated code."""
    labels, found = cell.folder.labels.read(), set()
    (source,) = cell.folder.texts.read().sources.values()
    for node in (node for site in labels.sites for node in site.origins):
        place = labels.places[node.place]
        found.add((node.phase, place.module, source.splitlines()[place.line - 1].split("# ")[-1]))
    return found


def in_both_passes(**comments):
    return {
        (phase, f"{block}.{layer}", comment)
        for phase in ("forward", "backward")
        for block in "01"
        for layer, comment in comments.items()
    }


def events(cell):
    return [(event.kind, event.reason, event.nodes) for event in cell.compilation.events]


@pytest.mark.parametrize("backend", ["inductor", "inductor+scope=blocks"])
def test_moved_lines_are_followed_without_compiling_again(measure, tmp_path, backend):
    packages = write_file(tmp_path / "site-packages/as_on_a_gpu.py", AS_ON_A_GPU).parent
    text = MODEL + f"    import sys; sys.path.append('{packages}'); import as_on_a_gpu\n"
    _, first = measure(text, backend)
    moved = text.replace("            return self.down", "\n\n            return self.down")
    run, second = measure("    # A new comment.\n" + moved, backend)
    graphs = [event.kind for event in first.compilation.events].count("graph")
    assert (first.compilation.cached_graphs, second.compilation.cached_graphs) == (0, graphs)
    assert first.compilation.cache_misses == second.compilation.cache_misses == ()
    assert places(first) == places(second) == in_both_passes(up="widens", down="narrows")
    lines = RunSource(run).cell_view("lines", second, "eager").frame.set_index("line")
    for comment in ("widens", "narrows"):
        row = lines.loc[line_of(tmp_path / "model.py", comment)]
        assert min(row.before_us, row.after_us) > 0
    assert events(second) == events(first)
    (skip,) = (event for event in second.compilation.events if event.kind == "skip")
    assert skip.line == line_of(tmp_path / "model.py", "narrows")
    assert second.compilation.graph_nodes == first.compilation.graph_nodes
    phases = second.compilation.phases_s
    assert set(phases) == {"tracing (Dynamo)", "loading cached graphs", "first run and the rest"}
    assert sum(phases.values()) == pytest.approx(second.compilation.compile_s)
    assert "came from the cache" in RunSource(run).cell_view("compile", second, "eager").caption


def test_the_same_graph_from_other_lines_or_modules_is_compiled_again(measure):
    one_line = MODEL.replace("x = self.up(x)  # widens", "return self.down(self.up(x))  # both")
    # Without a profile, there are no lines to save with the graph.
    measure(one_line, profile=False)
    assert places(measure(one_line)[1]) == in_both_passes(up="both", down="both")
    _, split = measure(MODEL)
    assert places(split) == in_both_passes(up="widens", down="narrows")
    assert split.compilation.cache_misses
    renamed = measure(MODEL.replace("self.up", "self.wide"))[1]
    assert places(renamed) == in_both_passes(wide="widens", down="narrows")
    _, cold = measure(MODEL, profile=False, cold=True)
    assert (cold.compilation.cached_graphs, cold.compilation.cache_misses) == (0, ())


def test_an_edit_to_a_custom_operators_backward_is_not_hidden_by_the_cache(measure):
    text = """
    @torch.library.custom_op("user::flip", mutates_args=())
    def flip(x: torch.Tensor) -> torch.Tensor:
        return x.flip(0)
    flip.register_fake(torch.empty_like)
    flip.register_autograd(lambda _, gradient: gradient)
    def workload():
        return (lambda x: flip(x)), torch.randn(4, 8)
"""
    measure(text, profile=False)
    _, mended = measure(text.replace(": gradient", ": flip(gradient)"), profile=False)
    assert (mended.check.outcome, mended.compilation.cached_graphs) == ("passed", 0)


def test_code_that_may_change_inductor_gets_no_cached_graph(measure):
    _, configured = measure(MODEL + "    import torch._inductor.config\n", profile=False)
    _, patched = measure(MODEL + "    import torch._inductor.lowering\n", profile=False)
    assert patched.compilation.cached_graphs == 0
    assert "may change" not in configured.log()
    assert "model.py may change what Inductor does" in patched.log()
