"""The views of one trace, on traces small enough to work out by hand."""

import pytest

from compiletui.errors import InputError, UsageError
from compiletui.profiling.analysis.timeline.idle import synchronizations
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.sources.traces import open_traces
from compiletui.profiling.views.formats import records
from compiletui.profiling.views.traces import drill
from compiletui.profiling.views.traces.detail import kernel_detail
from compiletui.profiling.views.traces.kernels import by_family
from tests.trace.building import (
    annotation,
    call,
    codes,
    column,
    document,
    frame,
    kernel,
    launched,
    operator,
    recorded,
    rows,
    step,
    view_of,
)

NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"


@pytest.fixture
def two_steps(read):
    return read(
        [
            *(step(1, 1, 99), step(2, 100, 100)),
            *launched("aten::mm", "gemm", 10, 10, [[2, 2]]),
            *launched("aten::mm", "gemm", 110, 30, [[4, 4]]),
            *(call(112, 112), kernel("split", 150, 10, 112, grid=[8, 1, 1], block=[32, 1, 1])),
        ]
    )


def test_kernels_are_per_step_and_their_calls_for_the_whole_trace(two_steps):
    expected = {"calls": 2, "total_us": 40, "step_us": 20, "share": 0.8, "min_us": 10, "max_us": 30}
    assert expected.items() <= rows("kernels", two_steps)[0].items()


def test_an_operator_with_two_kernels_is_one_call(two_steps):
    found = [(row["shapes"], row["calls"], row["step_us"]) for row in rows("operators", two_steps)]
    assert found == [("[[4,4]]", 1, 20), ("[[2,2]]", 1, 5)]
    behind = records(drill.of_operator(two_steps, "aten::mm", "[[4,4]]"))
    assert column(behind, "name", "step_us") == {"gemm": 15, "split": 5}


def test_one_trace_by_family():
    trace = recorded("resnet18.eager")
    top = records(by_family(trace))[0]
    assert (top["name"], top["calls"], round(top["step_us"], 1)) == ("convolution", 100, 205.0)
    assert drill.in_family(trace, "convolution").frame["share"].sum() == pytest.approx(top["share"])


def test_one_kernel_in_detail(two_steps):
    detail = kernel_detail(two_steps, "gemm")
    assert (detail.calls, detail.median_us, detail.histogram[0], detail.histogram[-1]) == (
        2,
        20,
        1,
        1,
    )
    assert column(records(detail.operators), "shapes", "share") == {
        "[[4,4]]": 0.75,
        "[[2,2]]": 0.25,
    }
    launches = records(kernel_detail(two_steps, "split").launches)
    assert launches == [{"calls": 1, "mean_us": 10, "grid": "8x1x1", "block": "32x1x1"}]


def test_kernels_replayed_from_a_graph_are_filed_under_its_launch():
    top = rows("operators", recorded("resnet18.reduce-overhead"))[0]
    assert (top["name"], top["calls"]) == ("cudaGraphLaunch", 5)


def test_idle_time_is_split_among_its_causes(read):
    trace = read(
        [
            *(call(1, 1), kernel("a", 10, 10, 1)),
            *(call(3, 2), kernel("queued", 22, 8, 2)),
            *(operator("aten::item", 5, 28), operator("aten::_local_scalar_dense", 6, 26)),
            call(7, 3, "cudaStreamSynchronize", dur=24),
            *(call(50, 4), kernel("after the wait", 55, 5, 4)),
            annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 62, 100),
            call(165, 5, "cudaMalloc", dur=7),
            *(call(180, 6), kernel("after loading", 181, 9, 6)),
            kernel("unlinked", 193, 1, 7),
        ]
    )
    assert column(rows("idle", trace), "cause", "step_us") == {
        "data loading": 100,
        "synchronization": 20,
        "host too slow": 13,
        "memory allocation": 7,
        "launch latency": 6,
        "unknown": 3,
        "between queued kernels": 2,
    }
    waits = synchronizations(trace)[["operator", "wait_ns", "idle_ns"]]
    assert waits.values.tolist() == [["aten::item", 24_000, 20_000]]


def test_idle_and_busy_time_add_up_to_the_span():
    trace = recorded("graph-break.inductor")
    idle = sum(row["step_us"] for row in rows("idle", trace))
    assert idle * 5 == pytest.approx(4515.485 - 113.853)


def test_communication_is_exposed_only_where_no_compute_runs(read):
    copy = kernel("Memcpy", 45, 10, stream=9, cat="gpu_memcpy")
    trace = read(
        [kernel("gemm", 10, 20), kernel(NCCL, 25, 25, stream=8), copy, kernel("add", 60, 1)]
    )
    assert column(rows("communication", trace), "state", "step_us") == {
        "compute only": 16,
        "compute and communication": 5,
        "exposed communication": 20,
        "transfers only": 5,
        "idle": 5,
    }


