"""From a recording with graph breaks to `git apply`."""

import json
import subprocess

from compiletui.profiling.runs import store

SCRIPT = """\
import torch

TOKEN = "hf_aBcDeFgHiJkLmNoPqRsTuVwXyZ0123456789"
net = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(net.parameters(), 0.01)


@torch.compile(backend="eager")
def loss_of(x):
    x = net(x)
    if x.abs().max() > 0:
        x = x.clamp(-1, 1)
    return x.mean() * x.max().item()


while True:
    optimizer.zero_grad()
    loss_of(torch.randn(3, 4)).backward()
    optimizer.step()
"""


def test_the_cures_that_pass_are_shown_and_exported(project, command):
    script = project / "broken.py"
    script.write_text(SCRIPT)
    code, _, err = command("record", "--cure-limit", "3000", "--", "python", "broken.py")
    assert code == 0, err
    assert "for at most 3000 s" in err
    assert "break at broken.py:11: `torch.where` cures it, and the check passed" in err
    assert script.read_text() == SCRIPT

    rows = json.loads(command("report", "last", "--view", "compile", "--format", "json")[1])["rows"]
    assert {row["line"]: row["cure"] for row in rows if row["kind"] == "break"} == {
        11: "`torch.where`",
        13: "`capture_scalar_outputs = True`",
    }
    folder = store.find("last").folder
    assert not folder.cure_trials.exists()
    saved = [path.read_bytes() for path in folder.path.rglob("*") if path.is_file()]
    assert not any(b"hf_aBcDe" in data for data in saved)

    assert command("export", "last", "-o", "cures.patch")[0] == 0
    subprocess.run(["git", "apply", "cures.patch"], check=True)
    assert "x = torch.where(x.abs().max() > 0, x.clamp(-1, 1), x)" in script.read_text()
    code, _, err = command("export", "last", "-o", "again.patch")
    assert code != 0
    assert "those have changed" in err
