import pytest
import torch

from compiletui.profiling.capture.recorder.recorder import Recorder


@pytest.fixture(scope="session")
def recorder():
    """Its hooks stay for good, so the tests share one."""
    return Recorder(quiet=True)


@pytest.fixture
def log(recorder):
    torch.compiler.reset()
    recorder.start_again()
    yield recorder.compile_log
    torch.compiler.reset()
