"""What became of a watched job."""

import signal

from compiletui.profiling.records.watch.watched import WatchedJob

SIGNAL_NAMES = {-each.value: each.name for each in signal.Signals}


def state_word(job: WatchedJob) -> str:
    if job.is_running:
        return "running"
    if job.exit_code is None:
        return "ended unseen"
    if job.exit_code in SIGNAL_NAMES:
        return f"ended by {SIGNAL_NAMES[job.exit_code]}"
    return f"exited with {job.exit_code}" if job.exit_code else "finished"
