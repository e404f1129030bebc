"""Watching one run of the command, until it has measured everything or can measure no more."""

import contextlib
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Self

from compiletui.profiling import nofollow
from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.capture.process import process_tree
from compiletui.profiling.capture.supervise import disks
from compiletui.profiling.capture.supervise.command.command import RunningCommand
from compiletui.profiling.capture.supervise.deadlines import Deadlines, Interruption
from compiletui.profiling.capture.supervise.supervisor import POLL_S
from compiletui.profiling.records.launch import (
    FinishedSide,
    Invocation,
    LaunchFolder,
    Order,
    ProcessReport,
)
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.scratch import Discarded
from compiletui.profiling.records.state import Status

_STOP_S = 2.0
"""How long a script gets to reach its next step, once it has been asked to stop."""
_STOP_WHILE_SAVING_S = 60.0
_AFTER_A_RANK_ENDED_S = 35.0
"""How long the other ranks get to end by themselves. torchrun allows them 30 seconds."""
_MOST_RANKS_NAMED = 4
_LOOK_AROUND_S = 1.0
"""How often to look for a full disk, and for torch in a process that is not watched."""


class Ending(Enum):
    """Why a launch ended."""

    STOPPED = auto()
    """The script's processes have measured everything, or have given up."""
    EXITED = auto()
    INTERRUPTED = auto()
    DISK_FULL = auto()
    UNWATCHED = auto()
    """The script uses torch in a process that our code could not enter."""


@dataclass
class LaunchResult:
    """All that the supervisor saw of one launch."""

    ending: Ending = Ending.EXITED
    interruption: Interruption | None = None
    reports: list[ProcessReport] = field(default_factory=list)
    vanished: list[int] = field(default_factory=list)
    """The recording processes on this host that ended without a word, in order."""
    exit_code: int | None = None
    output_tail: str = ""
    full_disk: str | None = None
    """Which disk filled up, in words. It is then the cause of whatever else went wrong."""
    discarded: Discarded = field(default_factory=Discarded)

    @property
    def ranks(self) -> list[ProcessReport]:
        """One report for each rank. A process that came later may have taken a rank over."""
        claimed = (report for report in self.reports if report.rank is not None)
        by_rank = {each.rank: each for each in sorted(claimed, key=lambda each: each.steps)}
        return sorted(by_rank.values(), key=lambda report: report.rank or 0)

    @property
    def all_ranks_done(self) -> bool:
        ranks = self.ranks
        return bool(ranks) and sum(rank.status is Status.OK for rank in ranks) == ranks[0].ranks

    @property
    def finished(self) -> list[FinishedSide]:
        """The sides that every rank is done with. Of several outcomes, an error counts."""
        ranks = self.ranks
        outcomes = defaultdict(list)
        for rank in ranks:
            for side in rank.finished:
                outcomes[side.cell].append(side)
        complete = (sides for sides in outcomes.values() if len(sides) == ranks[0].ranks)
        return [min(sides, key=lambda side: side.error is None) for sides in complete]

    def warnings_of(self, cell: str) -> list[Notice]:
        """A warning that only some ranks give begins with their numbers."""
        ranks, givers = self.ranks, defaultdict(list)
        for rank in ranks:
            for notice in rank.warnings.get(cell, ()):
                givers[notice].append(str(rank.rank))
        notices = []
        for notice, numbers in givers.items():
            if len(numbers) < len(ranks):
                named = f"rank {', '.join(numbers[:_MOST_RANKS_NAMED])}: {notice.message}"
                notices.append(replace(notice, message=named))
            else:
                notices.append(notice)
        return notices


