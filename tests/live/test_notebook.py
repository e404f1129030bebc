"""A user's journey in a real Jupyter kernel."""

import html
import os
import signal
import threading
from pathlib import Path

import pytest

import compiletui
from compiletui.folders import cache_folder
from tests.live.kernel import running_notebook
from tests.support import is_running, until

MODEL = """
    def squash(x):
        return torch.tanh(x * SCALE + OFFSET)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.norm = nn.Linear(16, 16), nn.BatchNorm1d(16)

        def forward(self, x):
            x = self.norm(self.layer(x))
            return squash(x) + x.sin()  # <b>$1 or $2</b>
"""
OBJECTS = """
    SCALE, OFFSET = 3, torch.ones(16, device=DEVICE)
    model, x = Net().to(DEVICE), torch.randn(8, 16, device=DEVICE)
    model.layer.bias.data.fill_(1234.5678)
    model(x).sum().backward()
    model.norm.eval()

    def state():
        tensors = [x, *model.state_dict().values(), *(p.grad for p in model.parameters())]
        generators = [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]
        return repr([
            [(t.tolist(), t.device, t.data_ptr(), t.requires_grad) for t in tensors],
            [(m.training, sorted(vars(m))) for m in model.modules()],
            [g.tolist() for g in generators], random.getstate(), numpy.random.get_state(),
        ])

    before = state()
"""


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    with running_notebook(tmp_path) as notebook:
        notebook.cell(
            "import os, random, sys, time, compiletui, numpy, torch; from torch import nn"
        )
        notebook.cell(MODEL)
        yield notebook


def measure(notebook, device, backend):
    """Trains the model of a cell, and checks all that holds on any device. Returns the results."""
    notebook.cell(f"DEVICE = {device!r}; CHOSEN = 'cpu' if DEVICE == 'cpu' else None")
    notebook.cell(OBJECTS)
    *_, drawn = notebook.cell(f"""
        results = compiletui.run((model, x), backends={backend!r}, train=True, device=CHOSEN)
        results
    """)
    assert notebook.value("state() == before")
    results = compiletui.open(notebook.value("str(results.path)"))
    summary = results.view()
    assert summary["status"].tolist() == ["ok", "ok"], summary["error"].tolist()
    assert summary[["workload", "check"]].values[1].tolist() == ["live:Net", "passed"]

    lines = results.view("lines").set_index(["file", "line"])["text"]
    assert lines["cell-squash.py", 2] == "return torch.tanh(x * SCALE + OFFSET)"
    assert lines["cell-squash.py", 10] == "x = self.norm(self.layer(x))"
    assert results.view("why").attrs["headline"] in html.unescape(drawn.data["text/html"])
    assert "Where the time went" in drawn.data["text/html"]
    assert any("<progress" in page and "live:Net" in page for page in notebook.redrawn)
    assert "<progress" not in notebook.redrawn[-1]
    return results


def copy_of(results):
    return cache_folder() / "objects" / results._source.run.plan.objects


def test_a_class_from_a_cell_is_measured_drawn_and_interrupted(notebook, warm_python, tmp_path):
    notebook.cell(f"""
        from compiletui.profiling.runs import planning
        import functools
        planning.Settings = functools.partial(planning.Settings, timing_s=0.05)
        sys.executable = {str(warm_python.path)!r}
    """)
    results = measure(notebook, "cpu", "aot_eager")
    weights = notebook.value("model.layer.bias.detach().numpy().tobytes()")
    assert weights in (copy_of(results) / "Net.pt").read_bytes()
    assert copy_of(results).stat().st_mode & 0o077 == 0
    for file in filter(Path.is_file, results.path.rglob("*")):
        assert file.name.endswith((".json", ".json.gz", ".txt", ".lock")), file
        assert weights not in file.read_bytes()

    kernel, sign = notebook.value("os.getpid()"), tmp_path / "worker"

    def interrupt():
        until(sign.is_symlink)
        os.kill(kernel, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    stopped, _ = notebook.cell(
        """
        def hangs(x):
            os.symlink(str(os.getpid()), "worker")
            time.sleep(1000)

        compiletui.tune((hangs, x), device="cpu")
        """,
        raises="KeyboardInterrupt",
    )
    assert not is_running(int(sign.readlink().name))
    assert stopped.data["text/plain"].startswith("Stopped. compiletui.open(")

    # Only the latest copy is kept, and not beyond its kernel.
    tuning = compiletui.open("last")
    assert (copy_of(results).exists(), copy_of(tuning).exists()) == (False, True)
    os.kill(kernel, signal.SIGKILL)
    until(lambda: not copy_of(tuning).exists())
    for again in (lambda: compiletui.bisect(results), lambda: compiletui.tune(resume=tuning)):
        with pytest.raises(compiletui.CompiletuiError, match="their copy is gone"):
            again()
    assert "cell-squash.py" in compiletui.open(results.path).view("lines")["file"].tolist()


@pytest.mark.gpu
def test_it_works_after_the_kernel_has_used_cuda(notebook):
    results = measure(notebook, "cuda", "inductor")
    assert notebook.value("torch.cuda.is_initialized()")
    assert results.view()["device"].str.startswith("cuda").all()
    # The kernel holds the GPU as it waits. Other tests may too, so this is only shown.
    print(results.view().attrs["warnings"])

    *_, drawn = notebook.cell("""
        with torch.profiler.profile() as profile:
            model(x)
            torch.cuda.synchronize()
        compiletui.open(profile)
    """)
    assert "Kernels" in drawn.data["text/html"]
