"""What a launcher prints after its job is saved without its secrets."""

import sys

import pytest

from compiletui.profiling.runs import starting
from compiletui.profiling.runs.request import Request
from tests.support import until


@pytest.mark.usefixtures("warm")
def test_a_launchers_last_words_are_masked(tmp_path, monkeypatch):
    script = tmp_path / "launch.sh"
    script.write_text('pw=$2; shift 2; "$@"; echo "ended for $pw and $HF_TOKEN"')
    monkeypatch.setenv("HF_TOKEN", "MadeUpToken0001")
    request = Request(
        ("pointwise",),
        backends=("eager",),
        params={"n": ("64",)},
        device="cpu",
        python=sys.executable,
        launcher=f"sh {script} --password MadeUpKey0002",
        profile=False,
        timing_s=0.05,
    )
    run = starting.start(request)
    until(lambda: not run.live)
    assert "ended for *** and ***" in run.folder.log.read_text()
