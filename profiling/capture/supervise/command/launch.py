"""Watching one run of the command until it has given all that it can."""

import contextlib
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from compiletui.profiling import nofollow
from compiletui.profiling.capture.process import process_tree
from compiletui.profiling.capture.supervise.command import disks
from compiletui.profiling.capture.supervise.command.command import RunningCommand
from compiletui.profiling.records.launch import FinishedSide, LaunchFolder, ProcessReport
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.scratch import Discarded
from compiletui.profiling.records.state import Status

POLL_S = 0.05
_STOP_S = 2.0
"""How long a script gets to reach its next step, once it has been asked to stop."""
_STOP_WHILE_SAVING_S = 60.0
_AFTER_A_RANK_ENDED_S = 35.0
"""How long the other ranks get to end by themselves. torchrun allows them 30 seconds."""
_LOOK_AROUND_S = 1.0
"""How often to look for a full disk, and for torch in a process that is not watched."""


class Ending(Enum):
    """Why a launch ended."""

    STOPPED = auto()
    """The script's processes have measured everything, or have given up."""
    EXITED = auto()
    TIMEOUT = auto()
    CANCELLED = auto()
    DISK_FULL = auto()
    UNWATCHED = auto()
    """The script uses torch in a process that our code could not enter."""


@dataclass
class LaunchResult:
    """All that the supervisor saw of one launch."""

    ending: Ending = Ending.EXITED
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
    def cell(self) -> str | None:
        """The side whose turn it is. Ranks change sides together."""
        return next((rank.cell for rank in self.ranks if rank.cell), None)

    @property
    def finished(self) -> list[FinishedSide]:
        """The sides that every rank is done with. Of several outcomes, an error counts."""
        ranks, outcomes = self.ranks, defaultdict(list)
        for side in (side for rank in ranks for side in rank.finished):
            outcomes[side.cell].append(side)
        complete = (sides for sides in outcomes.values() if len(sides) == ranks[0].ranks)
        return [min(sides, key=lambda side: side.error is None) for sides in complete]

    def warnings_of(self, cell: str) -> list[Notice]:
        notices = (notice for rank in self.ranks for notice in rank.warnings.get(cell, ()))
        return list(dict.fromkeys(notices))


def watch(
    command: RunningCommand,
    launch: LaunchFolder,
    timeout_s: float,
    cancelled: Callable[[], bool],
    on_progress: Callable[[LaunchResult], None],
) -> LaunchResult:
    """Returns once the command can be killed. Each side's turn has `timeout_s` to itself."""
    result, began = LaunchResult(), time.monotonic()
    next_look, rank_ended, turn = began + _LOOK_AROUND_S, None, None
    while True:
        result.exit_code, now = command.exit_code, time.monotonic()
        _refresh(result, launch)
        on_progress(result)
        if turn and result.cell != turn:
            began = now
        turn = result.cell
        if result.exit_code is not None and cancelled():
            result.ending = Ending.CANCELLED
            break
        if _has_given_all(result):
            result.ending = Ending.STOPPED
            break
        if rank_ended is None and _a_rank_has_ended(result):
            rank_ended = now
        if result.exit_code is not None or now - (rank_ended or now) > _AFTER_A_RANK_ENDED_S:
            break
        if cancelled() or now - began > timeout_s:
            result.ending = Ending.CANCELLED if cancelled() else Ending.TIMEOUT
            break
        if now > next_look:
            next_look = now + _LOOK_AROUND_S
            if _finds_a_full_disk(result, command, launch):
                break
            if _is_unwatched(command, launch):
                result.ending = Ending.UNWATCHED
                break
        time.sleep(POLL_S)
    if result.full_disk is None:
        _finds_a_full_disk(result, command, launch)
    if result.exit_code is None:
        _ask_to_stop(launch, waits_for_saves=command.layer is None and result.full_disk is None)
        _refresh(result, launch)
    return result


def _ask_to_stop(launch: LaunchFolder, waits_for_saves: bool) -> None:
    """Lets the script reach its next step, or else say where it stands."""
    with contextlib.suppress(OSError):  # The disk may be full.
        nofollow.touch(launch.stop)
    began = time.monotonic()
    while True:
        alive = [report for report in launch.reports() if not _is_gone(report)]
        is_saving = waits_for_saves and any(report.saving for report in alive)
        if not is_saving and all(report.parked for report in alive):
            return
        if time.monotonic() - began > (_STOP_WHILE_SAVING_S if is_saving else _STOP_S):
            return
        time.sleep(POLL_S)


def _finds_a_full_disk(result: LaunchResult, command: RunningCommand, launch: LaunchFolder) -> bool:
    result.full_disk = disks.full_disk(launch.run.path, command.layer)
    if result.full_disk:
        result.ending = Ending.DISK_FULL
    return result.full_disk is not None


def _refresh(result: LaunchResult, launch: LaunchFolder) -> None:
    # Look at the processes first: one that ends in good order writes its report before it goes.
    gone = {report.pid for report in result.reports if _is_gone(report)}
    result.reports = launch.reports()
    for report in result.ranks:
        if report.pid in gone and report.pid not in result.vanished and not _has_ended(report):
            result.vanished.append(report.pid)


def _has_given_all(result: LaunchResult) -> bool:
    return result.all_ranks_done or any(each.parked and each.error for each in result.reports)


def _a_rank_has_ended(result: LaunchResult) -> bool:
    in_a_job = [report for report in result.reports if report.ranks > 1]
    return any(each.error or each.pid in result.vanished for each in in_a_job)


def _is_unwatched(command: RunningCommand, launch: LaunchFolder) -> bool:
    if launch.problem.exists():
        return True
    if launch.torch_imported.exists():
        return False
    # It may have begun its import since we looked for the file.
    return command.has_loaded_torch() and not launch.torch_imported.exists()


def _has_ended(report: ProcessReport) -> bool:
    return report.exited or report.parked or report.error is not None


def _is_gone(report: ProcessReport) -> bool:
    return report.host == socket.gethostname() and not process_tree.is_alive(report.pid)
