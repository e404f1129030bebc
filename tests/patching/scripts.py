"""Small scripts that run in this process, with the facts that a tuning would gather of them.

A script calls `step_ended()` after each of its steps. Watching begins after the first.
"""

import contextlib
import runpy
import subprocess
import textwrap
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from torch.utils.data import DataLoader

from compiletui.profiling.capture.targets.script.code import made
from compiletui.profiling.capture.targets.script.code.tracer import CodeTracer
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.offers import offers_for
from compiletui.profiling.records import codec
from compiletui.profiling.records.environment import Device
from compiletui.profiling.records.patches.code import CodeFacts

GPU = Device("cuda:0", "Test GPU", 80 * 2**30, 132, capability="9.0")
STYLES = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("    ", "\t"),
}


def write(folder, text, style="plain", name="train.py"):
    path = Path(folder) / name
    path.write_bytes(STYLES[style](textwrap.dedent(text).lstrip("\n")).encode())
    return path


def run(path, step_ended=lambda: None, arguments=()):
    """Returns the script's globals."""
    torch.manual_seed(0)
    with mock.patch("sys.argv", [str(path), *arguments]):
        return runpy.run_path(str(path), {"step_ended": step_ended}, "__main__")


def job_of(path, steps=3, arguments=(), **known):
    """With `gpu=GPU`, whatever was on the CPU is said to have been on a GPU."""
    tracer, found, ended = CodeTracer("cpu"), [], []
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as tracing:
        for kind in (DataLoader, torch.optim.Optimizer, torch.nn.DataParallel):
            stack.enter_context(mock.patch.object(kind, "__init__", kind.__init__))
        stack.enter_context(mock.patch.object(DataLoader, "__iter__", DataLoader.__iter__))
        made.watch()

        def step_ended():
            ended.append(True)
            if len(ended) == 1:
                tracing.enter_context(tracer.tracing())
            elif not found:
                tracer.step_ended()
                if len(ended) > steps:
                    tracing.close()
                    found.append(tracer.result())

        run(path, step_ended, arguments)
    saved = codec.encode(found[0])
    if known.get("gpu"):
        saved = saved.replace(b'"device":"cpu"', b'"device":"cuda"')
    facts = _inside(codec.decode(CodeFacts, saved), path.parent)
    return ScriptJob(facts, ("python", path.name, *arguments), **known)


def _inside(facts, folder):
    """The tests' own files are on the stack too, and would count as the script's."""

    def own(sites):
        return tuple(site for site in sites if Path(site.file).is_relative_to(folder))

    calls = (replace(call, callers=own(call.callers)) for call in facts.calls if own([call.site]))
    objects = (replace(each, sites=own(each.sites)) for each in facts.made if own(each.sites))
    return replace(
        facts,
        files={file: sha for file, sha in facts.files.items() if Path(file).is_relative_to(folder)},
        lines={file: n for file, n in facts.lines.items() if Path(file).is_relative_to(folder)},
        calls=tuple(call for call in calls if not call.callee.endswith(".step_ended")),
        functions=own(facts.functions),
        made=tuple(objects),
    )


def apply(job, *names):
    """Applies those edits and what they need with `git apply`, and returns the diff."""
    offers, folder = offers_for(job), Path(job.facts.script).parent
    assert set(names) <= set(offers.edits), offers.refusals
    needed = [edit.name for name in names for edit in offers.with_needs(name)]
    patch = offers.patch(tuple(needed))
    diff = patch.diff(folder)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff, cwd=folder, check=True)
    assert all(file.path.read_bytes() == new for file, new in patch.contents.items())
    return diff.decode()


def refusal(job, name):
    offers = offers_for(job)
    assert name not in offers.edits
    (found,) = (each for each in offers.refusals if each.name == name)
    return found.reason
