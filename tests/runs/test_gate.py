import json

import pytest

from tests.support import write_file

pytestmark = pytest.mark.xdist_group("gate")

# The steps sleep, so that a busy machine cannot move the speed-up by much.
MODEL = """
    import time
    torch.library.define("test::slow", "(Tensor x) -> Tensor")
    @torch.library.impl("test::slow", "cpu")
    def slow(x):
        time.sleep(0.004 + EXTRA_S * IN_GRAPH[0])
        return x.clone()
    torch.library.register_fake("test::slow", torch.empty_like)
    IN_GRAPH, EXTRA_S = [False], {extra_s}

    class Slow(nn.Module):
        def forward(self, x):
            {statement}
            return torch.ops.test.slow(x)

    def workload():
        return nn.Sequential(nn.Linear(4, 4), Slow()), torch.randn(2, 4)

    def backend(graph, inputs):
        def run(*args):
            IN_GRAPH[0] = True
            result = graph(*args)
            IN_GRAPH[0] = False
            return [y + {error} for y in result]
        return run
"""


@pytest.fixture(scope="module")
def version(sweep, tmp_path_factory):
    file = tmp_path_factory.mktemp("gate") / "m.py"

    def version(statement="pass", extra_s=0, error=0, profile=False):
        write_file(file, MODEL.format(statement=statement, extra_s=extra_s, error=error))
        return sweep(file, backends=[f"{file}:backend"], timing_s=0.4, profile=profile).folder.path

    return version


@pytest.fixture(scope="module")
def before(version):
    return version(profile=True)


def gate(command, before, after):
    code, out, _ = command("diff", before, after, "--fail-slower", 30, "--format", "json")
    return code, json.loads(out)["rows"][1]["reason"]


def test_unchanged_code_passes(command, before, version):
    assert gate(command, before, version()) == (0, None)


def test_a_new_graph_break_trips_it(command, before, version):
    code, reason = gate(command, before, version(statement="print(end='')"))
    assert code == 1
    assert "a new graph break at m.py:13" in reason


def test_a_slowdown_trips_it_and_names_the_layer(command, before, version):
    after = version(extra_s=0.02, profile=True)
    code, reason = gate(command, before, after)
    assert code == 1
    assert reason.startswith("the speed-up fell")
    assert "most in 1 (+" in reason
    assert command("diff", before, after)[0] == 0
    assert gate(command, after, before) == (0, None)


def test_a_cell_that_no_longer_passes_trips_it(command, before, version):
    code, reason = gate(command, before, version(error=1))
    assert (code, reason.startswith("it is now wrong")) == (1, True)
