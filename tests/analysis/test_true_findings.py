"""A finding claims only what its change can win, and blames only what ran."""

import gzip
import shutil
from dataclasses import replace

import pytest

from compiletui.profiling.records.compilation import Compilation, CompileEvent, EventKind
from compiletui.profiling.records.measurements import LoaderSettings, RareStep
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from tests import staging
from tests.support import cell_of, frame_of, recorded
from tests.trace.building import annotation, document, operator, step

WAIT_US = 5000
GRAPH = CompileEvent(EventKind.GRAPH, "forward: 3 operators")


def findings(run, backend="inductor"):
    return frame_of(run, "findings", backend).set_index("code")


def with_loader(tmp_path, workers, period=1, eager_wait_us=WAIT_US):
    """ResNet-18 at a batch of one, which is host-bound, made to wait for data too."""
    run = Run(shutil.copytree(recorded("resnet18").folder.path, tmp_path / "run"))
    file = cell_of(run, "inductor").folder.timing
    timing = file.read()

    def waiting(samples, wait_us):
        blocks_us = tuple(us + wait_us for us in samples.blocks_us)
        return replace(samples, blocks_us=blocks_us, data_waits_us=(wait_us,) * len(blocks_us))

    sides = {
        "eager": waiting(timing.eager, eager_wait_us),
        "backend": waiting(timing.backend, WAIT_US),
    }
    file.write(replace(timing, **sides, loader=LoaderSettings(workers), period=period))
    return run


def test_nothing_else_can_win_while_the_loaders_workers_set_the_pace(tmp_path):
    found = findings(with_loader(tmp_path, workers=4, period=4))
    assert list(found.index[:2]) == ["data-wait", "host-bound"]
    assert found["at_stake_us"].dropna().tolist() == [WAIT_US, 0, 0, 0, 0]
    assert found["at_stake_us"]["low-precision-unused"] == 0
    assert "only once the loader keeps up" in found["message"]["host-bound"]


@pytest.mark.parametrize(("workers", "period"), [(0, 1), (2, 50)])
def test_a_wait_that_adds_to_the_step_is_not_claimed_by_cuda_graphs(tmp_path, workers, period):
    found = findings(with_loader(tmp_path, workers, period))
    alone = findings(recorded("resnet18"))
    assert found.index[0] == "data-wait"
    assert found["at_stake_us"]["host-bound"] == pytest.approx(alone["at_stake_us"]["host-bound"])
    assert ("persistent_workers" in found["advice"]["data-wait"]) == bool(workers)


def test_why_does_not_call_a_longer_wait_for_data_overhead(tmp_path):
    run = with_loader(tmp_path, workers=4, eager_wait_us=1000)
    caption = RunSource(run).cell_view("why", cell_of(run, "inductor")).caption
    assert "slower: waiting for data lost 4.00 ms" in caption


def on_cpu(backend, events, eager_events=None, compiled=(GRAPH,), wall_us=1000):
    """A run whose profiles hold one step of these events."""
    run = staging.planned(["eager", backend], device="cpu")
    for name, own, us in (("eager", eager_events or events, 1000), (backend, events, wall_us)):
        staging.put(run, name, Status.OK, us)
        trace = document([step(0, 0, 2000), *own]).encode()
        cell_of(run, name).folder.trace.write_bytes(gzip.compress(trace))
    cell_of(run, backend).folder.compilation.write(Compilation(1, dynamo=True, events=compiled))
    return run


def region(start, length):
    return operator("Torch-Compiled Region: 0/0", start, length)


def test_a_graphs_own_python_is_not_overhead_of_compiling():
    events = [operator("TorchDynamo Cache Lookup", 1, 20), region(30, 1900)]
    run = on_cpu("aot_eager", [*events, operator("aten::mm", 100, 900)])
    assert "host-bound" not in findings(run, "aot_eager").index


