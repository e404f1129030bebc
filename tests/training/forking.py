"""Checks two versions of `job.py`, with a fork for each trajectory in place of a launch.

Its arguments are JOB FOLDER BEFORE AFTER STEPS [ALLOW]. It is run with `-c`, so that its frames are
not taken for the user's code. With UNDO_UPDATES set, the job is treated as a chaotic one.
"""

import contextlib
import os
import runpy
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import torch

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.engine.steps import run_to_end
from compiletui.profiling.capture.targets.script.trajectory import generators, recording
from compiletui.profiling.capture.targets.script.trajectory.observing import TrajectoryHooks
from compiletui.profiling.records import codec
from compiletui.profiling.records.versions.trajectory import Trajectory
from compiletui.profiling.training import attempts

job, folder, before, after, steps, *allow = sys.argv[1:]
saved = Path(folder, "trajectory.json")
recording._SECONDS_BEFORE_TRAINING = 0


def run_job(order):
    if not torch.cuda.is_available():
        torch.cuda.CUDAGraph = runpy.run_path(str(Path(job).with_name("cpu_graph.py")))["CpuGraph"]
    generators.seed_process()
    recorder, pid = recording.TrajectoryRecorder(order), os.getpid()

    def end(has_ended):
        saved.write_bytes(codec.encode(recorder.trajectory(has_ended)))
        os._exit(0)

    def pass_on(event):
        if os.getpid() == pid:
            event()
            if recorder.is_complete:
                end(has_ended=False)

    TrajectoryHooks(recorder, pass_on).install()
    with Path(folder, "printed").open("a", buffering=1) as log, contextlib.redirect_stdout(log):
        runpy.run_path(job)
    end(has_ended=True)


def record(name, order):
    os.environ["EDITS"] = before if name == "before" else after
    if "UNDO_UPDATES" in os.environ:
        order = replace(order, resets_weights=True)
    with Path(folder, "launches").open("a") as launches:
        print(name, file=launches)
    if not (child := os.fork()):
        try:
            run_job(order)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    if os.waitpid(child, 0)[1]:
        raise CompiletuiError(f"{name} has failed")
    yield
    return [codec.decode(Trajectory, saved.read_bytes())]


check = run_to_end(attempts.check_training(record, int(steps), allow))
Path(folder, "check.json").write_bytes(codec.encode(check))
