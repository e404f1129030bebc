"""Single kernels on a real GPU. Their tensors are far larger than its L2 cache."""

import sys

import pytest

import compiletui
from compiletui import consent
from compiletui.profiling.analysis.kernels import bottleneck
from compiletui.profiling.capture.device import ncu
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.sources.kernels import CellKernel
from compiletui.profiling.sources.runs import RunSource
from tests.support import write_file

pytestmark = pytest.mark.gpu

MODEL = """
def step(x, y, rows):
    return x.sin() * 2, y[rows].square().sum(1)

def workload(device):
    x, y = torch.randn(2**26, device=device), torch.randn(2**14, 2**12, device=device)
    return step, (x, y, torch.randperm(2**14, device=device))
"""
SCRIPT = """
class Wave(nn.Module):
    def forward(self, x):
        return x.sin() * 2

model, x = Wave(), torch.randn(2**26, device="cuda")
open("written", "w").close()
for _ in range(100_000):
    model(x)
"""
KERNELS = pytest.mark.parametrize(
    ("backend", "name"),
    [("inductor", "triton_poi"), ("inductor", "triton_red"), ("reduce-overhead", "triton_red")],
)


@pytest.fixture(autouse=True)
def trusted():
    """The tests share one run, which is in none of their histories."""
    with consent.given(True):
        yield


@pytest.fixture(scope="module")
def find(sweep, tmp_path_factory):
    model = write_file(tmp_path_factory.mktemp("kernels") / "model.py", MODEL)
    backends = ["inductor", "reduce-overhead"]
    source = RunSource(sweep(f"{model}:workload", backends=backends, device="cuda:0", cold=True))
    return lambda backend, name: CellKernel.find(source, Selection(backends=(backend,)), name)


@KERNELS
def test_the_run_keeps_what_triton_made(find, backend, name):
    kernel = find(backend, name)
    (kept,) = (each for each in kernel.profile.load_triton_kernels() if each.name == kernel.name)
    assert list(kept.listings) == ["ttir", "ttgir", "ptx", "sass"]
    (chosen,) = (config for config in kept.configs if config.chosen)
    work = kernel.profile.trace.work
    # A kernel with a device-side assert, such as a bounds check, is launched with at least 32.
    launched = max(chosen.registers, 32 if "__assertfail" in kept.listings["ptx"] else 0)
    assert {launched} == set(work["registers"][work["name"] == kernel.name])


@KERNELS
def test_ncu_agrees_with_the_profile(find, backend, name):
    if ncu.find() is None:
        pytest.skip(ncu.NOT_FOUND)
    kernel = find(backend, name)
    assert "Memory-bound" in kernel.inspect().caption
    counted_us = bottleneck.duration_us(bottleneck.typical(kernel.profile.inspected[0]))
    assert counted_us == pytest.approx(kernel.profiled_us, rel=0.15)


@KERNELS
def test_a_reproducer_agrees_with_the_profile(find, backend, name):
    kernel = find(backend, name)
    assert kernel.reproduce().median_us == pytest.approx(kernel.profiled_us, rel=0.15)


def test_ncu_counts_a_scripts_kernel_on_the_scratch_layer(tmp_path, monkeypatch):
    if ncu.find() is None:
        pytest.skip(ncu.NOT_FOUND)
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "infer.py", SCRIPT)
    results = compiletui.record([sys.executable, "infer.py"], backends="inductor")
    assert "Memory-bound" in compiletui.inspect(results, "triton_poi").view()["limit"].iloc[0]
    assert [path.name for path in tmp_path.iterdir()] == ["infer.py"]
