"""Cells that only a GPU can run. They may share it, since nothing here depends on their times."""

import functools

import pytest

from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.profiles.cell import CellProfile
from tests.support import cell_of, frame_of, write_file

pytestmark = pytest.mark.gpu


@pytest.fixture
def on_gpu(sweep):
    return functools.partial(sweep, device="cuda:0", timing_s=0.1)


def test_real_faults_cost_only_their_cells(on_gpu, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        def too_large(device):
            return lambda x: x.new_empty(2**40), torch.randn(4, device=device)
        def asserts():
            return nn.Embedding(4, 4), torch.tensor([9])
        def dropout():
            return nn.Sequential(nn.Linear(64, 64), nn.Dropout()), torch.randn(8, 64)
        """,
    )
    names = [f"{file}:{name}" for name in ("too_large", "asserts", "dropout")]
    run = on_gpu(*names, backends=["inductor"], params={"mode": "forward"}, profile=False)
    assert "CUDA out of memory" in cell_of(run, "inductor", "too_large").state.error
    assert "device-side assert" in cell_of(run, "inductor", "asserts").state.error
    random = cell_of(run, "inductor", "dropout")
    assert (random.state.status, random.check.outcome) == ("ok", "passed")
    assert "fallback_random" in random.check.checked_build


def test_a_whole_step_is_replayed_with_and_without_a_compiler(on_gpu):
    params = {"mode": "train", "layers": 2, "autocast": "bfloat16", "optimizer": "adamw"}
    backends = ["eager+graph=step", "inductor+graph=step"]
    run = on_gpu("gpt", backends=backends, params=params)
    for backend in backends:
        cell = cell_of(run, backend)
        assert (cell.state.status, cell.check.outcome) == ("ok", "passed"), cell.log()
        assert host.replayed_share(CellProfile(cell).trace) > 0.9
        assert not frame_of(run, "layers", backend).empty


def test_a_step_that_waits_for_the_gpu_cannot_be_one_graph(on_gpu):
    cell = cell_of(on_gpu("host-sync", backends=["eager+graph=step"]), "eager+graph=step")
    assert cell.state.status == "failed"
    assert "cannot be one CUDA graph" in cell.state.error
