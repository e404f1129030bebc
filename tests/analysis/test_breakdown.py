"""Where a step goes, on runs from a real GPU."""

import shutil
from dataclasses import replace

import pytest

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.step import python_lines
from compiletui.profiling.analysis.step.breakdown import breakdown
from compiletui.profiling.records.host.samples import (
    HostActivity,
    HostSamples,
    PythonSamples,
    SampledLine,
    SampledPlace,
)
from compiletui.profiling.runs.run import Run
from tests.support import cell_of, frame_of, profile_of, recorded


@pytest.mark.parametrize("backend", ["eager", "inductor", "reduce-overhead"])
def test_the_parts_add_up_to_the_unprofiled_step(backend):
    run = recorded("gpt-train")
    profile, parts = profile_of(run, backend), frame_of(run, "breakdown", backend).set_index("part")
    assert parts["step_us"].sum() == pytest.approx(wall_time.wall_us(profile))
    kernels = parts.drop(["python", "launch", "sync"], errors="ignore")
    assert kernels["step_us"].sum() == pytest.approx(profile.totals.busy_us)
    assert 0 < parts.loc["matmul", "floor_us"] <= parts.loc["matmul", "step_us"]
    assert parts.loc["matmul", "file"].endswith(".py")


def test_the_gpus_idle_time_goes_to_the_lines_that_left_it_idle_and_not_to_a_wait():
    profile = profile_of(recorded("resnet18"), "eager")
    wall_us, busy_us = wall_time.wall_us(profile), profile.totals.busy_us

    def line(name, activity, share, **shares):
        times = {key: value * wall_us for key, value in shares.items()}
        return SampledLine(SampledPlace("t.py", 1, name), None, activity, share * wall_us, **times)

    lines = (
        line("loop", HostActivity.PYTHON, 0.2, idle_us=0.1),
        line("numpy", HostActivity.PYTHON, 0.7, native_us=0.7, native_idle_us=0.7),
        line("wait", HostActivity.SYNC, 0.1, native_us=0.1, native_idle_us=0.1),
    )
    profile.python_samples = PythonSamples(HostSamples(lines, 100, 1.0), HostSamples())
    exposed = python_lines.sampled_lines(profile).set_index("function")["exposed_us"]
    expected = {"loop": 0.1 * wall_us, "numpy": 0.9 * wall_us - busy_us, "wait": 0}
    assert exposed.to_dict() == pytest.approx(expected)


def test_a_collection_that_no_sample_came_with_is_not_taken_for_the_whole_step():
    profile = profile_of(recorded("resnet18"), "eager")
    unsampled = breakdown(profile)
    line = SampledLine(SampledPlace("t.py", 1, "handle"), None, HostActivity.GARBAGE, 30.0)
    profile.python_samples = PythonSamples(HostSamples((line,), 0, 8.0), HostSamples())
    assert python_lines.sampled_lines(profile).empty
    assert breakdown(profile) == unsampled


def test_on_a_gpu_the_wait_for_a_core_takes_only_its_share_of_the_idle_time(tmp_path):
    run = Run(shutil.copytree(recorded("resnet18").folder.path, tmp_path / "run"))
    file = cell_of(run, "eager").folder.timing
    file.write(replace(file.read(), queued_share=0.25))
    profile = profile_of(run, "eager")
    idle_us = wall_time.wall_us(profile) - profile.totals.busy_us
    parts = {part.part: part.step_us for part in breakdown(profile)}
    assert parts["core-wait"] == pytest.approx(0.25 * idle_us)
    assert sum(parts.values()) == pytest.approx(wall_time.wall_us(profile))
