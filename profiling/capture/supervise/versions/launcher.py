"""The launcher for `compiletui compare`. It checks the two versions, and then times them."""

import contextlib
import functools
import itertools
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from compiletui.profiling import speedup
from compiletui.profiling.backends import AS_WRITTEN, EAGER
from compiletui.profiling.capture.supervise.caches import CacheUse
from compiletui.profiling.capture.supervise.cells import WAITING, RunCells
from compiletui.profiling.capture.supervise.command.script_plan import ScriptPlan
from compiletui.profiling.capture.supervise.deadlines import Interruption
from compiletui.profiling.capture.supervise.supervisor import POLL_S, Supervisor
from compiletui.profiling.capture.supervise.versions.launches import VersionError, VersionLaunches
from compiletui.profiling.capture.supervise.versions.room import LaunchRoom
from compiletui.profiling.capture.supervise.versions.timer import VersionTimer
from compiletui.profiling.capture.supervise.versions.timing_lock import TimingLock
from compiletui.profiling.capture.supervise.versions.trajectories import Trajectories
from compiletui.profiling.masking import known
from compiletui.profiling.records import codec
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.launch import (
    FoundStep,
    JobVersion,
    TakenTurns,
    TurnOrder,
    VersionsOrder,
)
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.measurements import Check, Outcome, SideLayout, Timing
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.progress import CheckRun
from compiletui.profiling.records.versions.request import (
    AFTER,
    BEFORE,
    ComparedVersions,
)
from compiletui.profiling.records.versions.training import TrainingCheck
from compiletui.profiling.records.versions.trajectory import Alignment, Trajectory, TrajectoryOrder
from compiletui.profiling.training import attempts
from compiletui.profiling.training.attempts import Waiting

_VERSIONS = ("python", "torch", "triton", "cuda", "cudnn")


def main(cache: Path, path: str) -> None:
    names = BEFORE, AFTER
    versions = {name: codec.decode(JobVersion, sys.stdin.buffer.readline()) for name in names}
    for version in versions.values():
        known.remember(version.invocation.secrets)
    order = codec.decode(VersionsOrder, sys.stdin.buffer.readline())
    supervisor = Supervisor(RunFolder(Path(path)), cache, order.submission)
    supervisor.run(functools.partial(VersionsLauncher, versions, order))


def _alongside(check: Waiting[TrainingCheck], poll: Callable[[], None]) -> Waiting[TrainingCheck]:
    with contextlib.closing(check):
        while True:
            try:
                next(check)
            except StopIteration as end:
                found: TrainingCheck = end.value
                return found
            poll()
            yield


