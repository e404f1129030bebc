"""`inspect`, with a stand-in for ncu that prints the real one's output for two kernels."""

import json
import os
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import compiletui
from compiletui.errors import UsageError
from compiletui.profiling.analysis.kernels import bottleneck, lookup
from compiletui.profiling.capture.device import ncu
from compiletui.profiling.capture.doctor import toolchain
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.kernels import CellKernel
from tests.kernels.pages import open_the_kernel
from tests.support import is_running, profile_of, recorded, until
from tests.tui.driving import using

OUTPUT = Path(__file__).with_name("ncu.csv").read_text()
FIRST, SECOND = ncu.parse(OUTPUT)
CELL = ("-b", "inductor")


@pytest.fixture
def run(tmp_path):
    """A run from a real GPU, as if it had been made in this folder."""
    run = Run(shutil.copytree(recorded("pointwise").folder.path, tmp_path / "run"))
    run.folder.plan.write(replace(run.plan, directory=str(tmp_path), python=None))
    return run


@pytest.fixture
def kernel(run):
    (name,) = profile_of(run, "inductor").trace.work["name"].unique()
    return name


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts an ncu on PATH that notes its arguments and prints `output`."""

    def stand_in(output):
        (tmp_path / "output").write_text(output)
        program = tmp_path / "ncu"
        program.write_text(f'#!/bin/sh\ncd "{tmp_path}"\necho "$@" > arguments\ncat output\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return stand_in


def test_real_output_is_read_whatever_comes_before_it():
    assert ncu.parse(f'epoch 1, "loss\n{OUTPUT}'.replace("\n", "\r\n")) == [FIRST, SECOND]
    assert (FIRST.grid, FIRST.block) == ((8192, 1, 1), (512, 1, 1))
    assert [bottleneck.duration_us(each) for each in (FIRST, SECOND)] == [20.768, 24.096]
    assert bottleneck.value_of(FIRST, "Memory Throughput", "byte/s") == 3_231_753_466_872.11
    assert ("no data", None) in [(metric.text, metric.value) for metric in FIRST.metrics]
    assert len(FIRST.advice) == 2


@pytest.mark.parametrize(
    ("launch", "changes", "words"),
    [
        (FIRST, {}, "Memory-bound: DRAM runs at 67% of its peak (3.23 TB/s), and compute at 47%."),
        (FIRST, {"DRAM Throughput": 5}, "on-chip memory runs at 67%"),
        (FIRST, {"Compute (SM) Throughput": 91}, "Compute-bound"),
        (FIRST, {"Compute (SM) Throughput": 66}, "both memory and compute"),
        (FIRST, {"Local Memory Spilling Requests": 9}, "spills registers"),
        (FIRST, {"Memory Throughput": None}, "unknown"),
        (SECOND, {}, "at 38%, and its grid fills the GPU only 1.0 times over."),
        (SECOND, {"Grid Size": 16}, "grid of 16 leaves some of the 132 SMs empty"),
        (SECOND, {"Duration": 2000}, "too short"),
        (SECOND, {"Theoretical Occupancy": 25, "Block Limit Registers": 4}, "registers caps"),
    ],
)
def test_the_sentence_follows_the_counters(launch, changes, words):
    metrics = tuple(replace(m, value=changes.get(m.name, m.value)) for m in launch.metrics)
    assert words in bottleneck.sentence(replace(launch, metrics=metrics))


@pytest.mark.usefixtures("warm")
def test_a_kernel_is_inspected_and_its_counters_are_kept(command, run, kernel, stand_in, tmp_path):
    stand_in(OUTPUT.replace(FIRST.kernel, kernel))
    path = run.folder.path
    code, out, said = command("inspect", path, *CELL, "--kernel", "POI", "--format", "json")
    assert code == 0, said
    assert "Memory-bound" in said
    printed = json.loads(out)
    (row,) = (row for row in printed["rows"] if row["metric"] == "Duration")
    assert (row["kernel"], row["value"], row["unit"]) == (kernel, 20768, "ns")
    # These counters are really another kernel's, and that does not go unnoticed.
    assert [w["code"] for w in printed["warnings"]] == ["counters-differ"] * 2
    arguments = (tmp_path / "arguments").read_text()
    for words in ("--clock-control none", "--graph-profiling node", f"regex:^{kernel}$"):
        assert words in arguments

    again = compiletui.inspect(path, kernel=kernel, backend="inductor").view()
    kept = compiletui.open(path).view("counters", backend="inductor")
    assert len(kept) == len(printed["rows"])
    assert again.equals(kept)


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "--cap-add=SYS_ADMIN"),
        ("==ERROR== Failed to initialize the profiler: LibraryNotLoaded.", "sandbox"),
        ("==ERROR== It returned an error code (1).\n==ERROR== No driver.", "failed: No driver"),
        (None, "put ncu on PATH"),
    ],
)
@pytest.mark.usefixtures("warm")
def test_a_refusal_says_what_to_do(command, run, stand_in, output, words):
    if output:
        stand_in(output)
    elif ncu.find():
        pytest.skip("this machine has ncu")
    code, out, said = command("inspect", run.folder.path, *CELL, "--kernel", "triton")
    assert (code, out) == (2, "")
    assert words in said
    code, out, said = command("report", run.folder.path, *CELL, "--view", "counters")
    assert (code, "(no rows)" in out, "compiletui inspect" in said) == (0, True, True)


@pytest.mark.usefixtures("warm")
def test_the_job_runs_in_the_runs_folder_under_its_launcher(run, kernel, tmp_path):
    (folder := tmp_path / "on a node").mkdir()
    (folder / "output").write_text(OUTPUT.replace(FIRST.kernel, kernel))
    (folder / "ncu").write_text("#!/bin/sh\ncat output\n")
    (folder / "ncu").chmod(0o755)
    launcher = shlex.join(["env", f"PATH={folder}:{os.environ['PATH']}"])
    run.folder.plan.write(replace(run.plan, directory=str(folder), launcher=launcher))
    assert len(compiletui.inspect(run.folder.path, kernel, backend="inductor", trust=True).view())


def test_giving_up_ends_ncu_too(run, kernel, stand_in, tmp_path):
    stand_in("")
    (tmp_path / "ncu").write_text("#!/bin/sh\necho $$ > new\nmv new pid\nexec sleep 600\n")

    def give_up(_):
        if (tmp_path / "pid").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        CellKernel(profile_of(run, "inductor"), kernel).inspect(give_up)
    until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_doctor_tries_ncu_and_a_refusal_is_no_fault(stand_in, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")  # The trial sets it, as it has a process of its own.
    stand_in(OUTPUT)
    assert toolchain.nsight_compute(torch.device("cuda", 0)).health == "ok"
    stand_in("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    refused = toolchain.nsight_compute(torch.device("cuda", 0))
    assert (refused.health, "root" in refused.advice) == ("unavailable", True)


def test_a_kernel_is_named_by_any_part_that_is_its_alone():
    trace = profile_of(recorded("resnet18"), "inductor").trace
    for name in trace.work["name"].unique():
        assert lookup.kernel_named(trace, f" {name} ") == name
    with pytest.raises(UsageError, match=r"part of \d+ kernels' names: .*Triton"):
        lookup.kernel_named(trace, "triton")
    with pytest.raises(UsageError, match="unknown kernel"):
        lookup.kernel_named(trace, "(*")


def test_a_kernel_that_waits_for_other_ranks_is_refused():
    trace = profile_of(recorded("pointwise"), "eager").trace
    name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
    with pytest.raises(UsageError, match="would hang"):
        lookup.choose_launches(trace, name)


def test_one_instance_of_a_template_is_found_among_the_others():
    trace = profile_of(recorded("pointwise"), "eager").trace
    step = trace.work[trace.work["step"] == 0]["name"].tolist()
    assert {lookup.function_of(name) for name in step} == {"vectorized_elementwise_kernel"}
    for name in step:
        choice = lookup.choose_launches(trace, name)
        assert set(step[choice.skip : choice.skip + choice.count]) == {name}


@pytest.mark.usefixtures("warm")
async def test_a_kernel_is_inspected_from_its_page(run, kernel, stand_in):
    stand_in(OUTPUT.replace(FIRST.kernel, kernel))
    async with using(run.folder.path) as user:
        await open_the_kernel(user)
        await user.press("i")
        await user.sees("Memory-bound", "DRAM Frequency")
