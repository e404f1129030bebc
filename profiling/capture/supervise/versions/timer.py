"""Timing versions of a job that cannot share a process, because their source or loader differs.

Each has a process tree of its own. One takes a turn of some steps while the others are stopped,
loader workers and all, so that neighbouring turns see the same host.

Versions that cannot be alive together, for want of memory or of a free port, run one at a time in
the order A B B A. That cancels a host whose speed drifts steadily.
"""

import contextlib
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from compiletui import machine
from compiletui.errors import CompiletuiError
from compiletui.profiling import nofollow
from compiletui.profiling.capture.engine import samples
from compiletui.profiling.capture.engine.samples import FEWEST_ROUNDS, FEWEST_SLOW_ROUNDS, rounded
from compiletui.profiling.capture.process import process_tree
from compiletui.profiling.capture.supervise.versions.launches import (
    LiveVersion,
    VersionError,
    VersionLaunches,
)
from compiletui.profiling.capture.supervise.versions.room import LaunchRoom
from compiletui.profiling.capture.supervise.versions.timing_lock import TimingLock
from compiletui.profiling.records.launch import NextTurn, TakenTurns, TurnOrder, TurnTime
from compiletui.profiling.records.measurements import Samples, SideLayout, Timing
from compiletui.profiling.records.messages import Limits
from compiletui.profiling.records.plan import Settings
from compiletui.profiling.training.attempts import Waiting

_MOST_TURNS = 400
_SPARE_ROUNDS = 3
"""A round can take this many times as long as the mean, as when an epoch ends in it."""
_KEEP_COMPILING = "the steps keep compiling, so too few of them could be timed"


class VersionTimer:
    """Times each version against the first, and then profiles them."""

    def __init__(
        self,
        launches: VersionLaunches,
        settings: Settings,
        room: LaunchRoom,
        timing_lock: TimingLock,
        save: Callable[[TakenTurns, list[Timing]], None],
        limits: Limits | None,
    ) -> None:
        """`save` gets the first version's turns, and the timing of each version after it.

        `limits` are a tuning's.
        """
        self._deadline = limits.deadline if limits else math.inf
        # So few rounds can be far off, which is worth the risk only to a tuning with no answer.
        is_first_answer = limits is not None and limits.is_first_answer
        self._fewest_late_rounds = FEWEST_SLOW_ROUNDS if is_first_answer else FEWEST_ROUNDS
        self._launches, self._timing_lock, self._save = launches, timing_lock, save
        self._budget_s, self._room = settings.timing_s, room
        self._orders: dict[str, TurnOrder] = {}
        self._timings: list[Timing] = []
        self._profiled: set[str] = set()
        self._stack = contextlib.ExitStack()
        self._started: dict[str, _TurnTaker] = {}

    def start_early(self, orders: Mapping[str, TurnOrder]) -> None:
        """Lets the versions import and compile side by side, before `time` is called."""
        for name, order in orders.items():
            if name not in self._started:
                live = self._stack.enter_context(self._launches.started(name, order))
                self._started[name] = _TurnTaker(live)

    def time(
        self, orders: Mapping[str, TurnOrder], wants_profile: Callable[[str, list[Timing]], bool]
    ) -> Waiting[None]:
        self._orders = dict(orders)

        def lacks_profile(name: str) -> bool:
            return name not in self._profiled and wants_profile(name, self._timings)

        try:
            yield from self._time_once(lacks_profile)
        except VersionError as error:
            if not error.ran_out_of_steps:
                raise
            self._orders = {n: replace(each, saves_steps=True) for n, each in self._orders.items()}
            yield from self._time_once(lacks_profile)
        # A version that had no steps left for its profile is started again.
        for name in filter(lacks_profile, self._orders):
            with contextlib.ExitStack() as stack:
                version = yield from self._start(name, stack)
                yield from self._timing_lock.take(stack)
                yield from self._profile(version)

    def close(self) -> None:
        self._started = {}
        self._stack.close()

    def _time_once(self, lacks_profile: Callable[[str], bool]) -> Waiting[None]:
        with contextlib.closing(self):
            alive = yield from self._start_together()
            if alive:
                yield from self._timing_lock.take(self._stack)
                timings = yield from self._take_turns(alive)
                self._note(alive[0].turns, timings)
                for version in alive:
                    if lacks_profile(version.live.name):
                        yield from self._profile(version)
                return
        with contextlib.ExitStack() as stack:
            yield from self._timing_lock.take(stack)
            yield from self._time_mirrored()

    def _note(self, first: TakenTurns, timings: list[Timing]) -> None:
        self._timings = timings
        self._save(first, timings)

    def _start_together(self) -> Waiting[list["_TurnTaker"] | None]:
        """None if they do not fit together. Unless that is known, they start one by one."""
        has_room = self._room.fits_both
        if has_room:
            self.start_early(self._orders)
        alive: list[_TurnTaker] = []
        for name, order in self._orders.items():
            if alive and not has_room and alive[-1].host_bytes() > machine.free_memory():
                return None
            self.start_early({name: order})
            try:
                yield from self._started[name].wait_and_stop(turns=0)
            except VersionError as error:
                # If the others were not the cause, it will fail again when it runs alone.
                if len(self._started) > 1 and error.has_failed:
                    return None
                raise
            alive.append(self._started[name])
        return alive

    def _take_turns(self, alive: Sequence["_TurnTaker"]) -> Waiting[list[Timing]]:
        for each in alive:
            yield from each.take_turn()  # The first is not timed.
        began, order = time.monotonic(), list(alive)

        def timings() -> list[Timing]:
            return [_paired_by_turn(alive[0].turns, other.turns) for other in alive[1:]]

        for turn in range(_MOST_TURNS):
            spent_s = time.monotonic() - began
            if all(_is_enough(timing, spent_s / self._budget_s) for timing in timings()):
                break
            # A wide interval is better than being stopped with none.
            is_late = time.time() + _SPARE_ROUNDS * spent_s / max(turn, 1) > self._deadline
            if is_late and all(_rounds(each) >= self._fewest_late_rounds for each in timings()):
                return timings()
            # Going first may help or hinder, so each order is followed by its reverse.
            order = order[::-1] if turn % 2 else random.Random().sample(order, len(order))
            try:
                for each in order:
                    yield from each.take_turn(_period_to_cover(each.turns, alive))
            except VersionError as error:
                if not (error.ran_out_of_steps and all(map(_has_interval, timings()))):
                    raise
                break
        if not all(map(_has_interval, timings())):
            raise CompiletuiError(_KEEP_COMPILING)
        return timings()

    def _time_mirrored(self) -> Waiting[None]:
        names, first, second = list(self._orders), {}, {}
        for name in names:
            first[name] = yield from self._time_alone(name, profiles=False)
        for name in reversed(names):
            second[name] = yield from self._time_alone(name, profiles=True)
        count = min(len(taken.times) for taken in (*first.values(), *second.values()))
        joined = [
            replace(first[name], times=(*first[name].times[-count:], *second[name].times[-count:]))
            for name in names
        ]
        timings = [_timing(joined[0], other, SideLayout.MIRRORED) for other in joined[1:]]
        self._note(joined[0], timings)

    def _time_alone(self, name: str, profiles: bool) -> Waiting[TakenTurns]:
        with contextlib.ExitStack() as stack:
            version = yield from self._start(name, stack)
            yield from version.take_turn()  # The first is not timed.
            deadline = time.monotonic() + self._budget_s
            for _ in range(_MOST_TURNS):
                has_enough = len(version.turns.times) >= FEWEST_ROUNDS
                if has_enough and time.monotonic() > deadline:
                    break
                try:
                    yield from version.take_turn()
                except VersionError as error:
                    if not (error.ran_out_of_steps and has_enough):
                        raise
                    break
            if len(version.turns.times) < FEWEST_ROUNDS:
                raise CompiletuiError(_KEEP_COMPILING)
            if profiles:
                yield from self._profile(version)
            return version.turns

    def _start(self, name: str, stack: contextlib.ExitStack) -> Waiting["_TurnTaker"]:
        """It has then found its step and compiled, and is stopped."""
        version = _TurnTaker(stack.enter_context(self._launches.started(name, self._orders[name])))
        yield from version.wait_and_stop(turns=0)
        return version

    def _profile(self, version: "_TurnTaker") -> Waiting[None]:
        if (yield from version.profile()):
            self._profiled.add(version.live.name)


