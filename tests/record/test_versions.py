"""Two versions of a job, as processes that are checked, timed in turn and profiled."""

import shlex
from itertools import groupby

import pytest

from compiletui.profiling import speedup
from compiletui.profiling.capture.supervise.command import causes
from compiletui.profiling.capture.supervise.command.launch import LaunchResult
from compiletui.profiling.capture.supervise.deadlines import Interruption
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.launch import LaunchFolder, Order
from compiletui.profiling.records.measurements import SideLayout
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.trajectory import TrajectoryOrder
from compiletui.profiling.runs.versions import comparing
from compiletui.profiling.sources.runs import source_of
from tests.record.empty_graph import EMPTY_GRAPH
from tests.support import line_of, until, write_file

JOB = """
import fcntl, os, sys, time
loading_s, workers, steps, edits = float(sys.argv[1]), *map(int, sys.argv[2:4]), sys.argv[4:]
log = open("pids", "a", buffering=1)
if "exclusive" in edits:
    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return steps
    def __getitem__(self, index):
        time.sleep(loading_s)
        print(loading_s, file=log)
        return torch.randn(4, 2)
model = nn.Linear(2, 2)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
if "compiles" in edits:
    model = torch.compile(model, backend="eager")
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step, x in enumerate(torch.utils.data.DataLoader(Batches(), None, num_workers=workers)):
    if "raises" in edits and step == 2:
        raise ValueError("bad edit")
    if "scales" in edits and os.environ["RANK"] == "1":
        x = 2 * x
    model(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture
def compare(project):
    write_file(project / "job.py", JOB)

    def compare(before, after, program="python", **more):
        before, after = (tuple(shlex.split(f"{program} job.py {x}")) for x in (before, after))
        run = comparing.start(
            comparing.CompareRequest(before=before, after=after, steps=3, timing_s=0.05, **more)
        )
        until(lambda: not run.live)
        return run

    return compare


@pytest.fixture
def compare_warm(compare, warm_python, monkeypatch):
    monkeypatch.setenv("PATH", str(warm_python.path.parent), prepend=":")
    return compare


def loaders_in_order(project):
    """For each stretch of batches from one version, its time for a batch and how many they were."""
    lines = (project / "pids").read_text().split()
    return [(float(seconds), len(list(same))) for seconds, same in groupby(lines)]


def test_a_version_is_timed_while_the_other_ones_workers_are_stopped(compare, project):
    run = compare("0.01 2 9999", "0.05 2 9999")
    assert [cell.state.status for cell in run.cells()] == ["ok", "ok"]
    timing = run.cells()[1].timing
    assert timing.layout is SideLayout.TAKING_TURNS
    assert speedup.wall_us(timing) > 20_000, "two workers cannot deliver faster than 25 ms a batch"
    stretches = loaders_in_order(project)
    assert len(stretches) >= 8
    assert min(count for _, count in stretches) >= 3


def test_versions_that_cannot_be_alive_together_run_in_mirrored_order(compare_warm, project):
    run = compare_warm("0.001 0 9999 exclusive", "0.002 0 9999 exclusive")
    assert run.cells()[1].timing.layout is SideLayout.MIRRORED
    checked, timed = [0.001, 0.002], [0.001, 0.002, 0.001]
    assert [seconds for seconds, _ in loaders_in_order(project)] == checked + timed
    assert all(cell.profiled for cell in run.cells())


def test_a_short_script_is_timed_too_and_a_compiled_version_has_its_lines(compare_warm, project):
    run = compare_warm("0 0 60", "0 0 60 compiles")
    before, after = run.cells()
    assert (before.plan.backend, after.plan.backend) == ("eager", "as-written")
    assert (after.state.status, after.check.outcome) == ("ok", "passed")
    assert len(after.timing.backend.blocks_us) >= 6
    lines = source_of(run).view("lines", Selection()).frame.set_index("line")
    line = lines.loc[line_of(project / "job.py", "square()")]
    assert line["before_us"] > 0
    assert line["after_us"] > 0


def test_a_version_that_fails_is_named(compare_warm):
    before, after = compare_warm("0 0 99", "0 0 99 raises").cells()
    assert after.state.error.startswith("the script failed: ValueError: bad edit")
    assert (before.state.status, before.state.error) == ("cancelled", "after gave no result")


def test_two_ranks_are_each_compared_and_are_timed_together(compare_warm):
    torchrun = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    run = compare_warm("0 0 9999", "0 0 9999 scales", torchrun)
    check = run.folder.training.read()
    assert (check.outcome, check.first_step) == ("failed", 1)
    assert check.reason.startswith("on rank 1, input[0] of")
    assert (run.plan.script.ranks, run.cells()[1].state.status) == (2, "wrong")
    assert run.cells()[1].timing is not None


def test_running_out_of_time_in_the_check_is_not_blamed_on_a_missing_step(tmp_path):
    launch = LaunchFolder(tmp_path)
    launch.order.write(Order((), None, "", trajectory=TrajectoryOrder(3)))
    launch.torch_imported.touch()
    result = LaunchResult(interruption=Interruption(Status.TIMEOUT, "no result after 9 s"))
    expected = "no result after 9 s, while the versions' results were being compared"
    assert causes.interruption(result, launch) == expected


GRAPHED = """
{graph}
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
    def forward(self, x):
        return self.linear(x).tanh()
model = forward = nn.Sequential(Block(), Block())
optimizer = torch.optim.SGD(model.parameters())
{compiling}
def step():
    forward(torch.ones(2, 4, requires_grad=True)).sum().backward()
    optimizer.step()
graph = Graph()
for _ in range(3):
    step()
graph.capture_begin()
step()
graph.capture_end()
while True:
    step()
"""


@pytest.mark.parametrize(
    "compiling",
    [
        "forward = torch.compile(model, backend='eager')",
        "forward = torch.compile(lambda x: model(x), backend='eager')",
        "for block in model: block.compile(backend='eager')",
    ],
    ids=["model", "function", "blocks"],
)
def test_a_version_that_compiles_before_its_own_graph_does_so_once_and_that_is_timed(
    compare_warm, project, compiling
):
    write_file(project / "job.py", GRAPHED.format(graph=EMPTY_GRAPH, compiling=compiling))
    run = compare_warm("a", "b")
    compilation = run.cells()[1].compilation
    assert compilation, [cell.state.error for cell in run.cells()]
    assert [event.kind for event in compilation.events] == ["graph"]
    assert compilation.compile_s >= compilation.events[0].seconds > 0
