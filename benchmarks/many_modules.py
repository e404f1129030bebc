"""How matching, the views and an HTML report grow with the number of modules, and what recording
adds to a script's memory.

    python benchmarks/many_modules.py [--modules 500] [--keep FOLDER]

It records `deep_model.py` on the CPU, with that many modules and with ten times as many. The larger
may take at most 15 times as long. Recordings in the `--keep` folder are used again.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.report.writing import export_report
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views import registry

_SCRIPT = Path(__file__).with_name("deep_model.py")
_BACKEND = "inductor+scope=blocks"
_MOST = 15


def peak_mb(command: list[str]) -> float:
    """Runs a command, and returns the peak memory of the largest of its processes."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_maxrss / 1024


def record(modules: int, folder: Path) -> None:
    script = [sys.executable, str(_SCRIPT), "--modules", str(modules)]
    compiletui = [sys.executable, "-m", "compiletui"]
    alone = peak_mb([*script, "--steps", "3"])
    recorded = peak_mb([*compiletui, "record", "-b", _BACKEND, "--out", str(folder), "--", *script])
    print(
        f"{modules} modules: {alone:.0f} MB alone, {recorded:.0f} MB recorded, "
        f"{recorded / alone:.1f}x",
        flush=True,
    )


def comparison_of(folder: Path) -> Comparison:
    source = RunSource(Run(folder))
    return source.comparison(source.one_cell(Selection(backends=(_BACKEND,))))


def match(comparison: Comparison) -> None:
    assert comparison.matching.folded


def fill_views(comparison: Comparison) -> None:
    for name in registry.views_of(comparison):
        registry.fill(name, comparison)


def report(folder: Path) -> None:
    export_report(RunSource(Run(folder)), Selection(), folder / "report.html", force=True)


def cpu_seconds(function: Callable[[], object]) -> float:
    """With an empty cache of parsed traces. The time of the processes that parse them counts."""
    gc.collect()
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, COMPILETUI_CACHE=cache),
    ):
        started = sum(os.times()[:4])
        function()
        return sum(os.times()[:4]) - started


def measure(folder: Path) -> dict[str, float]:
    """Matching and the report each start from the saved run. The views follow the matching."""
    report_s = cpu_seconds(partial(report, folder))
    comparison = comparison_of(folder)
    matching_s = cpu_seconds(partial(match, comparison))
    views_s = cpu_seconds(partial(fill_views, comparison))
    return {"matching": matching_s, "all views": views_s, "report": report_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", type=int, default=500)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = arguments.modules, 10 * arguments.modules
        folders = [(arguments.keep or Path(scratch)) / str(modules) for modules in sizes]
        for modules, folder in zip(sizes, folders, strict=True):
            if not folder.exists():
                record(modules, folder)
        report(folders[0])  # Imports and templates would otherwise count for the smaller run.
        small, large = map(measure, folders)
    for name in small:
        ratio = large[name] / small[name]
        print(f"{name:10}{small[name]:7.2f} s{large[name]:7.2f} s{ratio:7.1f}x  at most {_MOST}")
    sys.exit(any(large[name] > _MOST * small[name] for name in small))


if __name__ == "__main__":
    main()
