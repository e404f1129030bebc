"""How many graph breaks and recompiles one recording finds, and how many get a cure that passes.

    python benchmarks/breaks.py [JOB...]

Each job of `broken_jobs.py` is recorded, and its cures are tried. They are applied and it is
recorded again. What either recording shows, and each line marked `# planted`, stands for what
mending one by one finds. One recording must find 95%, and 80% must be cured.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from broken_jobs import JOBS, REAL_MODELS

from compiletui.profiling.records.compilation import CompileEvent, EventKind
from compiletui.profiling.records.patches.cures import TriedCures
from compiletui.profiling.runs.run import Run

COMPILETUI = (sys.executable, "-m", "compiletui")


@dataclass
class Problem:
    """The breaks of one line, or the recompiles for one thing that changed."""

    cause: str
    is_found: bool = False
    is_cured: bool = False


def key_of(event: CompileEvent, script: Path) -> str:
    """A line of the script is known by its text, since cures move it."""
    if event.kind is EventKind.RECOMPILE:
        return f"recompile: {event.changed}"
    if event.file == str(script) and event.line:
        return script.read_text().splitlines()[event.line - 1].strip()
    return f"{event.file}:{event.line}"


def recorded(script: Path, out: Path, *flags: str) -> tuple[list[CompileEvent], TriedCures]:
    words = ["record", "--out", str(out), *flags, "--", sys.executable, script.name]
    subprocess.run([*COMPILETUI, *words], cwd=script.parent, capture_output=True, check=False)
    cell = Run(out).cells()[-1]
    if cell.compilation is None:
        raise SystemExit(f"{script.name} was not compiled: {cell.state.error}")
    return list(cell.compilation.events), cell.folder.cures.read() or TriedCures()


def problems_of(name: str, folder: Path) -> dict[str, Problem]:
    script = folder / f"{name}.py"
    script.write_text(JOBS[name])
    planted = [line.strip() for line in JOBS[name].splitlines() if line.endswith("# planted")]
    problems = {line: Problem("unseen") for line in planted}
    events, tried = recorded(script, folder / name, "--cure-limit", "900")
    cures = tried.by_event(events)
    for event in events:
        if event.cause:
            problems[key_of(event, script)] = Problem(event.cause, True, event in cures)
    if tried.passed:
        subprocess.run(["git", "apply"], input=tried.diff, text=True, cwd=folder, check=True)
        for event in recorded(script, folder / f"{name}-cured", "--no-cures")[0]:
            if event.cause:
                problems.setdefault(key_of(event, script), Problem(event.cause)).is_cured = False
    return problems


def summary(title: str, problems: list[Problem]) -> str:
    total = len(problems)
    found, cured = sum(p.is_found for p in problems), sum(p.is_cured for p in problems)
    return f"{title}: of {total}, one recording finds {found}, and {cured} get a cure that passes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    own: list[Problem] = []
    real: list[Problem] = []
    for name in parser.parse_args().jobs:
        with tempfile.TemporaryDirectory() as folder:
            problems = problems_of(name, Path(folder).resolve())
        print(summary(name, list(problems.values())), flush=True)
        for key, problem in problems.items():
            if not problem.is_cured:
                print(f"  {'not cured' if problem.is_found else 'missed'}, {problem.cause}: {key}")
        (real if name in REAL_MODELS else own).extend(problems.values())
    everything = own + real
    print(summary("planted", own), summary("real models", real), sep="\n")
    print(summary("all", everything))
    causes = Counter(problem.cause for problem in everything).most_common()
    print(", ".join(f"{cause} {count / len(everything):.0%}" for cause, count in causes))
    finds_enough = sum(each.is_found for each in everything) >= 0.95 * len(everything)
    cures_enough = sum(each.is_cured for each in everything) >= 0.8 * len(everything)
    sys.exit(0 if finds_enough and cures_enough else 1)


if __name__ == "__main__":
    main()
