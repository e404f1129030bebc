"""Where a watched job stands, in a sentence or two."""

from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis.text import duration, elapsed, file_and_line
from compiletui.profiling.analysis.watch.finding import described, location_of
from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.analysis.watch.stalls import frame_of, standstill_of
from compiletui.profiling.records.watch.watched import WatchedJob
from compiletui.profiling.views.watch.state import SIGNAL_NAMES, state_word


def headline(health: JobHealth) -> str:
    return " ".join(filter(None, (standing(health), news(health))))


def standing(health: JobHealth) -> str:
    """How far the job has got, and how fast it goes."""
    job, pace = health.job, health.shown_pace
    seconds = max((each.ended or each.beat for each in job.statuses), default=0.0) - job.started
    now_us = pace.now_us if pace else None
    if pace is None or now_us is None:
        if job.is_running:
            return f"{health.name} has run for {elapsed(seconds)}, and no step has been timed yet."
        return f"{health.name} {state_word(job)} after {elapsed(seconds)}, with no step timed."
    status = pace.rank.status
    speed = f"{duration(now_us)} a step"
    if status.ranks > 1:
        speed += f" on {status.ranks} ranks"
    if not job.is_running:
        length = f"{counted(status.steps, 'step')} and {elapsed(seconds)}"
        return f"{health.name} {state_word(job)} after {length}, last at {speed}."
    if status.gpu_busy is not None:
        speed += f", GPU {status.gpu_busy:.0%}"
    return f"{health.name}: step {status.steps:,} after {elapsed(seconds)}, {speed}."


def news(health: JobHealth) -> str:
    """The most urgent finding, and whatever keeps the job from stepping."""
    sentences = []
    codes = [finding.code for finding in health.findings]
    if not {"stalled", "out-of-memory"} & set(codes):
        sentences.append(_pause(health) if health.job.is_running else _error(health.job))
    if codes:
        more = f", and {counted(len(codes) - 1, 'more finding')}" if codes[1:] else ""
        sentences.append(f"{capitalized(health.findings[0].summary)}{more}.")
    elif health.rises:
        rise = health.rises[0]
        sentences.append(f"The step has grown by {rise.growth} {rise.since}, in no one line.")
    return " ".join(filter(None, sentences))


def _pause(health: JobHealth) -> str:
    """It is said as a fact, since it is most likely a checkpoint."""
    for rank in health.job.ranks:
        standstill = standstill_of(rank)
        frame = frame_of(standstill) if standstill else None
        if standstill and frame:
            who = f"Rank {rank.status.rank}" if rank.status.ranks > 1 else "It"
            seconds = max(rank.status.beat, standstill.seen) - standstill.since
            return f"{who} has been at {described(frame)} for {elapsed(seconds)}."
    return ""


def _error(job: WatchedJob) -> str:
    """That of the rank which ended first. The others fail because it has gone."""
    failed = [rank.status for rank in job.ranks if rank.status.error]
    if not failed or job.exit_code in SIGNAL_NAMES:
        return ""
    status = min(failed, key=lambda each: each.ended or each.beat)
    frame = next((each for each in reversed(status.error_stack) if each.own), None)
    who = f"Rank {status.rank}" if status.ranks > 1 else "It"
    first_line = (status.error or "").partition("\n")[0]
    where = ""
    if frame:
        where = f" at {described(frame)}"
        first_line = first_line.removesuffix(f" ({file_and_line(location_of(frame))})")
    return f"{who} raised{where}: {first_line.rstrip('.')}."
