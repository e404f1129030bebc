"""What only a GPU can show. `make gpu-check` runs these."""

import re
import subprocess
import sys

import pytest

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.sources.runs import RunSource
from tests.support import cell_of, frame_of, until, write_file

pytestmark = pytest.mark.gpu

BACKENDS = ("inductor", "reduce-overhead")
BARE_LOOP = """
import statistics, time, torch
def chain(a, b, c, d):
    return (a.relu() * b.tanh() + (c + 2).cos()) * d
inputs = [torch.randn(2**24, device="cuda") for _ in range(4)]
for step in (chain, torch.compile(chain)):
    # The median of several loops: a stall of the host spoils a single one.
    loops, count = [], 500
    for _ in range(21):
        torch.cuda.synchronize()
        began = time.perf_counter()
        with torch.no_grad():
            for _ in range(count):
                step(*inputs)
        torch.cuda.synchronize()
        loops.append((time.perf_counter() - began) / count * 1e6)
    print(statistics.median(loops))
"""


@pytest.fixture(scope="module")
def on_gpu(sweep):
    return lambda *workloads, **choices: sweep(
        *workloads, device="cuda:0", **{"timing_s": 1} | choices
    )


@pytest.fixture(scope="module")
def runs(on_gpu):
    """Started together, so that they also show two runs taking turns on one GPU."""
    started = {
        "inference": on_gpu(
            "pointwise", "resnet18", backends=BACKENDS, params={"matmul": "high"}, wait=False
        ),
        "train": on_gpu(
            "gpt",
            backends=BACKENDS,
            params={"mode": "train", "layers": 2, "autocast": "bfloat16"},
            wait=False,
        ),
    }
    until(lambda: not any(run.live for run in started.values()))
    return started


def test_every_cell_passes_its_check_and_has_pytorchs_own_totals(runs):
    for cell in (cell for run in runs.values() for cell in run.cells()):
        assert (cell.state.status, cell.check.outcome) == ("ok", "passed"), cell.log()
        work, theirs = CellProfile(cell).trace.work, cell.folder.profile.read()
        assert len(work) == theirs.device_events > 0
        assert work["dur_ns"].sum() / 1000 == pytest.approx(theirs.device_us, abs=1e-3)


def test_seven_kernels_become_one_near_the_memorys_limit(runs):
    (row,) = frame_of(runs["inference"], "delta", "inductor", "pointwise").to_dict("records")
    assert (row["before_kernels"], row["after_kernels"], row["matched"]) == (7, 1, True)
    (kernel,) = frame_of(runs["inference"], "headroom", "inductor", "pointwise").to_dict("records")
    assert kernel["bytes"] == 5 * 2**24 * 4
    assert 0.85 < kernel["of_limit"] < 1.1


def test_wall_time_is_that_of_a_bare_loop(runs):
    printed = subprocess.run([sys.executable, "-c", BARE_LOOP], capture_output=True, check=True)
    cell = cell_of(runs["inference"], "inductor", "pointwise")
    ours = [wall_time.eager_wall_us(CellProfile(cell)), wall_time.wall_us(CellProfile(cell))]
    bare = [float(word) for word in printed.stdout.split()]
    print(f"ours {ours}, a bare loop's {bare}")
    assert ours == pytest.approx(bare, rel=0.05)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("run", "workload"), [("inference", "resnet18"), ("train", "gpt")])
def test_the_sides_are_matched(runs, run, workload, backend):
    rows = frame_of(runs[run], "delta", backend, workload)
    least = 0.95 if (run, backend) == ("inference", "inductor") else 0.9
    for side in ("before_us", "after_us"):
        assert rows[side][rows["matched"]].sum() >= least * rows[side].sum()


def test_a_cuda_graphs_pool_counts_towards_its_peak(runs):
    peaks = [cell_of(runs["train"], backend).timing.backend.peak_bytes for backend in BACKENDS]
    assert peaks[1] > 0.9 * peaks[0]


def test_a_step_at_the_power_limit_is_reported_with_its_clock(on_gpu, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        def workload(device, n=0):
            return lambda x: x @ x, torch.randn(n, n, device=device, dtype=torch.bfloat16)
        """,
    )
    run = on_gpu(file, backends=["eager"], params={"n": "8,8192"}, profile=False, jobs=1)
    light, heavy = ({w.code: w.message for w in cell.state.warnings} for cell in run.cells())
    print(f"ours {heavy}")
    assert "throttled" not in light
    assert re.search(r"power limit.*, to \d+ of \d+ MHz", heavy["throttled"])


def test_a_stranger_on_the_gpu_is_reported(on_gpu, runs):
    assert not any(w.code == "gpu-shared" for c in runs["train"].cells() for w in c.state.warnings)
    holding = "import torch; torch.ones(1, device='cuda'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holding], **pipes) as stranger:
        stranger.stdout.readline()
        run = on_gpu("pointwise", backends=["eager"], profile=False, timing_s=0.1)
        stranger.communicate(b"\n")
    warnings = RunSource(run).view("summary", Selection()).warnings
    assert "gpu-shared" in [warning.code for warning in warnings]
