"""A real comparison leaves the checkout, its index and its stash as they were."""

import json
import os
import signal
import subprocess
import sys

import pytest

from compiletui.profiling.runs import store
from tests.support import BRIEF_COMPILETUI, PATIENCE_S, until
from tests.versions.repositories import committed, everything_in, git, write

TRAIN = """\
import os
open("train.py", "a").write("# It changes itself.")
open("checkpoint", "w").write("overwritten")
print("has written, beside", sorted(os.listdir("parts")), open("untracked.txt").read())
import torch
from settings import DECAY
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=DECAY)
while True:
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
"""
JOB = ("--", sys.executable, "train.py")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """It has a stash, and staged, unstaged and untracked changes."""
    files = {"train.py": TRAIN, "settings.py": "DECAY = 0.1\n", "checkpoint": "good"}
    folder = committed(tmp_path / "repo", files | {"parts/old.py": ""})
    write(folder, {"checkpoint": "stashed"})
    git(folder, "stash", "-q")
    git(folder, "mv", "parts/old.py", "parts/new.py")
    write(folder, {"settings.py": "DECAY = 0.2\n", "untracked.txt": "and data"})
    os.utime(folder / "checkpoint", (1, 1))  # `git status` would now rewrite the index.
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return folder


def test_after_a_comparison(command, repo):
    untouched = everything_in(repo)
    code, out, err = command("compare", "--steps", "3", "--format", "json", *JOB)
    (row,) = json.loads(out)["rows"]
    assert (code, row["first_step"], row["first_difference"]) == (1, 1, "hyperparameter"), err
    assert row["before_wall_us"] > 0
    assert "run 2 of the check is the after version" in err
    before, after = store.find("last").cells()
    assert before.timing.batch.shapes == after.timing.batch.shapes == "[8, 4]"
    assert "beside ['old.py'] and data" in before.log()
    assert "beside ['new.py'] and data" in after.log()
    assert everything_in(repo) == untouched


def test_after_ctrl_c(repo):
    untouched = everything_in(repo)
    words = [*BRIEF_COMPILETUI, "compare", "--format", "json", *JOB]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            (run,) = until(store.saved)
            until(lambda: "has written" in run.cells()[0].log())
        finally:
            process.send_signal(signal.SIGINT)
        document = json.loads(process.communicate(timeout=PATIENCE_S)[0])
    assert (process.returncode, document["error"]["code"]) == (130, "interrupted")
    assert document["rows"][0]["check"] == "skipped"
    assert not run.live
    assert everything_in(repo) == untouched
