"""Edits that only a GPU can run."""

import sys

import pytest

from compiletui.profiling.runs.versions import comparing
from tests.support import frame_of, until, write_file

pytestmark = pytest.mark.gpu

JOB = """
import sys
edits = sys.argv[1:]
torch.backends.cuda.matmul.allow_tf32 = "tf32" in edits
model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 8)).cuda()
captures = "graph" in edits
optimizer = torch.optim.AdamW(model.parameters(), capturable=captures, fused=captures)
forward = torch.compile(model) if "compiled" in edits else model
x, y = torch.empty(64, 256, device="cuda"), torch.empty(64, 8, device="cuda")
def step():
    optimizer.zero_grad()
    (forward(x) - y).square().mean().backward()
    if "no-clipping" not in edits:
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()
graph, stream = None, torch.cuda.Stream()
with torch.cuda.stream(stream):
    for number in range(10**7):
        x.copy_(torch.randn(64, 256))
        y.copy_(torch.randn(64, 8))
        if "graph" in edits and number == 3:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream):
                step()
        graph.replay() if graph else step()
"""
CONVNET = """
layers = [(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(8)]
model = nn.Sequential(*(layer for block in layers for layer in block)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    optimizer.zero_grad()
    (model(torch.randn(32, 16, 56, 56, device="cuda")) - 1).square().mean().backward()
    optimizer.step()
"""


@pytest.fixture
def compare(project, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    before = sys.executable, str(write_file(project / "job.py", JOB))

    def compare(*edits, **more):
        request = comparing.CompareRequest(before=before, after=(*before, *edits), **more)
        run = comparing.start(request)
        until(lambda: not run.live)
        return run, run.folder.training.read()

    return compare


def test_a_compiled_step_in_the_scripts_own_graph_passes_and_is_timed(compare):
    run, check = compare("tf32", "compiled", "graph", allow=("tf32",))
    assert check, [cell.state.error for cell in run.cells()]
    assert (check.outcome, check.steps) == ("passed", 30), check.reason
    assert run.cells()[1].timing.backend.peak_bytes > 0
    compilation = run.cells()[1].compilation
    assert compilation.compile_s > 0.1
    assert not [event for event in compilation.events if "_hooks" in event.reason]
    lines = frame_of(run, "python", "eager")
    assert 0 < lines["exposed_us"].sum() <= lines["host_us"].sum()


@pytest.mark.parametrize(
    ("edits", "difference"), [(("graph", "no-clipping"), "gradient"), (("tf32",), "output")]
)
def test_a_harmful_edit_fails(compare, edits, difference):
    _, check = compare(*edits, is_timed=False)
    assert (check.outcome, check.first_difference) == ("failed", difference), check.reason


def test_a_convnet_that_amplifies_rounding_repeats_itself_exactly(project, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    command = sys.executable, str(write_file(project / "convnet.py", CONVNET))
    request = comparing.CompareRequest(before=command, after=(*command, "x"), is_timed=False)
    run = comparing.start(request)
    until(lambda: not run.live)
    check = run.folder.training.read()
    assert (check.outcome, check.steps, check.method) == ("passed", 30, None), check.reason
    assert not any(step.error for step in check.trajectory)
