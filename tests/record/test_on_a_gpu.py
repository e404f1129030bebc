"""Scripts that only a GPU can run."""

import pytest
import torch

from compiletui.profiling.capture.device import peaks
from tests.record.checks import outcomes, verdict_row, warnings_of
from tests.support import write_file

pytestmark = pytest.mark.gpu


@pytest.fixture
def record_on_gpu(record, project, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    def record_on_gpu(source, backend):
        write_file(project / "script.py", source)
        return record("python script.py", [backend])

    return record_on_gpu


@pytest.mark.parametrize("warm_up", [1, 6])
def test_replays_of_the_scripts_own_graph_are_timed_and_no_backend_is(record_on_gpu, warm_up):
    source = f"""
        model = nn.Sequential(nn.Linear(64, 64), nn.Tanh()).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        x, graph = torch.ones(8, 64, device="cuda"), torch.cuda.CUDAGraph()
        def step():
            model(x).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range({warm_up}):
                step()
        with torch.cuda.graph(graph):
            step()
        while True:
            graph.replay()
        """
    run = record_on_gpu(source, "dynamo-eager")
    assert outcomes(run)["eager"] == ("ok", None), run.folder.output.read_text()[-3000:]
    assert outcomes(run)["dynamo-eager"][0] == "unavailable"
    assert "own-cuda-graph" in warnings_of(run)


def test_data_parallel_replicas_run_their_own_calls(record_on_gpu):
    source = """
        net = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(2)))
        model = nn.DataParallel(net.cuda(), device_ids=[0, 0])
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            model(torch.randn(8, 64, device="cuda")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        """
    run = record_on_gpu(source, "dynamo-eager+scope=blocks")
    assert outcomes(run)["dynamo-eager+scope=blocks"] == ("ok", None)
    assert verdict_row(run, "dynamo-eager+scope=blocks")["check"] == "skipped"
    assert run.cells()[-1].check.reason.startswith("nothing ran compiled")
    assert "data-parallel" in warnings_of(run)


def test_peaks_are_those_of_their_own_device_whichever_is_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    device = torch.device("cuda:1")
    with torch.cuda.device(1):
        expected = peaks._bandwidth(device)
    with torch.cuda.device(0):
        assert peaks._bandwidth(device) == pytest.approx(expected, rel=0.3)