@pytest.mark.parametrize("compiled", [(), (GRAPH,)])
def test_guards_are_blamed_only_where_a_graph_ran(compiled):
    events = [operator("TorchDynamo Cache Lookup", 1, 900), operator("aten::mm", 1000, 400)]
    found = findings(on_cpu("aot_eager", events, compiled=compiled), "aot_eager")
    if compiled:
        assert list(found.index) == ["host-bound"]
    else:
        assert found["at_stake_us"].to_dict() == {"nothing-compiled": 600}


@pytest.mark.parametrize(
    ("name", "backend", "advice"),
    [
        ("RMSprop", "aot_eager", ["Compile the optimizer's step."]),
        ("RMSprop", "aot_eager+optimizer=true", []),
        ("Adam", "aot_eager+optimizer=true", ["Pass fused=True to torch.optim.Adam."]),
        ("LBFGS", "aot_eager", []),
    ],
)
def test_an_optimizer_is_not_to_be_compiled_if_it_is_or_cannot_be(name, backend, advice):
    update = [
        operator(f"aten::{op}_", 200 * n, 150) for n, op in enumerate(("mul", "add", "div"), 1)
    ]
    run = on_cpu(backend, [annotation(f"Optimizer.step#{name}.step", 100, 800), *update])
    found = findings(run, backend)
    assert found["advice"][found.index == "slow-optimizer"].tolist() == advice


@pytest.mark.parametrize("is_compiled", [False, True])
def test_noise_in_uncompiled_work_is_never_the_cause_of_a_slowdown(is_compiled):
    eager = [operator("aten::mm", 10, 300), operator("aten::_log_softmax", 500, 300)]
    slower = [operator("aten::mm", 10, 300), operator("aten::_log_softmax", 500, 700)]
    run = on_cpu(
        "aot_eager", [region(5, 1500 if is_compiled else 400), *slower], eager, wall_us=1400
    )
    caption = RunSource(run).cell_view("why", cell_of(run, "aot_eager")).caption
    assert caption.startswith("1.40x slower")
    assert ("lost 400.0 us" in caption) == is_compiled
    assert ("The profiles do not show why" in caption) != is_compiled


@pytest.mark.parametrize("dtype", ["float", "c10::BFloat16"])
@pytest.mark.parametrize("wall_us", [700, 1400])
def test_a_matmul_on_the_cpu_saves_time_only_if_its_call_has_changed(dtype, wall_us):
    def matmul(name, us, shapes, dtype):
        return operator(name, 10, us, shapes, args={"Input type": [dtype] * 3})

    eager = [matmul("aten::addmm", 600, [[4], [2, 8], [8, 4]], "float")]
    compiled = [region(5, 400), matmul("aten::mm", 300, [[2, 8], [8, 4], [2, 4]], dtype)]
    run = on_cpu("aot_eager", compiled, eager, wall_us=wall_us)
    caption = RunSource(run).cell_view("why", cell_of(run, "aot_eager")).caption
    assert ("matrix product saved" in caption) == (dtype != "float")


def test_noise_is_a_caveat_with_no_time_at_stake():
    run = staging.planned(["eager", "inductor"])
    staging.put(run, "eager", Status.OK, 1000)
    staging.put(run, "inductor", Status.OK, 500, warnings=(Notice("gpu-shared", "it was shared"),))
    assert findings(run)["at_stake_us"].isna().to_dict() == {"noisy": True}


def test_what_a_mean_step_leaves_out_is_not_put_down_to_noise():
    run = staging.planned(["eager", "inductor"])
    staging.put(run, "eager", Status.OK, 1000)
    staging.put(run, "inductor", Status.OK, 500)
    file = cell_of(run, "inductor").folder.timing
    evaluation = RareStep(2_000_000, makes_other_calls=True, waits_for_data=False)
    file.write(replace(file.read(), rare_steps=(evaluation,), has_whole_periods=False))
    view = RunSource(run).cell_view("findings", cell_of(run, "inductor"))
    assert [warning.code for warning in view.warnings] == ["rare-steps", "part-periods"]
    assert view.frame.empty


