"""Versions of a job as processes that take turns. The timer forks, so it gets a process too."""

import subprocess
import sys
from itertools import groupby

import pytest

from compiletui.profiling import speedup
from compiletui.profiling.records import codec
from compiletui.profiling.records.measurements import SideLayout, Timing
from tests.support import write_file

TIMER = """
import sys
from pathlib import Path
from compiletui.errors import CompiletuiError
from compiletui.folders import cache_folder
from compiletui.profiling import locking
from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.capture.supervise.command.versions import JobVersion, VersionTimer
from compiletui.profiling.capture.supervise.deadlines import Deadlines
from compiletui.profiling.records import codec
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import Settings
from compiletui.profiling.runs import recording

invocation = recording.invocation_of([sys.executable, "job.py"])
edit = FileEdit(Path("knob.py"), sys.argv[1].encode())
versions = [JobVersion("before", invocation), JobVersion("after", invocation, (edit,))]
folder = RunFolder(Path("run").absolute())
folder.path.mkdir()
timer = VersionTimer(folder, Settings(timing_s=0.1), cache_folder(), Deadlines(folder, 600))
with locking.open_lock(folder.lock) as lock:
    locking.lock(lock)
    try:
        (timing,) = timer.time(versions)
    except CompiletuiError as error:
        sys.exit(str(error))
sys.stdout.buffer.write(codec.encode(timing))
"""
JOB = """
import knob, time
log = open("pids", "a", buffering=1)
class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6
    def __getitem__(self, index):
        time.sleep(knob.LOADING_S)
        print(knob.LOADING_S, file=log)
        return index
{before}
model = nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.0)
for _ in torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers={workers}):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""


@pytest.fixture
def compare(project):
    def compare(edited, workers=0, before=""):
        write_file(project / "job.py", JOB.format(workers=workers, before=before))
        (project / "knob.py").write_text("LOADING_S = 0.04")
        ended = subprocess.run([sys.executable, "-c", TIMER, edited], capture_output=True)
        assert (project / "knob.py").read_text() == "LOADING_S = 0.04"
        return ended.stderr.decode() if ended.returncode else codec.decode(Timing, ended.stdout)

    return compare


def loaders_in_order(project):
    """For each stretch of batches from one version, its time for a batch and how many they were."""
    lines = (project / "pids").read_text().split()
    return [(float(seconds), len(list(same))) for seconds, same in groupby(lines)]


def test_an_edit_to_the_loader_is_timed_while_the_other_versions_workers_are_stopped(
    compare, project
):
    timing = compare("LOADING_S = 0.08", workers=2)
    assert timing.layout is SideLayout.TAKING_TURNS
    means = speedup.eager_wall_us(timing), speedup.wall_us(timing)
    assert means == pytest.approx((20_000, 40_000), rel=0.3)
    assert speedup.of(timing).verdict == "slower"
    stretches = loaders_in_order(project)
    assert len(stretches) >= 6
    assert min(count for _, count in stretches) >= 3


def test_versions_that_cannot_be_alive_together_run_in_mirrored_order(compare, project):
    lock = "import fcntl; fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)"
    timing = compare("LOADING_S = 0.08", before=lock)
    assert timing.layout is SideLayout.MIRRORED
    assert [seconds for seconds, _ in loaders_in_order(project)] == [0.04, 0.08, 0.04]
    assert speedup.of(timing).value == pytest.approx(0.5, rel=0.2)


def test_a_version_that_fails_is_named(compare):
    assert compare("raise ValueError('bad edit')").startswith(
        "after: the script failed: ValueError"
    )
