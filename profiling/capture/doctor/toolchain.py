"""Real trials of the tools that compiling and profiling need. Each needs a process of its own."""

import ctypes
import importlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.device import ncu
from compiletui.profiling.records.checkup import Health, TrialResult

_NO_GPU = TrialResult(Health.UNAVAILABLE, "only cells on a GPU use it")
_REINSTALL = "install the build of torch that pytorch.org gives for this machine"
_PROGRAM = """
#include <Python.h>
#include <omp.h>
int threads() { return omp_get_max_threads(); }
"""
_ONE_KERNEL = """
import sys, torch
torch.cuda.set_device(sys.argv[1])
x = torch.ones(2**20, device=sys.argv[1])
torch.cuda.profiler.start()
x.add_(1)
torch.cuda.synchronize()
torch.cuda.profiler.stop()
"""


def versions(_: torch.device) -> TrialResult:
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    return TrialResult(
        Health.OK, f"{torch.__version__} with {build}, on Python {platform.python_version()}"
    )


def driver(_: torch.device) -> TrialResult:
    return judge_driver(_driver_version(), torch.version.cuda)


def judge_driver(supported: tuple[int, int] | None, built_for: str | None) -> TrialResult:
    if supported is None:
        return TrialResult(
            Health.UNAVAILABLE, "no NVIDIA driver was found", "without one, use the CPU"
        )
    has = f"it supports CUDA {supported[0]}.{supported[1]}"
    if built_for is None:
        return TrialResult(
            Health.FAILED, f"{has}, but this torch was built without CUDA", _REINSTALL
        )
    detail = f"{has}, and torch was built for {built_for}"
    # Within a major version, a newer toolkit runs on an older driver.
    if supported[0] >= int(built_for.partition(".")[0]):
        return TrialResult(Health.OK, detail)
    advice = f"update the driver, or install a torch built for CUDA {supported[0]}"
    return TrialResult(Health.FAILED, detail, advice)


def gpu(device: torch.device) -> TrialResult:
    if not torch.cuda.device_count():
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            detail = f"torch sees none, with CUDA_VISIBLE_DEVICES={visible!r}"
            return TrialResult(Health.UNAVAILABLE, detail, "unset it, or name a GPU that exists")
        return TrialResult(Health.UNAVAILABLE, "torch sees none", "cells will run on the CPU")
    device = device if device.type == "cuda" else torch.device("cuda", 0)
    try:
        (torch.ones(8, device=device) + 1).sum().item()
    except (RuntimeError, AssertionError) as error:
        full = failures.is_out_of_memory(error)
        advice = "free it, or choose another with --device" if full else _REINSTALL
        return TrialResult(Health.FAILED, failures.cause(error), advice)
    name, count = torch.cuda.get_device_name(device), torch.cuda.device_count()
    return TrialResult(Health.OK, f"a kernel ran on {device}, {name}; torch sees {count} in all")


def cupti(device: torch.device) -> TrialResult:
    if device.type != "cuda":
        return _NO_GPU
    x = torch.ones(8, device=device)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        for _ in range(10):
            x.add_(1)
        torch.cuda.synchronize(device)
    if any(event.device_type.name == "CUDA" for event in profiler.events()):
        return TrialResult(Health.OK, "the profiler sees kernels")
    return TrialResult(
        Health.FAILED,
        "the profiler saw no kernel",
        "stop any other profiler (Nsight, DCGM); --no-profile still checks and times",
    )


def triton(device: torch.device) -> TrialResult:
    if device.type != "cuda":
        return _NO_GPU
    if importlib.util.find_spec("triton") is None:
        return TrialResult(Health.UNAVAILABLE, "not installed", "pip install triton")
    try:
        module = importlib.import_module("triton")
        torch.cuda.set_device(device)
        # This builds Triton's C stub against libcuda, which is what fails on most machines.
        target = module.runtime.driver.active.get_current_target()
    except Exception as error:
        advice = "install gcc and Python's headers, and the Triton that torch requires"
        return TrialResult(Health.FAILED, failures.cause(error), advice)
    return TrialResult(Health.OK, f"{module.__version__}, for {target.backend} {target.arch}")


def cxx(_: torch.device) -> TrialResult:
    name = os.environ.get("CXX", "g++")
    if (program := shutil.which(name)) is None:
        advice = "Inductor needs one on the CPU: install g++, or set CXX"
        return TrialResult(Health.UNAVAILABLE, f"{name} was not found", advice)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "trial.cpp"
        source.write_text(_PROGRAM)
        flags = ["-std=c++17", "-fopenmp", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
        built = _output([program, *flags, str(source), "-o", str(source.with_suffix(".so"))])
    if built.returncode:
        lines = built.stdout.splitlines() or [f"{name} exited with code {built.returncode}"]
        errors = (line.partition("error: ")[2] for line in lines if "error: " in line)
        cause = next(errors, lines[0])
        headers = "Python.h" in cause
        advice = "install Python's headers (python3-dev)" if headers else "install g++, or set CXX"
        return TrialResult(Health.FAILED, cause, advice)
    version = _output([program, "--version"]).stdout.partition("\n")[0]
    return TrialResult(Health.OK, f"{version} builds with OpenMP and Python's headers")


def nsight_compute(device: torch.device) -> TrialResult:
    """Only `inspect` needs it, so a refusal is no fault of the machine."""
    if device.type != "cuda":
        return _NO_GPU
    if (program := ncu.find()) is None:
        return TrialResult(Health.UNAVAILABLE, ncu.NOT_FOUND, f"for `inspect`, {ncu.INSTALL}")
    counting = ncu.command(program, "vectorized_elementwise_kernel", skip=0, count=1)
    os.environ.update(ncu.ENVIRONMENT)
    output = _output([*counting, sys.executable, "-c", _ONE_KERNEL, str(device)]).stdout
    if launches := ncu.parse(output):
        return TrialResult(Health.OK, f"it read {len(launches[0].metrics)} metrics of a kernel")
    cause, advice = ncu.refusal(output) or ("ncu saw no kernel", "")
    return TrialResult(Health.UNAVAILABLE if advice else Health.FAILED, cause, advice or None)


def _output(command: list[str]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )


def _driver_version() -> tuple[int, int] | None:
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if status else (version.value // 1000, version.value % 1000 // 10)
