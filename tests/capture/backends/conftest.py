import pytest
import torch
from torch._inductor import config

from compiletui.profiling.capture.hooks import switching
from compiletui.profiling.capture.scopes.variant import EAGER


@pytest.fixture(autouse=True)
def untouched_torch():
    """A worker may change torch's settings for good. A test in this process may not."""
    threads, matmul = torch.get_num_threads(), torch.get_float32_matmul_precision()
    torch.set_num_threads(1)
    with config.patch(freezing=False):
        yield
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision(matmul)
    EAGER.activate()
    torch.compiler.reset()


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def intercepted(monkeypatch):
    """As in a worker. Other tests in this process need their compile calls back."""
    context = torch._dynamo.eval_frame.OptimizeContext
    monkeypatch.setattr(context, "__call__", context.__call__)
    monkeypatch.setattr(switching._Switch, "intercepting", False)
    switching.intercept()
    yield
    EAGER.activate()
    switching.forget_own_compiles()