class Launch:
    """One run of the command under an order, for a recording or for a job.

    Call `watch` until it is over or must be interrupted, and then `end`.
    """

    def __init__(
        self,
        invocation: Invocation,
        folder: LaunchFolder,
        order: Order,
        output: Path,
        variables: Mapping[str, str] | None = None,
        given: Sequence[FileEdit] = (),
    ) -> None:
        self.folder, self.order = folder, order
        self.result = LaunchResult()
        self.is_over = False
        """Whether there is nothing more to wait for, so that `end` is due."""
        self._next_look = time.monotonic() + _LOOK_AROUND_S
        self._rank_ended: float | None = None
        folder.path.mkdir(parents=True)
        folder.order.write(order)
        with contextlib.ExitStack() as stack:
            stack.enter_context(disks.reserve(folder.path))
            self.command = stack.enter_context(
                RunningCommand(
                    invocation,
                    folder,
                    variables or {},
                    output,
                    Path(order.cache),
                    order.cold,
                    given,
                )
            )
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def cell(self) -> str:
        """The side whose turn it is. Ranks change sides together."""
        named = (rank.cell for rank in self.result.ranks if rank.cell)
        return next(named, self.order.sides[0].cell)

    def watch(self, timeout_s: float = POLL_S) -> None:
        """Waits that long at most, and brings `result` and `is_over` up to date."""
        self.result.exit_code = self.command.wait(timeout_s)
        self._read_reports()
        ending = self._ending()
        if ending:
            self.result.ending, self.is_over = ending, True

    def watch_until(
        self, deadlines: Deadlines, is_reached: Callable[[], bool] = lambda: False
    ) -> None:
        """For a launch that measures no cell of a run. It also returns once it is over."""
        began = time.monotonic()
        while not (self.is_over or is_reached()):
            self.watch(POLL_S / 2)
            interruption = deadlines.stop() or deadlines.overdue(time.monotonic() - began)
            if interruption:
                self.interrupt(interruption)

    def interrupt(self, interruption: Interruption) -> None:
        self.result.ending, self.result.interruption = Ending.INTERRUPTED, interruption
        self.is_over = True

    def end(self) -> LaunchResult:
        """Stops the script in good order, and kills the command."""
        result = self.result
        if result.full_disk is None and self._finds_a_full_disk():
            result.ending = Ending.DISK_FULL
        if result.exit_code is None:
            self._ask_to_stop(waits_for_saves=not (self.command.layer or result.full_disk))
            self._read_reports()
        with contextlib.suppress(OSError):  # The disk may be full.
            nofollow.touch(self.folder.ended)
        self._resources.close()
        result.output_tail, result.discarded = self.command.output_tail, self.command.discarded
        return result

    def _ending(self) -> Ending | None:
        result, now = self.result, time.monotonic()
        has_given_up = any(report.parked and report.error for report in result.reports)
        if result.all_ranks_done or has_given_up:
            return Ending.STOPPED
        if result.exit_code is not None:
            return Ending.EXITED
        if self._rank_ended is None and _a_rank_has_ended(result):
            self._rank_ended = now
        if self._rank_ended is not None and now - self._rank_ended > _AFTER_A_RANK_ENDED_S:
            return Ending.EXITED
        if now > self._next_look:
            self._next_look = now + _LOOK_AROUND_S
            if self._finds_a_full_disk():
                return Ending.DISK_FULL
            if self._is_unwatched():
                return Ending.UNWATCHED
        return None

    def _ask_to_stop(self, waits_for_saves: bool) -> None:
        """Lets the script reach its next step, or else say where it stands."""
        with contextlib.suppress(OSError):  # The disk may be full.
            nofollow.touch(self.folder.stop)
        self.command.resume()
        began = time.monotonic()
        while True:
            alive = [report for report in self.folder.reports() if not _is_gone(report)]
            is_saving = waits_for_saves and any(report.saving for report in alive)
            if not is_saving and all(report.parked for report in alive):
                return
            if time.monotonic() - began > (_STOP_WHILE_SAVING_S if is_saving else _STOP_S):
                return
            time.sleep(POLL_S)

    def _finds_a_full_disk(self) -> bool:
        self.result.full_disk = disks.full_disk(self.folder.run.path, self.command.layer)
        return self.result.full_disk is not None

    def _read_reports(self) -> None:
        result = self.result
        # Look at the processes first: one that ends in good order writes its report before it goes.
        gone = {report.pid for report in result.reports if _is_gone(report)}
        result.reports = self.folder.reports()
        for report in result.ranks:
            if report.pid in gone and report.pid not in result.vanished and not _has_ended(report):
                result.vanished.append(report.pid)

    def _is_unwatched(self) -> bool:
        if self.folder.problem.exists():
            return True
        if self.folder.torch_imported.exists():
            return False
        # It may have begun its import since we looked for the file.
        return self.command.has_loaded_torch() and not self.folder.torch_imported.exists()


def _a_rank_has_ended(result: LaunchResult) -> bool:
    in_a_job = [report for report in result.reports if report.ranks > 1]
    return any(each.error or each.pid in result.vanished for each in in_a_job)


def _has_ended(report: ProcessReport) -> bool:
    return report.exited or report.parked or report.error is not None


def _is_gone(report: ProcessReport) -> bool:
    return report.host == socket.gethostname() and not process_tree.is_alive(report.pid)
