"""Watched jobs that only a GPU can run."""

import sys
from pathlib import Path

import pytest

import compiletui
from compiletui.profiling.records.watch.events import HeldKind, MemoryPlace
from compiletui.profiling.trace.read.reader import read_trace
from tests.support import line_of, write_file

pytestmark = pytest.mark.gpu
MIB = 2**20
PRELUDE = """
    import itertools, os, time
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(2**30 / total)
    model = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1024)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
    def step(x):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    x = torch.ones(64, 1024, device="cuda")
"""


@pytest.fixture
def start(watched):
    return lambda source: watched(sys.executable, write_file(Path("gpu.py"), PRELUDE + source))


@pytest.mark.parametrize("graphs", ["own", "compiled"])
def test_every_profile_has_all_its_kernels(start, graphs):
    job = start(f"""
    run = lambda: step(x)
    if {graphs == "compiled"}:
        model = torch.compile(model, mode="reduce-overhead")
    if {graphs == "own"}:
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                run()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            run()
        run = graph.replay
    while not os.path.exists("stop"):
        run()
        torch.cuda.synchronize()
    """)
    job.until(lambda found: found.ranks[0].history.stretches[1])
    taken = [compiletui.watch(profile=job.path) for _ in range(3)]
    Path("stop").touch()
    assert job.finish()[0] == 0
    traces = [read_trace(next(each.path.rglob("trace.json.gz"))) for each in taken]
    names = [sorted(trace.timed["name"].astype(str)) for trace in traces]
    assert all(trace.on_gpu for trace in traces)
    assert "kernels-missing" not in {each.code for trace in traces for each in trace.warnings}
    assert names[0] == names[1] == names[2]
    assert all("matmul" in set(each.view()["part"]) for each in taken)
    assert job.read().ranks[0].events.warnings == ()


def test_growing_memory_is_traced_and_the_error_that_follows_says_what_was_alive(start):
    job = start("""
    torch.cuda.set_sync_debug_mode("error")  # Watching must never wait for the GPU.
    outputs = []
    while True:
        step(x)
        made = torch.ones(2**18, device="cuda")
        outputs.append(made)
        time.sleep(0.01)
    """)
    code, _, errors = job.finish()
    assert (code, "OutOfMemoryError" in errors) == (1, True), errors
    (rank,) = job.read().ranks
    trace = next(each for each in rank.events.growth if each.memory is MemoryPlace.GPU)
    container = trace.containers[0]
    assert (container.name, container.place.line) == ("outputs", line_of("gpu.py", ".append"))
    assert container.size == trace.grown == trace.steps * MIB
    assert trace.lines[0].place.line == line_of("gpu.py", "made = ")
    assert rank.history.stretches[0].memory.gpu_limit == pytest.approx(1024 * MIB, rel=0.01)

    (failure,) = rank.events.memory_failures
    held = {(each.kind, each.module): each.size for each in failure.held}
    assert held[HeldKind.OTHER, None] > 800 * MIB
    assert held[HeldKind.WEIGHT, "0"] == 4 * MIB + 4096
    assert sum(held.values()) == failure.allocator.allocated
    assert rank.events.warnings == ()


def test_a_large_batch_runs_out_of_memory_in_its_activations(start):
    job = start("""
    for _ in range(10):
        step(x)
    step(torch.ones(60_000, 1024, device="cuda"))
    """)
    assert job.finish()[0] == 1
    (failure,) = job.read().ranks[0].events.memory_failures
    assert (failure.step, failure.shapes, failure.usual_shapes) == (
        10,
        "[60000, 1024]",
        "[64, 1024]",
    )
    assert failure.requested == pytest.approx(60_000 * 4096, rel=0.01)
    assert (failure.held[0].kind, failure.held[0].module) == (HeldKind.ACTIVATION, "0")
    assert failure.allocator.limit - failure.allocator.allocated < failure.requested


def test_fragmentation_shows_in_the_allocators_figures(start):
    job = start("""
    for _ in range(10):
        step(x)
    torch.empty(800 * 2**20, dtype=torch.uint8, device="cuda")
    pieces = [torch.empty(40 * 2**20, dtype=torch.uint8, device="cuda") for _ in range(20)]
    del pieces[::2]
    torch.empty(300 * 2**20, dtype=torch.uint8, device="cuda")
    """)
    assert job.finish()[0] == 1
    (failure,) = job.read().ranks[0].events.memory_failures
    figures = failure.allocator
    assert figures.largest_free_block < failure.requested < figures.reserved - figures.allocated
    assert failure.where.own_frame.line == line_of("gpu.py", "300 *")
    assert not figures.expandable_segments
