"""From kernels to launches, operators and steps."""

import json

import pytest

from compiletui.errors import UsageError
from compiletui.profiling.trace.model import NONE, TracedGpu
from compiletui.profiling.trace.select import only_steps
from tests.trace.building import (
    annotation,
    call,
    codes,
    column,
    document,
    kernel,
    launched,
    operator,
    recorded,
    rows,
    span,
    step,
    totals,
)


def operators_of(trace):
    return [trace.host["name"][row] if row != NONE else None for row in trace.work["operator"]]


def test_a_kernel_belongs_to_the_innermost_operator_around_its_launch(read):
    trace = read([operator("aten::linear", 9, 20), *launched("aten::addmm", "gemm", 10, 50)])
    assert operators_of(trace) == ["aten::addmm"]
    assert trace.host["parent"].tolist() == [NONE, 0, 1]
    assert trace.host["self_ns"].tolist() == [16_000, 3000, 1000]


def test_a_launch_may_seem_to_outlast_its_operator(read):
    trace = read([operator("aten::mm", 10, 5), call(14, 1, dur=3), kernel("gemm", 20, 1, 1)])
    assert operators_of(trace) == ["aten::mm"]


def test_events_that_overlap_without_nesting_do_not_adopt_each_other(read):
    trace = read([annotation("outer", 1, 99), operator("a", 10, 10), operator("b", 15, 10)])
    assert trace.host["parent"].tolist() == [NONE, 0, 0]


def test_equal_spans_nest_in_the_order_that_they_were_entered(read):
    inner = operator("aten::inner", 10, 5, args={"External id": 2})
    outer = operator("aten::outer", 10, 5, args={"External id": 1})
    assert operators_of(read([inner, outer, call(11, 1), kernel("k", 20, 1, 1)])) == ["aten::inner"]


def test_a_launch_on_a_thread_of_its_own_is_linked_by_external_id(read):
    launch = call(11, 1, tid=-5)
    launch["args"]["External id"] = 4
    trace = read(
        [operator("aten::mm", 10, 5, args={"External id": 4}), launch, kernel("k", 20, 1, 1)]
    )
    assert operators_of(trace) == ["aten::mm"]


def test_merged_processes_may_repeat_a_correlation_id(read):
    first = [operator("aten::a", 10, 4), call(11, 1), kernel("k", 15, 1, 1)]
    second = [operator("aten::b", 30, 4, tid=8), call(31, 1, tid=8), kernel("k", 35, 1, 1)]
    assert operators_of(read(first + second)) == ["aten::a", "aten::b"]


def test_a_kernel_belongs_to_the_step_that_launched_it_on_any_thread(read):
    late = [call(90, 1, tid=10), kernel("backward", 150, 10, 1)]
    trace = read([step(4, 1, 99), step(5, 100, 100), *late, *launched("aten::mm", "gemm", 110, 5)])
    assert dict(zip(trace.work["name"], trace.work["step"], strict=True)) == {
        "backward": 0,
        "gemm": 1,
    }
    assert column(rows("steps", trace), "step", "busy_us") == {4: 10, 5: 5}
    assert totals(only_steps(trace, [4]))["kernel_us"] == 10
    assert operators_of(only_steps(trace, [5])) == ["aten::mm"]


def test_work_from_before_the_recording_counts_until_steps_are_chosen(read):
    trace = read(
        [step(1, 1, 100), kernel("left over", 2, 30, 3), *launched("aten::mm", "k", 50, 10)]
    )
    assert codes(trace) == ["work-outside-steps"]
    assert "75%" in trace.warnings[0].message
    assert (totals(trace)["kernel_us"], totals(trace)["unlinked_calls"]) == (40, 1)
    chosen = only_steps(trace, [1])
    assert (totals(chosen)["kernel_us"], codes(chosen)) == (10, [])


def test_an_unknown_step_lists_the_choices():
    with pytest.raises(UsageError, match="no step 9; it has 1, 2, 3, 4, 5"):
        only_steps(recorded("pointwise.eager"), [9])


def test_launches_without_kernels_are_reported_and_never_become_cpu_time(read):
    none = read([operator("aten::mm", 10, 5), call(11, 1)])
    assert (none.clock, rows("kernels", none), codes(none)) == ("GPU time", [], ["kernels-missing"])
    some = read([*launched("aten::mm", "k", 10, 1), call(30, 31)])
    assert some.warnings[0].message.startswith("1 of 2 launches have no kernel")


def test_on_the_cpu_operators_own_time_is_the_work_and_bookkeeping_is_not(read):
    trace = read(
        [
            operator("Torch-Compiled Region: 0/0", 1, 100),
            annotation("## Call CompiledFxGraph abc ##", 2, 90),
            operator("graph_0_cpp_fused_add_relu_0", 3, 7),
            operator("aten::linear", 20, 30),
            operator("compiletui::model.py:3", 21, 25),
            operator("aten::addmm", 22, 20),
            operator("autograd::engine::evaluate_function: MmBackward0", 200, 50),
            operator("MmBackward0", 201, 40),
            call(300, 1, "cudaDeviceSynchronize"),
        ]
    )
    expected = {"aten::addmm": 20, "aten::linear": 10, "graph_0_cpp_fused_add_relu_0": 7}
    assert column(rows("kernels", trace), "name", "step_us") == expected
    assert (trace.clock, totals(trace)["kernel_us"]) == ("CPU time", 0)
    assert list(trace.timed) == list(trace.work)


def test_the_spellings_of_2020(read):
    old = [
        span("Operator", "ProfilerStep#3", 1, 99, tid="77"),
        span("Operator", "aten::mm", 10, 5, tid="77", args={"Input dims": [[2, 3], [3, 4]]}),
        span("Runtime", "cudaLaunchKernel", 11, 1, tid=77, args={"correlation": 5}),
        span("Kernel", "gemm", 20, 4, pid=1, tid="stream 13", args={"correlation": 5}),
    ]
    trace = read(json.dumps(old))
    assert trace.work[["device", "stream", "step"]].values.tolist() == [[1, 13, 0]]
    assert column(rows("operators", trace), "shapes", "step_us") == {"[[2,3],[3,4]]": 4}


def test_begin_and_end_events_are_paired_on_each_thread(read):
    def mark(phase, ts, tid=9, **fields):
        return {"ph": phase, "pid": 9, "tid": tid, "ts": ts, **fields}

    trace = read(
        [
            mark("B", 10, cat="cpu_op", name="aten::outer"),
            mark("B", 11, 7, cat="kernel", name="k"),
            mark("B", 12, cat="cpu_op", name="aten::inner"),
            mark("E", 15),
            mark("E", 18.5, 7),
            mark("E", 30),
            mark("B", 40, cat="cpu_op", name="aten::never_ended"),
        ]
    )
    assert trace.host["dur_ns"].tolist() == [20_000, 3000]
    assert totals(trace)["kernel_us"] == 7.5
    assert "1 event with a beginning or an end" in trace.warnings[0].message


def test_metadata_is_read_before_or_after_the_events(read):
    gpu = {"id": 0, "name": "V100", "multiProcessorCount": 80}
    events = [kernel("k", 1, 1)]
    fields = {"computeProperties": [gpu, gpu | {"id": 1}], "distributedInfo": {"rank": 3}}
    for text in (document(events, **fields), json.dumps({"traceEvents": events, **fields})):
        trace = read(text)
        assert (trace.device, trace.rank, trace.warnings) == (TracedGpu(0, "V100", 80), 3, ())