@pytest.mark.parametrize(
    ("reason", "cure"),
    [
        ("Attempted to wrap sparse Tensor", "code that never sees one"),
        ("Attempted to wrap RNN, GRU, or LSTM", "compile the modules around it"),
    ],
)
def test_where_a_break_left_nothing_compiled_the_advice_is_about_that_break(reason, cure):
    stop = CompileEvent(EventKind.BREAK, reason, gave_up=True)
    run = on_cpu("aot_eager", [operator("aten::mm", 1000, 400)], compiled=(stop,))
    advice = findings(run, "aot_eager")["advice"]
    assert advice["nothing-compiled"].endswith(f"stopped with: {reason}.")
    assert cure in advice["graph-break"]


def test_each_cause_of_a_recompile_is_a_finding_with_its_own_cure():
    guards = ("tensor 'x' size mismatch at index 0", "tensor 'x' dtype mismatch. expected Float")
    compiled = (GRAPH, *(CompileEvent(EventKind.RECOMPILE, guard) for guard in guards))
    backend = "aot_eager+dynamic=true"
    run = on_cpu(backend, [operator("aten::mm", 1, 900)], compiled=compiled)
    size, dtype = findings(run, backend)["advice"]
    assert size.startswith("Even with dynamic=True")
    assert dtype.startswith("Each dtype")


def test_a_recompile_that_cannot_be_avoided_has_no_time_at_stake():
    guards = ("tensor 'x' size mismatch at index 0", "GLOBAL_STATE changed: grad_mode")
    compiled = (GRAPH, *(CompileEvent(EventKind.RECOMPILE, guard) for guard in guards))
    events = [operator("TorchDynamo Cache Lookup", 1, 50), operator("aten::mm", 100, 900)]
    found = findings(on_cpu("aot_eager", events, compiled=compiled), "aot_eager")
    assert found["at_stake_us"].isna().tolist() == [False, True]
    assert found["message"].iloc[1].endswith("grad_mode")


@pytest.mark.parametrize(("share", "is_said"), [(0.6, True), (0.02, False)])
def test_a_profile_says_that_it_misses_the_further_calls_of_a_period(share, is_said):
    run = on_cpu("aot_eager", [operator("aten::mm", 1, 300)])
    cell = cell_of(run, "aot_eager")
    file = cell.folder.timing
    file.write(replace(file.read(), period=16, further_calls_share=share))
    warnings = {each.code: each.message for each in RunSource(run).cell_view("why", cell).warnings}
    assert ("part-profile" in warnings) == is_said
    assert not is_said or warnings["part-profile"].startswith("60% of the step time")


def test_operators_that_the_profiler_stretched_do_not_take_the_time_of_further_calls():
    run = on_cpu("aot_eager", [operator("aten::mm", 1, 1900)])
    file = cell_of(run, "aot_eager").folder.timing
    file.write(replace(file.read(), period=16, further_calls_share=0.6))
    shares = frame_of(run, "breakdown", "aot_eager").set_index("part")["share"]
    assert shares.to_dict() == pytest.approx({"further-calls": 0.6, "matmul": 0.4})


@pytest.mark.parametrize(
    ("queued_share", "matmul_us", "expected"),
    [
        (0.6, 300, {"core-wait": 0.6, "matmul": 0.3, "python": 0.1}),
        (0.6, 700, {"core-wait": 0.3, "matmul": 0.7}),
        (0.02, 300, {"matmul": 0.3, "python": 0.7}),
    ],
)
def test_the_wait_for_a_core_is_not_counted_as_python(queued_share, matmul_us, expected):
    run = on_cpu("aot_eager", [operator("aten::mm", 1, matmul_us)])
    file = cell_of(run, "eager").folder.timing
    file.write(replace(file.read(), queued_share=queued_share))
    shares = frame_of(run, "breakdown", "eager").set_index("part")["share"]
    assert shares.to_dict() == pytest.approx(expected)
