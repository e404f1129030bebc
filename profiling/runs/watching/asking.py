"""Asking a watched job for a profile. The request is a file in the run, so no port is opened."""

import contextlib
import math
import os
import shutil
import time
from collections.abc import Callable

from compiletui.errors import CompiletuiError, InputError, UsageError
from compiletui.profiling import locking, nofollow
from compiletui.profiling.records.watch import liveness
from compiletui.profiling.records.watch.folder import WatchFolder
from compiletui.profiling.records.watch.status import ProfileAnswer, ProfileRequest
from compiletui.profiling.records.watch.watched import WatchedJob, WatchedProfile
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.watching.reading import WatchedRun

_POLL_S = 0.1
_HEARD_WITHIN_S = 2.5
"""Every rank has seen a request by then."""
_PATIENCE_S = 120.0
_PATIENCE_STEPS = 30


def ask_for_profile(run: Run, is_cancelled: Callable[[], bool] = lambda: False) -> WatchedProfile:
    """Waits until every rank has profiled its next steps. Raises, with the cause, if one has not.

    The result's `path` opens as a run. Cancelling, or Ctrl-C, leaves the job running.
    """
    folder, job = WatchFolder(run.folder), _job_to_ask(run)
    nofollow.check([folder.path, run.folder.profiles])
    try:
        with locking.open_lock(folder.request_lock) as lock:
            if not locking.try_lock(lock):
                raise UsageError("a profile of this job is being taken; wait for it")
            number = max(folder.profile_numbers(), default=0) + 1
            folder.profile(number).path.mkdir(parents=True)
            try:
                folder.request.write(ProfileRequest(number, _first_step(job)))
                answer = _wait(folder, number, job, is_cancelled)
            except BaseException:
                # Its number stays taken, since a rank may still be at work on it.
                shutil.rmtree(folder.profile(number).path, ignore_errors=True)
                with contextlib.suppress(OSError):
                    folder.profile(number).path.mkdir()
                raise
            finally:
                folder.request.path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot ask for a profile in {folder.path}: {error.strerror}") from error
    return WatchedProfile(number, folder.profile(number).path, answer)


def _job_to_ask(run: Run) -> WatchedJob:
    if run.plan.watched is None:
        raise UsageError(f"{run.plan.id} is not a run of `compiletui watch`")
    if run.folder.path.stat().st_uid != os.geteuid():
        raise UsageError("only the owner of a job can ask it for a profile")
    job = WatchedRun(run).read()
    if not job.is_running:
        raise UsageError("the job has ended, so it has no steps left to profile")
    return job


def _step_s(job: WatchedJob) -> float | None:
    stretches = job.ranks[0].history.stretches if job.ranks else ()
    return stretches[-1].median_us / 1e6 if stretches else None


def _first_step(job: WatchedJob) -> int:
    step_s = _step_s(job)
    if len(job.ranks) < 2 or step_s is None:
        return 0
    return job.ranks[0].status.steps + math.ceil(_HEARD_WITHIN_S / step_s)


def _wait(
    folder: WatchFolder, number: int, job: WatchedJob, is_cancelled: Callable[[], bool]
) -> ProfileAnswer:
    """Gives rank 0's answer."""
    patience_s = _PATIENCE_S + _PATIENCE_STEPS * (_step_s(job) or 0.0)
    deadline = time.monotonic() + patience_s
    while True:
        is_running = liveness.is_running(folder)
        ranks = [each.rank for each in liveness.rank_statuses(folder) if each.ended is None]
        answers = {rank: folder.answer(number, rank).read() for rank in (0, *ranks)}
        for rank, answer in answers.items():
            if answer and answer.error:
                raise CompiletuiError(f"rank {rank} took no profile: {answer.error}")
        late = [str(rank) for rank, answer in answers.items() if answer is None]
        if answers[0] and not late:
            return answers[0]
        if is_cancelled():
            raise CompiletuiError("the profile was cancelled", code="interrupted")
        if not is_running:
            raise CompiletuiError("the job ended before the profile was taken")
        if time.monotonic() > deadline:
            raise CompiletuiError(
                f"rank {' and '.join(late)} saved no profile in {patience_s:.0f} s: it is taking "
                "no steps, or its disk is full"
            )
        time.sleep(_POLL_S)
