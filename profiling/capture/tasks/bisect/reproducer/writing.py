"""Writing a reproducer. Each draft is run in a fresh Python, and the first that holds is kept.

A draft holds if, in an empty folder, it fails as the cell did, and passes with its compile call
taken out. If none does, nothing is written.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.tasks.bisect.locate import Located
from compiletui.profiling.capture.tasks.bisect.reproducer import drafts, script
from compiletui.profiling.capture.tasks.bisect.reproducer.script import Draft, ScriptSettings
from compiletui.profiling.capture.tasks.bisect.reproducer.tensors import UnwritableError
from compiletui.profiling.capture.tasks.bisect.trials import TrialOutcome, Trials, run_once
from compiletui.profiling.records.jobs.bisection import Bisection, WrittenReproducer
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.records.launch import LAUNCH_VARIABLE

_MOST_TOLERANCE = 0.05
_FAILS = "AssertionError: "


class NoReproducerError(Exception):
    """No script that could be written shows the fault. The message says what was tried."""


def write(trials: Trials, found: Located, bisection: Bisection, path: Path) -> WrittenReproducer:
    settings, reasons = _settings(trials, found, bisection), []
    tried = set()
    for make in drafts.each(trials, found):
        try:
            draft = make()
            content = (draft.function, *draft.calls, *draft.writer.definitions)
            if content in tried:
                continue
            tried.add(content)
            for carries_data, text in _texts(draft, settings, path):
                trials.suspect.say(f"Running a script that holds {draft.holds}")
                failure = _failure(text, path, found.trial)
                if failure and _passes(_without_compiling(text), path):
                    path.write_text(text)
                    return _described(draft, failure, carries_data)
            reasons.append(f"{draft.holds} did not show the fault by itself")
        except (UnwritableError, RecursionError, OSError) as error:
            cause = error if isinstance(error, UnwritableError) else failures.cause(error)
            reasons.append(f"one could not be written ({cause})")
    raise NoReproducerError("; ".join(dict.fromkeys(reasons)))


def _described(draft: Draft, failure: str, carries_data: bool) -> WrittenReproducer:
    packages = {*draft.writer.imports.values()} - {"torch", *sys.stdlib_module_names}
    return WrittenReproducer(
        failure,
        draft.holds,
        carries_data,
        tuple(sorted(packages)),
        script.other_values(draft),
        bool(draft.writer.real_values),
    )


def _texts(draft: Draft, settings: ScriptSettings, path: Path) -> Iterator[tuple[bool, str]]:
    """With random tensors first, so that the user's own leave the machine only if they must."""
    tensors, beside = draft.writer.tensors, path.with_suffix(".pt")
    beside.unlink(missing_ok=True)
    yield False, script.text(draft, settings, tensors.random(), None)
    yield True, script.text(draft, settings, *tensors.real(beside))


def _settings(trials: Trials, found: Located, bisection: Bisection) -> ScriptSettings:
    eager, trial = trials.suspect.eager, found.trial
    options = {name: value for name, (value, _) in trials.changed_settings().items()}
    if run_once(eager, 0) and not found.is_dynamos:
        # Otherwise Inductor draws other random numbers than eager, which is no fault.
        options["fallback_random"] = True
    # It is far from both the rounding that the check allowed and the error that it found.
    error = _MOST_TOLERANCE if trial.error is None else min(trial.error / 3, _MOST_TOLERANCE)
    about = f"Under torch.compile, {bisection.symptom}."
    if bisection.culprit:
        about += f" The fault is in {bisection.culprit.describe()}, in the {bisection.phase} pass."
    if bisection.stage:
        about += f" Stage: {bisection.stage_text}."
    tolerance = max(error, trial.allowed or 0.0)
    return ScriptSettings(about, eager.subject.device, eager.trains, tolerance, options)


def _failure(text: str, path: Path, fault: TrialOutcome) -> str | None:
    """The line that states the script's failure, if it fails as the cell did."""
    done = _run(text, path)
    lines = done.stderr.splitlines() if done.returncode else []
    if fault.raised:
        if not any(line.strip().startswith(script.COMPILE_LINE) for line in lines):
            return None
        return next((line for line in reversed(lines) if f"{fault.raised}:" in line), None)
    if not any(line.endswith(", in compare") for line in lines):
        return None
    wanted = _FAILS + (script.GRADIENT if fault.phase is Phase.BACKWARD else "")
    return next((line for line in lines if line.startswith(wanted)), None)


def _passes(text: str, path: Path) -> bool:
    return _run(text, path).returncode == 0


def _without_compiling(text: str) -> str:
    line = rf"^{re.escape(script.COMPILE_LINE)}.*$"
    return re.sub(line, "got = run(lambda function: function)", text, flags=re.MULTILINE)


def _run(text: str, path: Path) -> "subprocess.CompletedProcess[str]":
    """In an empty folder, where it finds installed packages and none of the user's files."""
    path.write_text(text)
    variables = {name: value for name, value in os.environ.items() if name != LAUNCH_VARIABLE}
    folders = variables.get("PYTHONPATH", "").split(os.pathsep)
    variables["PYTHONPATH"] = os.pathsep.join(filter(_holds_packages, folders))
    done = subprocess.run(
        [sys.executable, path.name],
        cwd=path.parent,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    print(done.stderr[-2000:] or done.stdout)
    return done


def _holds_packages(folder: str) -> bool:
    """A cluster's modules, or `pip install --target`, put torch itself on PYTHONPATH."""
    return bool(folder) and (
        Path(folder, "torch").is_dir() or any(Path(folder).glob("*.dist-info"))
    )