class VersionsLauncher:
    """A `Launcher` whose work is one generator, which yields after each look at a process."""

    def __init__(
        self,
        versions: Mapping[str, JobVersion],
        order: VersionsOrder,
        cells: RunCells,
        use: CacheUse,
    ) -> None:
        self._order, self._cells, self._use = order, cells, use
        self._shared = Path(order.shared) if order.shared else None
        self._timing_lock = TimingLock(self._shared and self._shared / "timing.lock")
        self._launches = VersionLaunches(versions, cells, use.cache)
        self._loops = {name: each.loop for name, each in versions.items() if each.loop}
        """What is known of each version's loop. Its trajectory shows that, if nothing else has."""
        self._is_on_layer = all(each.invocation.layer for each in versions.values())
        self._work = self._compare()
        use.repair_if_damaged()

    def start(self) -> None:
        """The generator starts what it needs."""

    def watch(self) -> None:
        if self._timing_lock.is_held_by_another:
            self._launches.hold()
            time.sleep(POLL_S)
            return
        self._launches.release()
        try:
            next(self._work)
        except StopIteration:
            self._finish()
        except VersionError as error:
            self._finish(error)

    def collect(self) -> None:
        """The cells end together, when the generator does."""

    def running(self) -> list[CellPlan]:
        version = self._launches.running
        if version is None or not self._cells.unfinished():
            return []
        return [self._launches.cell(version.name)]

    def interrupt(self, cell: CellPlan, interruption: Interruption) -> None:
        version = self._launches.running
        assert version is not None
        self._use.damaged |= self._cells.state(cell).phase in ("checking", "compiling", WAITING)
        version.launch.interrupt(interruption)
        error = version.error()
        self._work.close()
        self._finish(error)

    def close(self) -> None:
        self._work.close()
        shutil.rmtree(self._cells.run.launches, ignore_errors=True)

    def _compare(self) -> Waiting[None]:
        plan, order = self._cells.plan, self._order
        assert plan.versions is not None
        wanted = plan.versions
        # Without a layer, two launches would write the same files.
        room = LaunchRoom(plan.settings.jobs, may_grow=self._is_on_layer and not order.is_a_trial)
        limits = order.submission.limits
        timer = VersionTimer(
            self._launches, plan.settings, room, self._timing_lock, self._save_timing, limits
        )

        def get_ready_to_time() -> None:
            knows_loops = wanted.is_timed and len(self._loops) == 2
            if knows_loops and room.reserve_for_timing() and self._may_start_timing_early():
                timer.start_early(self._loops)

        with contextlib.closing(timer):
            get_ready_to_time()
            check = TrainingCheck(Outcome.SKIPPED, "it was only timed")
            if wanted.is_checked:
                check = yield from _alongside(self._check(wanted, room), get_ready_to_time)
            self._save_check(check)
            if wanted.is_timed and not (order.is_a_trial and check.outcome is Outcome.FAILED):
                yield from timer.time(self._loops, self._wants_profile)

    def _may_start_timing_early(self) -> bool:
        """With slow steps the check gets a head start, so that its first batches have the cores."""
        of_after = (result for name, result in self._launches.results if name == AFTER)
        has_begun = any(report.phase for result in of_after for report in result.reports)
        return has_begun or not self._order.has_slow_steps

    def _check(self, wanted: ComparedVersions, room: LaunchRoom) -> Waiting[TrainingCheck]:
        trajectories = Trajectories(self._launches, room, self._shared)
        numbers = itertools.count(1)

        def watching(order: TrajectoryOrder) -> TrajectoryOrder:
            return replace(order, watches_compiler=self._order.watches_compiler)

        def expect(name: str, order: TrajectoryOrder) -> None:
            trajectories.expect(name, watching(order))

        def record(name: str, order: TrajectoryOrder) -> Waiting[list[Trajectory]]:
            self._save_progress(next(numbers), name, order)
            found = yield from trajectories.record(name, watching(order))
            if self._order.watches_compiler and not order.nudge:
                compilation = Compilation(0.0, dynamo=True, events=found[0].compile_events)
                folder = self._cells.folder(self._launches.cell(name))
                folder.path.mkdir(parents=True, exist_ok=True)
                folder.compilation.write(compilation)
            self._loops.setdefault(name, TurnOrder(found[0].has_optimizer, found[0].has_own_graph))
            return found

        hints = attempts.Hints(
            expect,
            trajectories.expect_nothing,
            self._order.is_a_trial,
            self._order.draws_differ,
            self._order.arithmetic,
            self._order.has_slow_steps,
            trajectories.last_order(),
        )
        with contextlib.closing(trajectories):
            return (yield from attempts.check_training(record, wanted.steps, wanted.allow, hints))

    def _wants_profile(self, name: str, timings: list[Timing]) -> bool:
        """Of a trial that is only timed, the search reads just the plan of a faster version."""
        wanted = self._cells.plan.versions
        if wanted and wanted.is_checked:
            return True
        return name == AFTER and speedup.of(timings[0]).verdict is speedup.Verdict.FASTER

    def _save_progress(self, number: int, name: str, order: TrajectoryOrder) -> None:
        is_aligned = order.alignment is not Alignment.NONE
        self._cells.run.launches.mkdir(exist_ok=True)
        self._cells.run.check_run.write(
            CheckRun(
                number, name, bool(order.nudge), is_aligned, order.resets_weights, order.in_float32
            )
        )

    def _save_check(self, check: TrainingCheck) -> None:
        self._cells.run.training.write(check)
        reason = check.reason
        if check.outcome is Outcome.FAILED:
            reason = f"from step {check.first_step}, {reason}"
        errors = [step.error for step in check.trajectory[: check.steps] if step.error is not None]
        checks = {
            BEFORE: Check(Outcome.SKIPPED, "the first version is the baseline"),
            AFTER: Check(check.outcome, reason, max(errors, default=None), tensors=check.tensors),
        }
        for name, each in checks.items():
            folder = self._cells.folder(self._launches.cell(name))
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.check.write(each)

    def _save_timing(self, before: TakenTurns, timings: list[Timing]) -> None:
        (timing,) = timings
        alone = replace(
            timing,
            backend=timing.eager,
            layout=SideLayout.ONE_PROCESS,
            loader=before.loader,
            batch=before.batch,
        )
        for name, each in ((BEFORE, alone), (AFTER, timing)):
            self._cells.folder(self._launches.cell(name)).timing.write(each)
        self._complete_plan()

    def _finish(self, error: VersionError | None = None) -> None:
        cells, failed = self._cells, error and error.version
        self._complete_plan()
        for name in (BEFORE, AFTER):
            cell = self._launches.cell(name)
            warnings = self._warnings_of(name)
            if error is None or cells.folder(cell).timing.path.exists():
                is_cancelled = error is not None and error.status is Status.CANCELLED
                if error and not is_cancelled and not cells.folder(cell).labels.path.exists():
                    warnings.append(Notice("no-profile", f"it has no profile: {failed}: {error}"))
                status = Status.CANCELLED if is_cancelled else Status.OK
                cells.finish(cell, status, str(error) if is_cancelled else None, warnings)
            elif name == failed:
                out_of_memory = any(report.out_of_memory for report in error.result.reports)
                cells.finish(
                    cell, error.status, str(error), warnings, out_of_memory, error.raised_at
                )
            elif error.status is Status.CANCELLED and error.result.interruption:
                cells.finish(cell, Status.CANCELLED, error.result.interruption.cause, warnings)
            else:
                cells.finish(cell, Status.CANCELLED, f"{failed} gave no result", warnings)

    def _warnings_of(self, name: str) -> list[Notice]:
        cell = self._launches.cell(name)
        results = [result for each, result in self._launches.results if each == name]
        warnings = [notice for result in results for notice in result.warnings_of(cell.id)]
        turns = [rank.turns for result in results for rank in result.ranks if rank.turns]
        disturbances = {notice.code: notice for each in turns for notice in each.disturbances}
        warnings += disturbances.values()
        found = self._found_steps()
        if name == AFTER and len(found) == 2:
            before, after = (asdict(found[each][0].environment) for each in (BEFORE, AFTER))
            changed = [f"{k} {before[k]} to {after[k]}" for k in _VERSIONS if before[k] != after[k]]
            if changed:
                message = f"the environment changed: {'; '.join(changed)}"
                warnings.append(Notice("environment-differs", message))
        return warnings

    def _found_steps(self) -> dict[str, tuple[FoundStep, int]]:
        """Each version's step and its number of ranks, once it has been started to be timed."""
        first_ranks = [
            (name, rank) for name, each in self._launches.results for rank in each.ranks[:1]
        ]
        return {name: (rank.found, rank.ranks) for name, rank in first_ranks if rank.found}

    def _complete_plan(self) -> None:
        cells, found = self._cells, self._found_steps()
        plan = ScriptPlan(cells)
        for _, result in self._launches.results:
            plan.note_discarded(result.discarded)
        if AFTER not in found:
            return
        planned = []
        for name in (BEFORE, AFTER):
            cell, (step, _) = self._launches.cell(name), found[name]
            compilation = cells.folder(cell).compilation.read()
            compiles = compilation.dynamo if compilation else step.compiles_itself
            cell = replace(cell, device=step.device, params=cell.params | {"mode": step.mode})
            planned.append(replace(cell, backend=AS_WRITTEN if compiles else EAGER))
        step, ranks = found[AFTER]
        script = replace(plan.script, step=step.description, ranks=ranks)
        cells.run.environment.write(step.environment)
        cells.save_plan(replace(cells.plan, cells=tuple(planned), script=script))
