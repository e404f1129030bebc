"""Nsight Compute's command line and its output. This needs no torch."""

import csv
import math
import os
import re
import shutil
from pathlib import Path

from compiletui.errors import CompiletuiError
from compiletui.profiling.records.jobs.kernels import CountedLaunch, Metric

NOT_FOUND = "Nsight Compute's ncu was not found"
INSTALL = "install it (NVIDIA's package nsight-compute, or conda-forge's) and put ncu on PATH"
ENVIRONMENT = {"LC_ALL": "C.UTF-8"}
"""In other locales, ncu writes a decimal comma."""

_SECTIONS = ("SpeedOfLight", "MemoryWorkloadAnalysis", "Occupancy", "WarpStateStats", "LaunchStats")
_HEADER = '"ID","Process ID"'
_REFUSALS = {
    "ERR_NVGPUCTRPERM": (
        "this user may not read the GPU's counters (ERR_NVGPUCTRPERM)",
        "run as root, start the container with --cap-add=SYS_ADMIN, or have the nvidia module "
        "loaded with NVreg_RestrictProfilingToAdminUsers=0; many rented GPUs allow none of these",
    ),
    "LibraryNotLoaded": (
        "ncu could not load the driver's profiling library (LibraryNotLoaded)",
        "a sandbox such as gVisor hides it; use a machine or container with the whole driver",
    ),
    "driver resource was unavailable": (
        "another profiler holds the GPU's counters",
        "stop it, or pause DCGM with `dcgmi profile --pause`",
    ),
    "not compatible with": (
        "this ncu is not compatible with the driver",
        "install the Nsight Compute that matches the driver's CUDA version",
    ),
}


def find() -> str | None:
    """On PATH, or where the CUDA toolkit installs it."""
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    folders = [
        *os.get_exec_path(),
        *(f"{toolkit}/bin" for toolkit in toolkits),
        *map(str, sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True)),
    ]
    return shutil.which("ncu", path=os.pathsep.join(folders))


def command(program: str, function: str, skip: int, count: int) -> list[str]:
    """What to put before a command that calls `cudaProfilerStart`.

    By default ncu locks the GPU's clocks and flushes its caches. Both are turned off: the first
    would affect other users, and both would make its times unlike the real step's.
    """
    return [
        program,
        *("--clock-control", "none", "--cache-control", "none"),
        *("--profile-from-start", "off", "--graph-profiling", "node"),
        *("--target-processes", "all", "-k", f"regex:^{re.escape(function)}$"),
        *("--launch-skip", str(skip), "--launch-count", str(count)),
        *(word for section in _SECTIONS for word in ("--section", section)),
        *("--csv", "--page", "details", "--print-units", "base"),
    ]


def refusal(output: str) -> tuple[str, str] | None:
    """Why ncu could not count, and what to do about it, if it says so."""
    errors = [line.partition("==ERROR==")[2].strip() for line in output.splitlines()]
    errors = sorted(filter(None, errors), key=lambda error: "returned an error code" in error)
    if not errors:
        return None
    for words, cause_and_advice in _REFUSALS.items():
        if any(words in error for error in errors):
            return cause_and_advice
    return f"ncu failed: {errors[0]}", ""


def parse(output: str) -> list[CountedLaunch]:
    """Reads `--csv --page details`, which comes after ncu's notes and the program's own output."""
    _, header, rest = output.rpartition(_HEADER)
    if not header:
        return []
    rows: dict[str, list[dict[str, str]]] = {}
    try:
        for row in csv.DictReader((header + rest).splitlines(), restval=""):
            if row["ID"].isdigit():
                rows.setdefault(row["ID"], []).append(row)
        return [_launch(found) for found in rows.values()]
    except (KeyError, csv.Error) as error:
        raise CompiletuiError(
            f"the output of this version of ncu cannot be read: {error}"
        ) from None


def _launch(rows: list[dict[str, str]]) -> CountedLaunch:
    grid, block = _dimensions(rows[0], "Grid Size"), _dimensions(rows[0], "Block Size")
    metrics = tuple(_metric(row) for row in rows if row["Metric Name"])
    advice = tuple(row["Rule Description"] for row in rows if row.get("Rule Type") == "OPT")
    return CountedLaunch(rows[0]["Kernel Name"], grid, block, metrics, advice)


def _dimensions(row: dict[str, str], column: str) -> tuple[int, ...]:
    """Of a text such as `(128, 1, 1)`."""
    return tuple(int(number) for number in re.findall(r"\d+", row.get(column, "")))


def _metric(row: dict[str, str]) -> Metric:
    what, text = (row["Section Name"], row["Metric Name"], row["Metric Unit"]), row["Metric Value"]
    try:
        value = float(text.replace(",", ""))
    except ValueError:
        return Metric(*what, None, text)
    return Metric(*what, value) if math.isfinite(value) else Metric(*what, None, text)
