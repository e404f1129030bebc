import shutil

import pytest

from compiletui.profiling.runs.run import Run
from tests.support import recorded


@pytest.fixture
def export(command, tmp_path):
    def export(source, name, *flags):
        code, _, said = command("export", source, "-o", tmp_path / name, *flags)
        assert code == 0, said
        return tmp_path / name

    return export


@pytest.fixture
def resnet(tmp_path):
    return Run(shutil.copytree(recorded("resnet18").folder.path, tmp_path / "run"))
