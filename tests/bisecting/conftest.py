import pytest
import torch

from compiletui.profiling.capture.scopes.variant import EAGER
from tests.bisecting import in_process
from tests.capture.backends.conftest import intercepted

__all__ = ["intercepted"]


@pytest.fixture
def bisected():
    threads = torch.get_num_threads()
    yield in_process.bisected
    torch.set_num_threads(threads)
    EAGER.activate()
    torch.compiler.reset()