@pytest.fixture
def training(read):
    node = {"Sequence number": 5, "Fwd thread id": 1}
    return read(
        [
            *(frame("nn.Module: Net_0", 1, 60), frame("call", 2, 58)),
            *launched("aten::relu", "relu", 5, 1),
            *(frame("nn.Module: Linear_0", 20, 20), frame("call", 21, 18)),
            operator("aten::linear", 22, 10, args={"Sequence number": 5, "Fwd thread id": 0}),
            *launched("aten::mm", "gemm", 23, 10),
            annotation("backward", 100, 50),
            operator(
                "autograd::engine::evaluate_function: MmBackward0", 110, 20, tid=10, args=node
            ),
            *launched("aten::mm", "gemm", 112, 100, tid=10),
        ]
    )


def test_a_module_gets_the_backward_work_of_its_operators(training):
    found = [(r["name"], r["inside"], r["step_us"], r["own_us"]) for r in rows("modules", training)]
    assert found == [("Net_0", None, 111, 1), ("Linear_0", "Net_0", 110, 110)]


def test_an_annotation_gets_what_autograd_launches_during_it(training):
    assert column(rows("annotations", training), "name", "step_us") == {"backward": 100}


def test_a_frame_inside_itself_counts_once(training):
    (row,) = (row for row in rows("frames", training) if row["name"] == "call")
    assert (row["calls"], row["step_us"], row["host_us"]) == (2, 11, 58)


@pytest.mark.parametrize("has_totals", [True, False])
def test_memory_names_the_operator_at_the_peak(read, has_totals):
    def allocation(ts, change, total):
        args = {"Device Type": 1, "Device Id": 0, "Bytes": change}
        args |= {"Total Allocated": total} if has_totals else {}
        return {"ph": "i", "name": "[memory]", "pid": 9, "tid": 9, "ts": ts, "args": args}

    changes = [allocation(10, 64, 64), allocation(21, 256, 320), allocation(40, -256, 64)]
    found = rows("memory", read([operator("aten::cat", 20, 5), *changes]))
    assert [row["allocated_bytes"] for row in found] == [64, 320, 64]
    assert [(r["device"], r["operator"]) for r in found if r["peak"]] == [("cuda:0", "aten::cat")]


@pytest.mark.parametrize(("name", "how"), [("frames", "with_stack"), ("memory", "profile_memory")])
def test_what_was_not_recorded_says_how_to_record_it(name, how):
    view = view_of(name, recorded("pointwise.eager"))
    assert view.frame.empty
    assert how in view.warnings[0].message


def write_ranks(write, computes):
    for rank, compute in enumerate(computes):
        events = [
            step(1, 1, 100),
            kernel("gemm", 1, compute),
            kernel(NCCL, 1 + compute, 90 - compute),
        ]
        write(document(events, distributedInfo={"rank": rank}), f"host{9 - rank}.json")


def test_the_straggler_is_the_rank_that_waits_least(write, tmp_path):
    write_ranks(write, [40, 70, 40])
    write('{"schema": "1", "nodes": []}', "et.json")
    view = open_traces(tmp_path).view("ranks", Selection())
    assert column(records(view), "rank", "straggler") == {0: False, 1: True, 2: False}
    assert codes(view) == ["straggler", "file-skipped"]
    assert "Rank 1 is the straggler: the others spend 30.0 us" in view.warnings[0].message


def test_even_ranks_have_no_straggler(write, tmp_path):
    write_ranks(write, [40, 41])
    source = open_traces(tmp_path)
    assert not any(row["straggler"] for row in records(source.view("ranks", Selection())))
    with pytest.raises(UsageError, match="-p rank=N or name one"):
        source.view("kernels", Selection())


def test_a_folder_with_one_trace_is_that_trace(write, tmp_path):
    with pytest.raises(InputError, match="holds no trace"):
        open_traces(tmp_path)
    assert open_traces(write([kernel("k", 1, 1)]).parent).default_view == "kernels"


@pytest.mark.parametrize(("launches", "advised"), [(3, False), (4, True)])
def test_a_cuda_graph_is_advised_only_where_it_has_launches_to_save(read, launches, advised):
    events = [e for n in range(launches) for e in launched("aten::add", "add", 100 * n + 1, 2)]
    advice = column(rows("findings", read(document(events))), "code", "advice")
    assert ("CUDA graph" in advice["host-bound"]) == advised


@pytest.mark.parametrize(
    ("name", "count"), [("kernels", "calls"), ("operators", "calls"), ("idle", "gaps")]
)
def test_a_count_beside_a_time_per_step_is_per_step(name, count):
    view = view_of(name, recorded("resnet18.eager"))
    assert [column.name for column in view.columns if column.title == count] == [f"step_{count}"]
    assert view.frame[f"step_{count}"].sum() == pytest.approx(view.frame[count].sum() / 5)
