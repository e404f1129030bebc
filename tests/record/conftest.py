import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from compiletui.folders import cache_folder
from compiletui.profiling import shell
from compiletui.profiling.runs import recording
from tests.support import until

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder with the sample scripts and a good checkpoint, as the working directory."""
    shutil.copytree(SCRIPTS, tmp_path, dirs_exist_ok=True)
    # The scratch layer leaves the cache alone, so what a script writes through these links is real.
    cache_folder().mkdir(parents=True, exist_ok=True)
    outside = Path(tempfile.mkdtemp(dir=cache_folder()))
    for name in ("checkpoint", "pids", "hanging"):
        (tmp_path / name).symlink_to(outside / name)
    (tmp_path / "checkpoint").write_text("good")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for name, value in {
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return tmp_path


@pytest.fixture
def record(project):
    """Records a command for real, by default on a backend that compiles quickly."""
    runs = []

    def record(command, backends=("dynamo-eager",), wait=True, timing_s=0.05, **more):
        words = shell.split_command(command)
        runs.append(
            recording.start(recording.RecordRequest(words, backends, timing_s=timing_s, **more))
        )
        if wait:
            until(lambda: not runs[-1].live)
        return runs[-1]

    yield record
    for run in runs:
        run.cancel()
    until(lambda: not any(run.live for run in runs))


@pytest.fixture
def record_warm(record, warm_python, monkeypatch):
    """As `record`, but `python` and `torchrun` are warm. See `tests/warm/fixtures.py` for when."""
    monkeypatch.setenv("PATH", str(warm_python.path.parent), prepend=":")

    def record_warm(*arguments, **more):
        with warm_python.waiting_for_the_end():
            return record(*arguments, **more)

    return record_warm
