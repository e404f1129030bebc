"""Compiles small functions as if in many runs, and saves what each run would have saved.

They are all matmuls, so that Inductor has no C++ to build.
"""

import contextlib
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from compiletui.profiling.capture.recorder.compile_history import CompileHistory
from compiletui.profiling.capture.recorder.recorder import Recorder
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import FORMAT, Plan

OUT, SAVE_CACHE, LOAD_CACHE = Path(sys.argv[1]), *sys.argv[2:]
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(OUT / "inductor")
torch._inductor.config.cpp.vec_isa_ok = True
recorder = Recorder(quiet=True)


def project(x, weight):
    if more_code:
        x = x @ weight
    if uncacheable:
        x = opaque(x)
    return x @ weight


@torch.compiler.allow_in_graph
def opaque(x):
    return x.t().t()


more_code = uncacheable = False


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4, bias=False)

    def forward(self, x):
        return self.linear(x)  # in a block


class Deep(nn.Module):
    def __init__(self, blocks, turns):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(blocks))
        self.cell, self.turns = Block(), turns

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        for _ in range(self.turns):
            x = self.cell(x)
        return x


def greeting(x, word):
    return x + len(word)


@contextlib.contextmanager
def run(name, job="train.py", run_id=None):
    torch.compiler.reset()
    recorder.start_again()
    folder = RunFolder(OUT / name)
    cell = folder.cell("0")
    cell.path.mkdir(parents=True)
    folder.plan.write(Plan(FORMAT, run_id or name, "", ()))
    recorder.save_progress_in(cell)
    yield cell
    misses = CompileHistory(OUT, job, folder).misses(recorder.cache_log.lookups)
    compilation = recorder.with_compile_events(Compilation(1.0, 1.0))
    cell.compilation.write(replace(compilation, cache_misses=misses))


def use_cache(name):
    """The old folder's generated modules would now pass for the user's, so they are unloaded."""
    for module in [each for each in sys.modules if ".runtime.compile_tasks." in each]:
        del sys.modules[module]
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(OUT / name)


def projecting(name, rows=2, dtype=torch.float32, options=None, **more):
    with run(name, **more):
        inputs = torch.ones(rows, 4, dtype=dtype), torch.ones(4, 4, dtype=dtype)
        torch.compile(project, options=options)(*inputs)


with run("overtaken", job="twice.py") as cell:
    torch.compile(project)(torch.ones(9, 4), torch.ones(4, 4))
    # Another run compiles the same graph at the same time, and is the first to keep its key.
    CompileHistory(OUT, "twice.py", RunFolder(OUT)).misses(recorder.cache_log.lookups)
projecting("first")
projecting("same-run", rows=5, run_id="first")
projecting("unchanged")
exec(SAVE_CACHE)
projecting("other-job", rows=7, job="other.py")
projecting("shape", rows=3)
projecting("dtype", dtype=torch.float64)
projecting("setting", options={"epilogue_fusion": False})
with torch._inductor.config.patch(post_grad_custom_post_pass=lambda graph: None):
    projecting("custom-pass")
with torch.compiler.config.patch(force_disable_caches=True):
    projecting("caches-off")
more_code = True
projecting("code")
more_code, uncacheable = False, True
projecting("operator")
uncacheable = False
shutil.rmtree(OUT / "inductor")
projecting("emptied")
use_cache("elsewhere")
projecting("folder")
use_cache("another-machine")
exec(LOAD_CACHE)
projecting("carried")

for name, model in {"blocks": Deep(6, 1), "loop": Deep(1, 9), "plain": Deep(2, 2)}.items():
    with run(name):
        torch.compile(model, backend="eager")(torch.ones(2, 4))

with run("recompiles") as cell:

    def backend(graph, _):
        shutil.copy(cell.compile_progress.path, OUT / f"compiling-{len(word)}.json")
        return graph

    compiled = torch.compile(greeting, backend=backend)
    for word in ("a", "a b", "a b c"):
        compiled(torch.ones(1), word)

with run("checking"), recorder.compile_log.ignoring():
    for word in ("a", "a b", "a b c"):
        torch.compile(greeting, backend="eager")(torch.ones(1), word)