class _TurnTaker:
    """A version whose processes are stopped except during their turns."""

    def __init__(self, live: LiveVersion) -> None:
        self.live, self._launch = live, live.launch
        self.turns = TakenTurns()

    def host_bytes(self) -> int:
        return sum(map(process_tree.proportional_bytes, self._launch.command.pids()))

    def take_turn(self, loop_period: int = 1) -> Waiting[None]:
        self._launch.folder.turn(self.turns.count).write(NextTurn(loop_period))
        self._launch.command.resume()
        yield from self.wait_and_stop(self.turns.count + 1)

    def wait_and_stop(self, turns: int) -> Waiting[None]:
        """Waits until every rank has taken that many turns, and its GPU has finished them."""
        launch = self._launch

        def have_all_taken() -> bool:
            ranks = launch.result.ranks
            done = [rank for rank in ranks if rank.turns and rank.turns.count == turns]
            return bool(done) and len(done) == done[0].ranks

        yield from self.live.until(have_all_taken)
        if launch.is_over:
            raise self.live.error()
        launch.command.pause()
        self.turns = launch.result.ranks[0].turns or self.turns

    def profile(self) -> Waiting[bool]:
        """Ends the version. False if it had no steps left for that."""
        launch = self._launch
        if launch.is_over:
            return False
        nofollow.touch(launch.folder.turns_over)
        launch.command.resume()
        yield from self.live.until(lambda: False)
        if launch.result.all_ranks_done:
            launch.end()
            return True
        error = self.live.error()
        if not error.ran_out_of_steps:
            raise error
        return False


def _period_to_cover(own: TakenTurns, versions: Sequence[_TurnTaker]) -> int:
    """What recurs must count in both versions or in neither, though one may have seen it sooner.

    A much slower version is let off. Its turns would be long, and the share that it misses small.
    """
    others = (each.turns for each in versions)
    alike = (each for each in others if own.step_us <= samples.MUCH_LONGER * each.step_us)
    return max(each.loop_period for each in alike)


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
        batch=after.batch,
        is_mean=True,
        layout=layout,
        period=after.period,
        rare_steps=before.rare_steps + after.rare_steps,
        steps_seen=before.steps_seen + after.steps_seen,
        queued_share=before.queued_share,
    )


def _samples(taken: TakenTurns) -> Samples:
    times: Sequence[TurnTime] = taken.times
    return Samples(
        rounded([each.us for each in times]),
        min((each.steps for each in times), default=0),
        peak_bytes=taken.peak_bytes,
        data_waits_us=rounded([each.wait_us for each in times if taken.loader]),
    )


def _rounds(timing: Timing) -> int:
    return len(timing.backend.blocks_us)


def _has_interval(timing: Timing) -> bool:
    return _rounds(timing) >= FEWEST_ROUNDS


def _is_enough(timing: Timing, spent: float) -> bool:
    if samples.is_still_watching(spent, bool(timing.rare_steps)):
        return False
    before, after = timing.eager.blocks_us, timing.backend.blocks_us
    return samples.is_enough(before, after, spent, timing.layout)
