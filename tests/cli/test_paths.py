"""A path that begins with the home folder of no user."""

import pytest

from tests.support import recorded


@pytest.mark.parametrize(
    "arguments",
    [
        "run pointwise --out ~no-such-user/run",
        "run pointwise --python ~no-such-user/python",
        "run ~no-such-user/model.py",
        "record --out ~no-such-user/run -- python train.py",
        "compare --patch ~no-such-user/edit.patch -- python train.py",
        "export RUN -o ~no-such-user/report.md",
        "tune --resume ~no-such-user/run",
    ],
)
def test_it_is_refused_in_one_line(command, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").touch()
    words = [recorded("pointwise").folder.path if w == "RUN" else w for w in arguments.split()]
    code, _, error = command(*words)
    assert (code, error.count("\n")) == (2, 1)
    assert "~no-such-user is no user's home folder" in error
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
