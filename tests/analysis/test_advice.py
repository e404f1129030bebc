"""The plan: on steps whose answer can be worked out by hand, and on runs from a real GPU."""

from dataclasses import replace

import pandas as pd
import pytest

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.advice.data import workers_for
from compiletui.profiling.analysis.advice.model import Loading
from compiletui.profiling.analysis.advice.plan import advise
from compiletui.profiling.analysis.advice.ranks import straggler
from compiletui.profiling.analysis.profile import TraceProfile
from compiletui.profiling.analysis.step import python_lines
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.host.samples import (
    HostActivity,
    HostSamples,
    PythonSamples,
    SampledLine,
    SampledPlace,
)
from compiletui.profiling.records.measurements import LoaderSettings, Samples, StepBatch, Timing
from compiletui.profiling.records.state import Status
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.trace.read.reader import read_trace
from tests import staging
from tests.support import frame_of, profile_of, recorded
from tests.trace.building import call, document, kernel, operator, step


class Job(TraceProfile):
    timing = python_samples = None
    cores = 16


@pytest.fixture
def job(tmp_path):
    def make(events, wall_us, workers=None, wait_us=0.0):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(document(events))
        profile = Job(read_trace(path))
        samples = Samples((wall_us,) * 9, 10, data_waits_us=(wait_us,) * 9)
        loader = None if workers is None else LoaderSettings(workers, True, "train.py", 7)
        profile.timing = Timing(samples, samples, loader=loader, is_mean=True)
        return profile

    return make


def launches(count, host_us, kernel_us, start=0, name="gemm"):
    """A launch every `host_us`, with the kernels queued behind each other."""
    events, free = [], 0
    for number in range(count):
        at = start + (number + 1) * host_us
        free = max(free + 1, at + 5) + kernel_us
        events += [call(at, at), kernel(name, free - kernel_us, kernel_us, at)]
    return events, free


def one_step(count, host_us, kernel_us):
    """It ends with the synchronize that a recording adds."""
    events, end = launches(count, host_us, kernel_us)
    at = count * host_us + 2
    return [step(1, 0, end + 1), *events, call(at, 10**9, "cudaDeviceSynchronize", end - at)]


def plan_of(profile, **more):
    return [(row.change.code, row.expected_us) for row in advise(profile, **more).rows]


def test_a_step_that_keeps_its_gpu_busy_has_nothing_left(job):
    assert plan_of(job(one_step(100, 20, 99), 10_000)) == []


def test_a_cuda_graph_leaves_the_kernels_time_and_not_the_profilers(job):
    profiled_at_half_speed = job(one_step(100, 100, 9), 5_000)
    assert plan_of(profiled_at_half_speed) == [("host-bound", pytest.approx(1_000, rel=0.02))]


@pytest.mark.parametrize(
    ("name", "expected_us"), [("AccumulateGrad", 1_000), ("aten::sort", 3_050)]
)
def test_a_cuda_graph_replaces_a_long_gap_unless_the_cpu_computes_in_it(job, name, expected_us):
    events, end = launches(100, 50, 9, start=3_000)
    ending = call(end - 10, 10**9, "cudaDeviceSynchronize", 10)
    profile = job([step(1, 0, end + 1), operator(name, 10, 3_000), *events, ending], 8_000)
    assert plan_of(profile) == [("host-bound", pytest.approx(expected_us, rel=0.03))]


@pytest.mark.parametrize(("shape_count", "codes"), [(9, []), (2, ["host-bound"])])
def test_varying_batches_rule_out_a_cuda_graph_but_a_short_last_one_does_not(
    job, shape_count, codes
):
    profile = job(one_step(100, 100, 9), 5_000)
    batch = StepBatch("[8, 100]", 800, error=30, shape_count=shape_count)
    profile.timing = replace(profile.timing, batch=batch)
    assert [code for code, _ in plan_of(profile)] == codes


def test_nothing_is_promised_before_the_loader_keeps_up(job):
    profile = job(one_step(100, 100, 19), 12_000, workers=2, wait_us=7_000)
    (workers, graph) = advise(profile).rows
    # Twelve workers would just keep up with a step of 2 ms, and sixteen cores have room for more.
    assert workers.change.action == "give the DataLoader 14 workers"
    assert workers.change.location.line == 7
    assert workers.expected_us == pytest.approx(5_000, rel=0.02)
    assert (graph.change.code, graph.expected_us) == ("host-bound", pytest.approx(2_000, rel=0.02))


