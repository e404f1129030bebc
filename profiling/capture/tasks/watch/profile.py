"""A profile that was asked for, saved as a recording with one cell.

Once a profiler has run, CUPTI slows every launch for good, unless Kineto tears it down. That
crashed programs with CUDA graphs before CUDA 12.6, so torch turns it off there, and so do we.
"""

import contextlib
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import torch
from torch.torch_version import TorchVersion

from compiletui.errors import CompiletuiError
from compiletui.profiling.backends import AS_WRITTEN, EAGER
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.targets.script.steps.watcher import Watcher
from compiletui.profiling.capture.tasks.watch.events import is_from_a_signal
from compiletui.profiling.capture.tasks.watch.rank import EndedSteps, LiveRank
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import Check, Outcome, Samples, Timing
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan, RecordedScript
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.records.watch.folder import PROFILE_CELL
from compiletui.profiling.records.watch.status import ProfileAnswer, ProfileRequest
from compiletui.workloads.parameters import Mode

_STEPS = 3
_BLOCKS = 10
_TEARDOWN_S = 0.05
_STAYS_SLOWER = Notice(
    "profiler-stays",
    "CUPTI could not be detached, so the job's launches may stay slower after this profile: that "
    "needs CUDA 12.6, no TEARDOWN_CUPTI=0, and no profiler of the script's own",
)


class AskedProfile:
    """One rank's part of a profile."""

    def __init__(
        self, rank: LiveRank, request: ProfileRequest, watcher: Watcher, timed: Sequence[EndedSteps]
    ) -> None:
        assert rank.step is not None
        self._rank, self._step, self._watcher, self._timed = rank, rank.step, watcher, timed
        self._number, self._run = request.number, rank.folder.profile(request.number)
        self._profiler: ProfiledSteps | None = None
        self._first_step = rank.steps

    def take(self) -> Steps[None]:
        problem = "the job's step changed, or the job ended"
        try:
            with self._settings() as tears_down:
                yield from self._profile(tears_down)
            problem = ""
        except Exception as error:
            problem = failures.cause(error)
            if is_from_a_signal(error):
                raise
        finally:
            answer = ProfileAnswer(self._first_step, _STEPS, time.time(), problem or None)
            with contextlib.suppress(OSError):
                self._rank.folder.answer(self._number, self._rank.number).write(answer)

    def give_way(self) -> None:
        """The script is about to start a profiler of its own, or to capture a CUDA graph."""
        if self._profiler:
            self._profiler.stop()

    def _profile(self, tears_down: bool) -> Steps[None]:
        if self._watcher.profilers:
            raise CompiletuiError("the script is running torch.profiler itself")
        profiler = self._profiler = ProfiledSteps(self._step.device, _STEPS)
        self._first_step -= profiler.index
        try:
            with profiler:
                while not profiler.done:
                    yield
                    if not profiler.is_running:
                        raise CompiletuiError("the script began a profile or a CUDA graph itself")
                    profiler.step()
            cell = self._run.cell(PROFILE_CELL)
            own = cell.rank(self._rank.number)
            own.path.mkdir(parents=True, exist_ok=True)
            profiler.save(own)
        finally:
            profiler.release()
            if tears_down:
                _let_cupti_go(self._step.device)
        self._save_timing(own)
        if self._rank.number == 0:
            stays = self._step.device.type == "cuda" and not tears_down
            self._save_plan(cell, (_STAYS_SLOWER,) if stays else ())

    @contextlib.contextmanager
    def _settings(self) -> Iterator[bool]:
        """Sets Kineto's variables for a while, and gives whether it will tear CUPTI down."""
        wanted = {"KINETO_LOG_LEVEL": "6"}
        on_gpu = self._step.device.type == "cuda"
        is_safe = on_gpu and TorchVersion(torch.version.cuda or "0") >= "12.6"
        # After a profile of the script's own, it would tear CUPTI down as ours began.
        if is_safe and not self._watcher.script_has_profiled:
            wanted["TEARDOWN_CUPTI"] = "1"
        added = {name: value for name, value in wanted.items() if name not in os.environ}
        os.environ.update(added)
        try:
            yield on_gpu and os.environ.get("TEARDOWN_CUPTI") == "1"
        finally:
            for name in added:
                os.environ.pop(name, None)

    def _save_timing(self, folder: CellFolder) -> None:
        times_us = [us for each in self._timed for us in each.times_us]
        waits_us = [us for each in self._timed for us in each.waits_us]
        length = max(len(times_us) // _BLOCKS, 1)
        starts = range(len(times_us) % length, len(times_us), length)
        blocks_us, waited_us = (
            tuple(statistics.fmean(values[start : start + length]) for start in starts)
            for values in (times_us, waits_us)
        )
        peak = self._timed[-1].memory.peak_allocated
        samples = Samples(blocks_us, length, peak_bytes=peak, data_waits_us=waited_us)
        folder.timing.write(Timing(samples, samples, loader=self._rank.loader, is_mean=True))
        folder.check.write(Check(Outcome.SKIPPED, "a watched job runs only as it was written"))
        folder.compilation.write(Compilation(first_call_s=0.0))
        folder.texts.write(self._rank.places.texts())

    def _save_plan(self, cell: CellFolder, warnings: tuple[Notice, ...]) -> None:
        rank, step = self._rank, self._step
        plan, environment = rank.folder.run.plan.read(), rank.folder.run.environment.read()
        assert plan is not None
        assert plan.watched is not None
        mode = Mode.TRAIN if step.trains else Mode.INFERENCE
        backend = AS_WRITTEN if rank.has_compiled else EAGER
        name, device = plan.watched.name, str(step.device)
        cells = (CellPlan(PROFILE_CELL, name, {"mode": mode}, backend, device, in_script=True),)
        script = RecordedScript(
            plan.watched.arguments,
            plan.watched.step_at,
            step=step.description,
            ranks=rank.size,
            own_command="compiletui record",
        )
        cell.state.write(CellState(Status.OK, finished=time.time(), warnings=warnings))
        if environment:
            self._run.environment.write(environment)
        self._run.plan.write(
            replace(
                plan,
                id=f"{plan.id}-profile-{self._number}",
                created=datetime.now(UTC).isoformat(timespec="milliseconds"),
                cells=cells,
                script=script,
                watched=None,
            )
        )


def _let_cupti_go(device: torch.device) -> None:
    """Kineto's own thread tears it down at some later call of CUDA. Until then, exiting hangs."""
    for _ in range(3):
        torch.cuda.synchronize(device)
        time.sleep(_TEARDOWN_S)
