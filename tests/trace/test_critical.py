"""The critical path, on traces whose answer can be seen by eye."""

import itertools

import pytest

from compiletui.profiling.analysis.step.critical import CriticalPaths
from compiletui.profiling.analysis.timeline.lanes import Timeline
from compiletui.profiling.trace.read.reader import read_trace
from tests.trace.building import (
    annotation,
    call,
    kernel,
    operator,
    recorded,
    rows,
    span,
    step,
    view_of,
)


def path(trace):
    return [(row["name"], row["part"], row["duration_us"]) for row in rows("critical", trace)]


def assert_fills_its_steps(trace):
    paths = CriticalPaths(trace)
    for number, (start, end) in enumerate(paths.windows):
        events = paths.path(number)
        assert (events[0].start_ns, events[-1].end_ns) == (start, end)
        assert all(one.end_ns == other.start_ns for one, other in itertools.pairwise(events))


def test_it_goes_from_the_host_to_the_gpu_and_back_at_a_wait(read):
    trace = read(
        [
            step(1, 0, 200),
            annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 10),
            *(operator("aten::mm", 20, 10), call(25, 1, dur=5), kernel("gemm", 35, 100, 1)),
            *(
                operator("aten::relu", 40, 10),
                call(45, 2, dur=5),
                kernel("elementwise_kernel", 136, 14, 2),
            ),
            *(operator("aten::item", 60, 100), call(65, 3, "cudaStreamSynchronize", dur=90)),
        ]
    )
    assert [(name[:9], part, us) for name, part, us in path(trace)] == [
        ("enumerate", "data", 10),
        ("Python", "python", 10),
        ("aten::mm", "launch", 10),
        ("starting ", "launch", 5),
        ("gemm", "matmul", 100),
        ("starting ", "launch", 1),
        ("elementwi", "pointwise", 14),
        ("cudaStrea", "sync", 5),
        ("aten::ite", "launch", 5),
        ("Python", "python", 40),
    ]
    assert "200.0 us: 50% matmul, 25% python, 10% launch" in view_of("critical", trace).caption
    assert [each.name for each in Timeline(trace).critical] == ["data", "host", "GPU", "host"]


def test_a_collective_is_on_it_only_as_far_as_a_kernel_waits_for_it(read):
    def trace_with(collective_us):
        waits_until = max(110, 20 + collective_us)
        return read(
            [
                step(1, 0, 10),
                *(call(1, 1), kernel("gemm", 10, 100, 1)),
                *(call(3, 2), kernel("ncclKernel_AllReduce", 20, collective_us, 2, stream=9)),
                *(call(5, 3), kernel("adam", waits_until, 10, 3)),
            ]
        )

    assert "communication" not in [part for _, part, _ in path(trace_with(50))]
    assert ("ncclKernel_AllReduce", "communication", 200) in path(trace_with(200))


@pytest.mark.parametrize(
    ("collective_us", "last_launch", "at_stake_us"),
    [(200, 5, [110]), (50, 5, []), (200, 400, [])],
    ids=["waited for", "hidden by compute", "over before the host launches more"],
)
def test_communication_is_a_finding_only_if_it_holds_up_the_step(
    read, collective_us, last_launch, at_stake_us
):
    last_start = max(110, 20 + collective_us, last_launch + 5)
    trace = read(
        [
            step(1, 0, last_launch + 5),
            *(call(1, 1), kernel("gemm", 10, 100, 1)),
            *(call(3, 2), kernel("ncclKernel_AllReduce", 20, collective_us, 2, stream=9)),
            *(call(last_launch, 3), kernel("adam", last_start, 10, 3)),
        ]
    )
    found = [row for row in rows("findings", trace) if row["code"] == "exposed-communication"]
    assert [row["at_stake_us"] for row in found] == at_stake_us


def test_it_follows_the_longer_branch_of_a_cuda_graph(read):
    events = [step(1, 0, 30), call(0, 1, "cudaGraphLaunch", dur=30), kernel("first", 10, 30, 1)]
    events += [kernel("short", 40, 10, 1), kernel("long", 40, 60, 1, stream=8)]
    found = path(read([*events, kernel("join", 100, 5, 1)]))
    assert [name for name, _, _ in found] == ["starting a kernel", "first", "long", "join"]


def test_a_host_that_runs_ahead_does_not_make_the_step_longer(read):
    events = []
    for number in range(3):
        events += [step(number, 10 * number, 10), call(10 * number + 1, number + 1)]
        events.append(kernel("gemm", 5 + 100 * number, 100, number + 1))
    assert path(read(events)) == [("gemm", "matmul", 100)]


def test_on_the_cpu_it_has_operators_by_family_and_the_wait_for_gloo(read):
    events = [step(1, 0, 100), operator("aten::linear", 0, 40), operator("aten::addmm", 5, 30)]
    events.append(span("user_annotation", "gloo:all_reduce", 30, 50, tid=10))
    assert path(read(events)) == [
        ("aten::linear", "matmul", 40),
        ("gloo:all_reduce", "communication", 40),
        ("Python", "python", 20),
    ]


@pytest.mark.parametrize("name", ["resnet18.reduce-overhead", "resnet18.eager"])
def test_on_a_real_trace_it_is_as_long_as_the_step(name):
    trace = recorded(name)
    assert_fills_its_steps(trace)
    (number,) = {row["step"] for row in rows("critical", trace)}
    host_us = {row["step"]: row["host_us"] for row in rows("steps", trace)}[number]
    assert sum(us for _, _, us in path(trace)) == pytest.approx(host_us)


def test_it_has_no_gap_or_overlap_in_traces_from_elsewhere(corpus):
    for file in (corpus / "public").glob("*.json.gz"):
        assert_fills_its_steps(read_trace(file))
