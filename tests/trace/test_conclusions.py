"""Traces whose totals are easy to get right, and whose meaning is easy to get wrong."""

import json

import pytest

from compiletui.errors import InputError
from compiletui.profiling.analysis.kernels.families import Family, family_of
from compiletui.profiling.analysis.kernels.names import short_name
from compiletui.profiling.trace.read.reader import read_trace
from compiletui.profiling.trace.select import only_steps
from tests.trace.building import (
    CASES,
    call,
    codes,
    column,
    kernel,
    launched,
    operator,
    rows,
    step,
    totals,
    view_of,
)


def case(name):
    return read_trace(CASES / f"{name}.json")


def test_expert_parallel_kernels_are_communication():
    trace = case("collectives")
    assert column(rows("communication", trace), "state", "step_us")["exposed communication"] == 850
    assert view_of("kernels", trace).frame.groupby("family")["step_us"].sum().to_dict() == {
        "communication": 850,
        "attention": 100,
        "matrix product": 200,
    }


@pytest.mark.parametrize(
    "name",
    [
        "void dpsk::ep::internode::dispatch_ll<true, 3, 10, 7168>(void*, float*)",
        "void deep_ep::internode_ll::combine<3, 10, 7168, 9>(void*)",
        "void deep_ep::intranode::cached_notify_combine<8>(void**, int*)",
        "_ZN7deep_ep9intranode8dispatchILi8ELi768EEEvP4int4",
        "c10d::symmetric_memory::barrier_kernel(unsigned int**, int)",
        "c10d::symmetric_memory::(anonymous namespace)::put_signal_kernel(unsigned int**)",
        "void (anonymous namespace)::multimem_one_shot_reduce_kernel<float, 16>(float*)",
        "void c10d::nvshmem_extension::tile_reduce_kernel<float>(int)",
        "void tensorrt_llm::kernels::twoShotAllReduceKernel<float, 8>(Params)",
        "void vllm::cross_device_reduce_1stage<float, 8>(vllm::RankData*)",
    ],
)
def test_a_collective_is_known_by_its_name_or_its_namespace(name):
    assert family_of("kernel", name) == Family.COMMUNICATION


@pytest.mark.parametrize(
    "name",
    [
        "void at::native::small_gather_kernel<float>(float*)",
        "void SmallGatherKernel<float>(float*)",
        "small_reduce_kernel",
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
        "void moe::combine<float>(deep_ep::Config)",
    ],
)
def test_a_kernel_that_only_sounds_like_a_collective_is_none(name):
    assert family_of("kernel", name) != Family.COMMUNICATION


@pytest.mark.parametrize(
    ("name", "start"),
    [
        (
            "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnBwdSm90<"
            "flash::Mainloop<2, cutlass::bfloat16_t> > > >(flash::Params)",
            "flash_attn_bwd",
        ),
        (
            "_ZN7cutlass13device_kernelIN5flash20enable_sm90_or_laterINS1_16FlashAttnFwdSm90I"
            "NS1_25CollectiveMainloopFwdSm90ILi2EEEEEEEvNT_6ParamsE",
            "flash_attn_fwd",
        ),
        (
            "void cutlass::Kernel<vllm::enable_sm89_to_sm90<cutlass::gemm::kernel::GemmUniversal<"
            "cutlass::half_t> > >(Params)",
            "gemm_universal f16",
        ),
        (
            "_ZN7cutlass13device_kernelIN2at4cuda6detail25enable_3x_kernel_for_sm9xINS_4gemm6kernel"
            "13GemmUniversalINS5_17GroupProblemShapeIiEENS_10bfloat16_tEEEEEEEvNT_6ParamsE",
            "grouped gemm bf16",
        ),
    ],
)
def test_a_wrapped_cutlass_kernel_is_named_after_what_it_wraps(name, start):
    assert short_name(name).startswith(start)


def test_unnamed_triton_kernels_take_their_operators_names(read):
    trace = case("unnamed-triton")
    assert column(rows("kernels", trace), "name", "step_us") == {
        "triton_poi_fused_convolution_relu_0": 100,
        "triton_poi_fused_addmm_gelu_1": 200,
        "triton_poi_fused_add_mul_2": 300,
    }
    assert codes(trace) == []
    replay = [call(1, 1, "cudaGraphLaunch"), kernel("triton__0d1d2de", 9, 5, 1)]
    assert codes(read(replay)) == ["kernels-unnamed"]


def test_a_graphs_event_and_host_nodes_are_not_lost_work():
    trace = case("graph-nodes")
    assert (totals(trace)["kernel_calls"], codes(trace)) == (1, [])


def test_allocations_that_were_written_as_spans():
    (peak,) = (row for row in rows("memory", case("memory-as-spans")) if row["peak"])
    assert (peak["allocated_bytes"], peak["operator"]) == (6144, "aten::relu")


def test_a_launched_kernel_that_waits_for_long_has_no_known_cause():
    assert column(rows("idle", case("long-gap")), "cause", "step_us") == {"unknown": 400_000}


def test_the_time_of_steps_that_were_not_chosen_is_not_idle(read):
    events = []
    for n in (1, 2, 3):
        events += [step(n, 100 * n, 99), *launched("aten::mm", "gemm", 100 * n + 1, 90)]
    apart = only_steps(read(events), [1, 3])
    assert rows("idle", apart) == []
    assert column(rows("communication", apart), "state", "step_us")["idle"] == 0


def test_launches_that_were_captured_into_a_graph_are_not_lost(read):
    (notice,) = case("graph-capture").warnings
    assert notice.message.startswith("20 of 22 launches were captured into a CUDA graph")
    # The recording began during the capture, and one launch after it really has no kernel.
    events = [call(1, 1, tid=5), call(5, 2, "hipStreamEndCapture"), call(9, 3), call(12, 4)]
    captured, lost = read([*events, kernel("k", 20, 1, 3)]).warnings
    assert captured.message.startswith("1 of 3 launches were captured")
    assert lost.message.startswith("1 of 3 launches have no kernel")


def test_an_unknown_accelerator_is_not_called_unused():
    view = view_of("totals", case("device-without-category"))
    assert codes(view) == ["device-unread"]
    assert "no GPU" not in view.caption


def test_shapes_written_as_floats_are_the_same_shapes(read):
    shapes = ["[[16777216, 2]]", "[[16777216.0, 2.0]]", "[[1.6777216E7, 2]]", '[["16777216", "2"]]']
    text = json.dumps([operator("aten::add", 10 * n + 1, 5, f"S{n}") for n in range(4)])
    for n, written in enumerate(shapes):
        text = text.replace(f'"S{n}"', written)
    assert column(rows("operators", read(text)), "shapes", "calls") == {"[[16777216,2]]": 4}


def test_a_comma_after_the_events_is_not_taken_for_a_cut(read):
    trace = read(json.dumps({"traceEvents": [kernel("k", 1, 5)]})[:-1] + ",}")
    assert (totals(trace)["kernel_us"], codes(trace)) == (5, [])


def test_perfettos_binary_format_is_named(read):
    with pytest.raises(InputError, match="pftrace"):
        read(b"\n\x21\x08\x01\x12\x04name")
