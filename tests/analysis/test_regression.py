import gzip
import json

import pytest

from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from tests import staging
from tests.preemption import remove_preemption
from tests.support import write_file
from tests.trace.building import document, launched, operator, step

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
        run = sweep(file, backends=[f"{file}:backend"], profile=profile)
        return remove_preemption(run).folder.path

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
    assert "mostly in 1 (+" in reason
    assert "us at m.py:14)" in reason
    assert command("diff", before, after)[0] == 0
    assert gate(command, after, before) == (0, None)


def test_a_cell_that_no_longer_passes_trips_it(command, before, version):
    code, reason = gate(command, before, version(error=1))
    assert (code, reason.startswith("it is now wrong")) == (1, True)


def staged(name, backend, eager_us, wall_us):
    """The recorded kernels take 279 us under reduce-overhead, and 262 us under inductor."""
    run = staging.planned(["eager", backend], name)
    staging.put(run, "eager", Status.OK, eager_us, trace="eager", eager_us=eager_us)
    staging.put(run, backend, Status.OK, wall_us, trace=backend, eager_us=eager_us)
    return run.folder.path


@pytest.mark.parametrize(
    ("backend", "first", "second", "trips"),
    [
        pytest.param("reduce-overhead", (2400, 285), (1200, 285), False, id="quicker host"),
        pytest.param("reduce-overhead", (2400, 285), (1200, 330), True, id="and a slower replay"),
        pytest.param("reduce-overhead", (2400, 285), (2400, 330), True, id="same host"),
        pytest.param("inductor", (1400, 1000), (2100, 1700), False, id="slower host, unevenly"),
        pytest.param("inductor", (1400, 1000), (2100, 2100), True, id="and a slower wrapper"),
        pytest.param("inductor", (2400, 1600), (1600, 1550), True, id="quicker host, no gain"),
    ],
)
def test_a_change_of_the_hosts_speed_is_not_a_regression(command, backend, first, second, trips):
    runs = staged("first", backend, *first), staged("second", backend, *second)
    code, out, _ = command("diff", *runs, "--fail-slower", 5, "--format", "json")
    result = json.loads(out)
    assert code == trips
    assert ("eager-time-moved" in [warning["code"] for warning in result["warnings"]]) != trips


def test_the_complaint_names_the_cell_with_its_parameters(command):
    runs = staged("first", "inductor", 1000, 500), staged("second", "inductor", 1000, 1000)
    _, _, complaint = command("diff", *runs, "--fail-slower", 5)
    assert "resnet18 mode=inference on inductor regressed: the speed-up fell 50%" in complaint


def one_kernel(name, kernel_us, eager_us, wall_us, dispatch_us=3, **state):
    """Both cells launch one kernel, and the host takes `dispatch_us` to get to that launch."""
    run = staging.planned(["eager", "inductor"], name)
    staging.put(run, "eager", Status.OK, eager_us, eager_us=eager_us)
    staging.put(run, "inductor", Status.OK, wall_us, eager_us=eager_us, **state)
    for cell, micros in zip(run.cells(), (1, kernel_us), strict=True):
        _, *launch = launched("aten::add", "add_kernel", 1, micros)
        events = [step(0, 0, wall_us), operator("aten::add", 1, dispatch_us + 1), *launch]
        cell.folder.trace.write_bytes(gzip.compress(document(events).encode()))
    return run.folder.path


@pytest.mark.parametrize(
    ("dispatch_us", "wall_us", "trips"),
    [
        pytest.param(42, 70, False, id="slower host"),
        pytest.param(30, 70, True, id="slower backend"),
        pytest.param(42, 90, True, id="both"),
    ],
)
def test_eagers_trace_tells_a_slower_host_from_a_slower_backend(
    command, dispatch_us, wall_us, trips
):
    """Eager is GPU-bound, so its wall time stays at 100 us whatever the host does."""
    first = one_kernel("first", 20, 100, 50, dispatch_us=30)
    second = one_kernel("second", 20, 100, wall_us, dispatch_us=dispatch_us)
    code, out, _ = command("diff", first, second, "--fail-slower", 5, "--format", "json")
    assert code == trips
    assert ("slower-host" in [warning["code"] for warning in json.loads(out)["warnings"]]) != trips


@pytest.mark.parametrize(
    ("throttled", "wall_us", "trips"), [(True, 650, False), (True, 700, True), (False, 650, True)]
)
def test_a_throttled_gpus_time_counts_when_wall_time_follows(command, throttled, wall_us, trips):
    warnings = (Notice("throttled", "the GPU's clock was held back"),) * throttled
    first = one_kernel("first", 608, 654, 654)
    second = one_kernel("second", 650, wall_us, wall_us, warnings=warnings)
    code, out, _ = command("diff", first, second, "--fail-slower", 5, "--format", "json")
    excuses = [w["message"] for w in json.loads(out)["warnings"] if w["code"] == "throttled"]
    assert code == trips
    assert ["GPU time rose 7%" in excuse for excuse in excuses] == [True] * (not trips)


def test_a_tiny_kernels_jitter_neither_trips_it_nor_gets_the_blame(command):
    def reason(*later):
        _, out, _ = command("diff", first, one_kernel(*later), "--format", "json")
        return json.loads(out)["rows"][1]["reason"]

    first = one_kernel("first", 1.2, 100, 100)
    assert reason("jitter", 1.5, 100, 100) is None
    assert reason("slower", 2.4, 100, 100).startswith("GPU time rose 100%")
    assert reason("host", 1.5, 50, 95) == "the speed-up fell 47%, from 1.00x to 0.53x"
