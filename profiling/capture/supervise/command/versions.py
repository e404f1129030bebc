"""Timing versions of a job that cannot share a process, because their source or loader differs.

Each has a process tree of its own. One takes a turn of some steps while the others are stopped,
loader workers and all, so that neighbouring turns see the same host.

Versions that cannot be alive together, for want of memory or of a free port, run one at a time in
the order A B B A. That cancels a host whose speed drifts steadily.
"""

import contextlib
import itertools
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compiletui import machine
from compiletui.errors import CompiletuiError
from compiletui.profiling import nofollow
from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.capture.engine import samples
from compiletui.profiling.capture.engine.samples import FEWEST_ROUNDS, rounded
from compiletui.profiling.capture.process import process_tree
from compiletui.profiling.capture.supervise.command import causes
from compiletui.profiling.capture.supervise.command.launch import Ending, Launch, LaunchResult
from compiletui.profiling.capture.supervise.deadlines import Deadlines
from compiletui.profiling.records.launch import (
    Invocation,
    LaunchFolder,
    Order,
    OrderedSide,
    TakenTurns,
    TurnTime,
)
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.measurements import Samples, SideLayout, Timing
from compiletui.profiling.records.plan import Settings

_MOST_TURNS = 400


@dataclass(frozen=True)
class JobVersion:
    """A command, and the files that it sees in place of the user's."""

    name: str
    """That of its cell, and in messages."""
    invocation: Invocation
    edits: tuple[FileEdit, ...] = ()
    backend: str = AS_WRITTEN


class VersionError(CompiletuiError):
    """A version ended before it had been timed. The message names it, and says why."""

    def __init__(self, version: JobVersion, cause: str, result: LaunchResult) -> None:
        super().__init__(f"{version.name}: {cause}")
        self.has_failed = causes.failure(result) is not None
        """False if it only ran out of steps or of time, or was cancelled."""
        self.ran_out_of_steps = result.ending is Ending.EXITED and not self.has_failed


@dataclass(frozen=True)
class VersionTimer:
    """Times versions in the working folder. Its caller holds the lock of the run's `folder`."""

    folder: RunFolder
    settings: Settings
    cache: Path
    deadlines: Deadlines
    step_at: str | None = None

    def time(self, versions: Sequence[JobVersion]) -> list[Timing]:
        """The timing of each version after the first, against the first."""
        with contextlib.ExitStack() as stack:
            alive = self._start_together(versions, stack)
            if alive:
                return self._take_turns(alive)
        return self._time_mirrored(versions)

    def _start_together(
        self, versions: Sequence[JobVersion], stack: contextlib.ExitStack
    ) -> list["_LiveVersion"] | None:
        """None if they do not fit together. They start one by one, so that none is harmed."""
        alive: list[_LiveVersion] = []
        for version in versions:
            if alive and alive[-1].host_bytes() > machine.free_memory():
                return None
            try:
                alive.append(stack.enter_context(self._started(version)))
            except VersionError as error:
                # If the others were not the cause, it will fail again when it runs alone.
                if alive and error.has_failed:
                    return None
                raise
        return alive

    def _take_turns(self, alive: Sequence["_LiveVersion"]) -> list[Timing]:
        began, order = time.monotonic(), list(alive)

        def timings() -> list[Timing]:
            return [_paired_by_turn(alive[0].turns, other.turns) for other in alive[1:]]

        for turn in range(_MOST_TURNS):
            spent = (time.monotonic() - began) / self.settings.timing_s
            if all(_is_enough(timing, spent) for timing in timings()):
                break
            # Going first may help or hinder, so each order is followed by its reverse.
            order = order[::-1] if turn % 2 else random.Random().sample(order, len(order))
            try:
                for each in order:
                    each.take_turn()
            except VersionError as error:
                if not (error.ran_out_of_steps and all(map(_has_interval, timings()))):
                    raise
                break
        if not all(map(_has_interval, timings())):
            raise CompiletuiError("the steps keep compiling, so too few of them could be timed")
        return timings()

    def _time_mirrored(self, versions: Sequence[JobVersion]) -> list[Timing]:
        launches = [self._time_alone(version) for version in (*versions, *reversed(versions))]
        count = min(len(taken.times) for taken in launches)
        joined = [
            replace(first, times=(*first.times[-count:], *second.times[-count:]))
            for first, second in zip(launches[: len(versions)], launches[::-1], strict=False)
        ]
        return [_timing(joined[0], other, SideLayout.MIRRORED) for other in joined[1:]]

    def _time_alone(self, version: JobVersion) -> TakenTurns:
        with self._started(version) as alive:
            deadline = time.monotonic() + self.settings.timing_s
            for _ in range(_MOST_TURNS):
                has_enough = len(alive.turns.times) >= FEWEST_ROUNDS
                if has_enough and time.monotonic() > deadline:
                    return alive.turns
                try:
                    alive.take_turn()
                except VersionError as error:
                    if error.ran_out_of_steps and has_enough:
                        return alive.turns
                    raise
        raise CompiletuiError(f"{version.name}: its steps keep compiling, so none could be timed")

    @contextlib.contextmanager
    def _started(self, version: JobVersion) -> Iterator["_LiveVersion"]:
        """It has found its step and compiled, and is stopped."""
        folders = (LaunchFolder.of(self.folder, number) for number in itertools.count())
        folder = next(each for each in folders if not each.path.exists())
        invocation, settings = version.invocation, self.settings
        order = Order(
            (OrderedSide(version.name, version.backend),),
            eager_cell=None,
            cache=str(self.cache),
            step_at=self.step_at,
            cold=settings.cold,
            timing_s=settings.timing_s,
            on_layer=invocation.layer is not None,
            takes_turns=True,
        )
        cell = self.folder.cell(version.name)
        cell.path.mkdir(parents=True, exist_ok=True)
        with Launch(invocation, folder, order, cell.log, given=version.edits) as launch:
            alive = _LiveVersion(version, launch, self.deadlines)
            alive.wait_and_stop(turns=0)
            yield alive


