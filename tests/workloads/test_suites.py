"""Each suite through real workers, at small sizes and with next to no time for sampling.

Of a suite with many workloads, a few get workers, and all are checked in this process.
"""

from collections import Counter
from dataclasses import replace

import pytest

from compiletui.profiling.backends import CATALOGUE
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.checkup import Health
from compiletui.profiling.runs import planning, starting
from compiletui.profiling.runs.request import Request
from compiletui.profiling.sources.runs import RunSource
from compiletui.workloads.suites import SUITES
from tests.capture.backends.in_process import compile_and_check

pytestmark = pytest.mark.xdist_group("suites")

NODES = {
    "f1": (4, 4),
    "fsum": (9, 6),
    "fconcat": (5, 4),
    "fsum2": (63, 33),
    "fsummulti": (14, 9),
    "fsummulti2": (122, 63),
    "fcos": (8, 6),
    "fcos2": (62, 33),
}


@pytest.fixture
def run(runner, device, monkeypatch):
    def start(name, params, profile=False, **changes):
        monkeypatch.setitem(SUITES, name, replace(SUITES[name], timing_s=0.01, **changes))
        spelled = {key: (str(value),) for key, value in (params | {"threads": 1}).items()}
        started = runner.start(Request(suite=name, params=spelled, device=device, profile=profile))
        starting.follow(started)
        return lambda view="summary": RunSource(started).view(view, Selection()).frame

    return start


def assert_all_passed(summary, cells):
    outcomes = summary[["status", "check"]].to_numpy().tolist()
    assert outcomes == [["ok", "passed"]] * cells, summary["error"].dropna().tolist()


def test_what_each_suite_plans(runner):
    probe = runner.probe()
    cells = {n: planning.make_plan(Request(suite=n, device="cpu"), probe).cells for n in SUITES}
    counts = {name: Counter(cell.backend for cell in cells[name]) for name in cells}
    every = dict.fromkeys(probe.backends["cpu"].keys() - {"as-written"}, 1)
    assert counts == {
        "overhead": dict.fromkeys(["eager", "aot-nop", "dynamo-eager", "inductor", "tvm"], 2),
        "cse": {"eager": 8, "fx": 8, "fx-cse": 8},
        "operators": {"eager": 63, "inductor": 63, "torchscript": 9},
        "modes": dict.fromkeys(["eager", "inductor", "reduce-overhead", "max-autotune"], 2),
        "backends": every,
    }
    assert every.keys() >= CATALOGUE.keys() - {"as-written"}
    assert {(c.params["n"], c.params["threads"]) for c in cells["operators"]} == {
        (n, 1) for n in (1, 512, 8192)
    }
    assert {cell.params["matmul"] for cell in cells["modes"]} == {"high"}
    assert not any(cell.named for plan in cells.values() for cell in plan)


def test_overhead(run):
    summary = run("overhead", {}, backends=("aot-nop", "dynamo-eager"))()
    assert_all_passed(summary, 6)
    assert {params["mode"] for params in summary["params"]} == {"forward", "train"}


def test_cse(run):
    summary = run("cse", {"n": 64}, workloads=("cse/fsum",))()
    assert_all_passed(summary, 3)
    assert tuple(summary["graph_nodes"][1:]) == NODES["fsum"]


@pytest.mark.parametrize("name", SUITES["cse"].workloads)
def test_each_cse_case_loses_its_repeated_nodes_and_passes_the_check(name, device):
    both = (compile_and_check(name, backend, device, n=64) for backend in SUITES["cse"].backends)
    assert tuple(each.graph_nodes() for each in both) == NODES[name.removeprefix("cse/")]


def test_operators(run):
    """One case of each kind of step: in place, into `out=`, and with a backward pass."""
    workloads = ("ops/inplace", "ops/addnorm-out", "ops/addnorm-backward")
    view = run("operators", {"n": 3}, backends=("fx",), workloads=workloads)
    assert_all_passed(view(), 8)
    matrix = view("matrix")
    assert Counter(matrix["against"]) == {"eager": 3, "torchscript": 2}
    assert (matrix["fx"] > 0).all()


@pytest.mark.parametrize("name", SUITES["operators"].workloads)
def test_each_operator_passes_the_check_with_its_strides(name, device):
    """`compile_and_check` asserts that."""
    baselines = SUITES["operators"].also_against
    for backend in ("eager", "fx", *(each for each in baselines if name in baselines[each])):
        compile_and_check(name, backend, device, n=3)


def test_inductor_writes_a_strided_out_in_one_kernel_of_its_own(run):
    view = run("operators", {"n": 3}, True, workloads=("ops/out-strided",), also_against={})
    assert_all_passed(summary := view(), 2)
    assert summary.loc[1, ["graph_breaks", "kernels"]].tolist() == [0, 1]


def test_modes(run):
    summary = run("modes", {"n": 64}, workloads=("pointwise",))()
    assert_all_passed(summary, 4)


def test_backends(run):
    small = {"batch": 2, "size": 32, "inputs": 2}
    summary = run("backends", small, backends=("torchscript", "torchscript-frozen"))()
    assert_all_passed(summary[:2], 2)
    assert (summary.loc[:1, ["first_call_s", "latency_us"]] > 0).all(axis=None)
    assert summary.loc[2, "status"] == "unavailable"
    assert "-p mode=inference" in summary.loc[2, "error"]


def test_doctor_tries_the_toolchain_and_backends(runner, device):
    results = runner.examine(device, ["fx", "openxla", "no-such-backend"]).results
    health = {name: result.health for name, result in results.items()}
    on_gpu = Health.UNAVAILABLE if device == "cpu" else Health.OK
    assert [health[name] for name in ("torch", "c++", "fx")] == [Health.OK] * 3
    assert [health[name] for name in ("cupti", "triton")] == [on_gpu] * 2
    assert health["openxla"] is Health.UNAVAILABLE
    assert health["no-such-backend"] is Health.FAILED
    assert "-b no-such-backend" in results["no-such-backend"].advice