@pytest.mark.parametrize(("cores", "workers"), [(32, 14), (12, 10), (8, 7), (6, 6)])
def test_twice_the_workers_that_keep_up_are_advised_if_there_are_spare_cores(cores, workers):
    assert workers_for(Loading(700_000, 4, cores), step_us=100_000) == workers


def test_a_loader_that_is_quicker_than_a_handover_gets_no_workers(job):
    assert plan_of(job(one_step(100, 20, 49), 6_000, workers=0, wait_us=1_000)) == []


def test_with_no_more_cores_the_loaders_hottest_function_is_named(job):
    profile = job(one_step(100, 20, 49), 20_000, workers=16, wait_us=15_000)

    def line(number, function, host_us):
        return SampledLine(
            SampledPlace("d.py", number, function), None, HostActivity.LOADER, host_us
        )

    lines = line(3, "blur", 160_000), line(4, "blur", 32_000), line(9, "load", 128_000)
    profile.python_samples = PythonSamples(HostSamples(), HostSamples(lines, 100, 1.0))
    (row,) = advise(profile).rows
    assert (row.change.code, row.change.location.line) == ("slow-data-code", 3)
    assert row.expected_us == pytest.approx(0.4 * 20_000, rel=0.05)


@pytest.mark.parametrize(
    ("copy", "code"),
    [
        ("Memcpy DtoH (Device -> Pinned)", "host-sync"),
        ("Memcpy HtoD (Pageable -> Device)", "unpinned-copy"),
    ],
)
def test_without_a_wait_the_hosts_work_hides_behind_the_gpus(job, copy, code):
    events = [
        step(1, 0, 9_020),
        *(call(4_000, 1), kernel("gemm", 4_005, 5_000, 1)),
        operator("aten::copy_", 4_010, 5_005),
        *(call(4_011, 2, "cudaMemcpyAsync"), kernel(copy, 9_006, 2, 2, cat="gpu_memcpy")),
        call(4_014, 3, "cudaStreamSynchronize", 4_996),
    ]
    assert plan_of(job(events, 9_020)) == [(code, pytest.approx(5_000, rel=0.02))]


def test_no_cuda_graph_is_advised_where_losing_the_wait_gains_all_there_is(job):
    events, end = launches(100, 82, 99, start=2_000)
    read = [
        operator("aten::copy_", 10_210, end - 10_200),
        *(
            call(10_211, 2, "cudaMemcpyAsync"),
            kernel("Memcpy DtoH", end + 1, 2, 2, cat="gpu_memcpy"),
        ),
        call(10_214, 3, "cudaStreamSynchronize", end - 10_210),
    ]
    profile = job([step(1, 0, end + 20), *events, *read], end + 20)
    assert plan_of(profile) == [("host-sync", pytest.approx(10_200, rel=0.02))]


def test_a_straggler_is_named_from_any_rank(job):
    def rank(compute_us):
        events = [
            step(1, 0, 10_020),
            *(call(1, 1), kernel("gemm", 6, compute_us, 1)),
            *(
                call(3, 2),
                kernel("ncclDevKernel_AllReduce", 7 + compute_us, 10_000 - compute_us, 2),
            ),
        ]
        return job(events, 10_002)

    ranks = [rank(9_000), rank(5_000)]
    for profile in ranks:
        (row,) = advise(profile, all_ranks=ranks).rows
        assert row.change.action.startswith("give rank 0 ")
        assert row.expected_us == pytest.approx(6_000, rel=0.02)


def sampled(host_us, **more):
    line = SampledLine(SampledPlace("t.py", 3, "log"), None, HostActivity.PYTHON, host_us)
    return HostSamples((line,), 400, 1.0, **more)


def test_the_samples_name_a_straggler_that_the_profiled_steps_hide(job, monkeypatch):
    events = [step(1, 0, 10_000), operator("gloo:all_reduce", 5_000, 4_000)]
    ranks = [job(events, 10_000), job(events, 10_000)]
    for rank in ranks:
        rank.python_samples = PythonSamples(sampled(10_000), HostSamples())
    plain_us = dict(zip(ranks, (500.0, 4_500.0), strict=True))
    monkeypatch.setattr(
        python_lines, "plain_python", lambda rank: pd.DataFrame({"cost_us": [plain_us[rank]]})
    )
    assert straggler(ranks).change.action.startswith("give rank 1 ")
    plain_us[ranks[0]] = 4_000.0
    assert straggler(ranks) is None