class _LiveVersion:
    """A version's processes, which are stopped except during their turns."""

    def __init__(self, version: JobVersion, launch: Launch, deadlines: Deadlines) -> None:
        self._version, self._launch, self._deadlines = version, launch, deadlines
        self.turns = TakenTurns()

    def host_bytes(self) -> int:
        return sum(map(process_tree.proportional_bytes, self._launch.command.pids()))

    def take_turn(self) -> None:
        nofollow.touch(self._launch.folder.turn(self.turns.count))
        self._launch.command.resume()
        self.wait_and_stop(self.turns.count + 1)

    def wait_and_stop(self, turns: int) -> None:
        """Waits until every rank has taken that many turns, and its GPU has finished them."""
        launch = self._launch

        def have_all_taken() -> bool:
            ranks = launch.result.ranks
            done = [rank for rank in ranks if rank.turns and rank.turns.count == turns]
            return bool(done) and len(done) == done[0].ranks

        launch.watch_until(self._deadlines, have_all_taken)
        if launch.is_over:
            result = launch.end()
            cause = causes.failure(result) or causes.interruption(result, launch.folder)
            raise VersionError(self._version, cause, result)
        launch.command.pause()
        self.turns = launch.result.ranks[0].turns or self.turns


def _paired_by_turn(before: TakenTurns, after: TakenTurns) -> Timing:
    in_both = {each.turn for each in before.times} & {each.turn for each in after.times}
    before, after = (
        replace(taken, times=tuple(each for each in taken.times if each.turn in in_both))
        for taken in (before, after)
    )
    return _timing(before, after, SideLayout.TAKING_TURNS)


def _timing(before: TakenTurns, after: TakenTurns, layout: SideLayout) -> Timing:
    return Timing(
        _samples(before),
        _samples(after),
        loader=after.loader,
        is_mean=True,
        layout=layout,
        period=after.period,
        rare_steps=before.rare_steps + after.rare_steps,
        steps_seen=before.steps_seen + after.steps_seen,
    )


def _samples(taken: TakenTurns) -> Samples:
    times: Sequence[TurnTime] = taken.times
    return Samples(
        rounded([each.us for each in times]),
        min((each.steps for each in times), default=0),
        peak_bytes=taken.peak_bytes,
        data_waits_us=rounded([each.wait_us for each in times if taken.loader]),
    )


def _has_interval(timing: Timing) -> bool:
    return len(timing.backend.blocks_us) >= FEWEST_ROUNDS


def _is_enough(timing: Timing, spent: float) -> bool:
    if samples.is_still_watching(spent, bool(timing.rare_steps)):
        return False
    before, after = timing.eager.blocks_us, timing.backend.blocks_us
    return samples.is_enough(before, after, spent, timing.layout)
