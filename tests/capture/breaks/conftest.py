import pytest
import torch

from tests.recorders import shared_recorder


@pytest.fixture(scope="session")
def recorder():
    return shared_recorder()


@pytest.fixture
def log(recorder):
    torch.compiler.reset()
    recorder.start_again()
    yield recorder.compile_log
    torch.compiler.reset()