@pytest.mark.parametrize(
    ("library", "action"),
    [
        (None, "vectorize log, or take it out of the step"),
        (
            SampledPlace("json/encoder.py", 9, "dumps"),
            "make this call less often, for many items at once, or outside the step",
        ),
    ],
)
def test_only_the_users_own_python_is_to_be_vectorized(library, action):
    profile = profile_of(recorded("resnet18"), "eager")
    line = SampledLine(SampledPlace("t.py", 3, "log"), library, HostActivity.PYTHON, 1.0)
    profile.python_samples = PythonSamples(HostSamples((line,), 400, 1.0), HostSamples())
    change = advise(profile).rows[0].change
    assert (change.code, change.action) == ("slow-python", action)
    assert (change.location.file, change.location.line) == ("t.py", 3)


def with_a_worker_on_each_core(job, busy_us, queued_us):
    profile = job([step(1, 0, 40_000), operator("aten::mm", 0, 40_000)], 50_000, 2, 10_000)
    profile.cores = 2
    in_workers = replace(sampled(busy_us).lines[0], activity=HostActivity.LOADER)
    workers = HostSamples((in_workers,), 100, 1.0)
    profile.python_samples = PythonSamples(sampled(50_000, queued_us=queued_us), workers)
    return profile


def test_workers_that_take_a_steps_core_are_blamed_for_that_too(job):
    profile = with_a_worker_on_each_core(job, busy_us=70_000, queued_us=12_500)
    assert plan_of(profile) == [("slow-data-code", pytest.approx(30_000, rel=0.02))]
    crowded = with_a_worker_on_each_core(job, busy_us=70_000, queued_us=45_000)
    assert plan_of(crowded) == [("slow-data-code", pytest.approx(40_000 * 2 / 3, rel=0.02))]


def test_workers_that_were_seen_to_do_little_are_not_blamed_for_a_wait(job):
    assert plan_of(with_a_worker_on_each_core(job, busy_us=500, queued_us=45_000)) == []


@pytest.mark.parametrize("name", ["gpt-train", "resnet18"])
def test_the_step_predicted_for_a_cuda_graph_is_the_one_that_was_measured(name):
    run = recorded(name)
    predicted = dict(plan_of(profile_of(run, "inductor")))["host-bound"]
    assert predicted == pytest.approx(
        wall_time.wall_us(profile_of(run, "reduce-overhead")), rel=0.2
    )


def test_the_view_is_of_the_job_as_it_is_and_counts_a_backends_gain_once():
    run = recorded("resnet18")
    view = RunSource(run).view("advice", Selection())
    (row,) = view.frame.to_dict("records")
    gain = wall_time.speedup_of(profile_of(run, "reduce-overhead")).value
    assert (row["code"], row["try_backend"]) == ("compile", "reduce-overhead")
    assert row["expected_speedup"] == pytest.approx(gain, rel=0.01)
    done = RunSource(run).view("advice", Selection(backends=("reduce-overhead",)))
    assert done.frame.empty
    assert done.caption.startswith("Nothing is left worth doing")


def test_a_lower_precision_comes_last_and_says_so():
    run = recorded("lessons")
    rows = advise(profile_of(run, "eager", "host-sync", fixed=False)).rows
    assert [(row.change.code, row.change.changes_arithmetic) for row in rows] == [
        ("host-sync", False),
        ("host-bound", False),
        ("tf32-off", True),
    ]
    findings = frame_of(run, "findings", "eager", "host-sync", fixed=False).set_index("code")
    assert rows[0].change.location.line == findings.loc["host-sync", "line"]


def test_a_job_that_compiling_slows_is_told_to_stop():
    run = staging.planned(["eager", "inductor"])
    staging.put(run, "eager", Status.OK, 9_000, trace="eager", eager_us=9_000)
    staging.put(run, "inductor", Status.OK, 90_000, trace="inductor", eager_us=9_000)
    rows = RunSource(run).view("advice", Selection(backends=("inductor",))).frame
    assert (rows["try_backend"][0], rows["action"][0][:14]) == ("eager", "stop compiling")
    assert rows["expected_speedup"][0] == pytest.approx(10, rel=0.02)
