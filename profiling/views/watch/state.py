"""What became of a watched job. The list of runs needs this without loading pandas."""

import signal

from compiletui.profiling.records.watch.watched import WatchedJob

_SIGNALS = {-each.value: each.name for each in signal.Signals}


def state_word(job: WatchedJob) -> str:
    if job.is_running:
        return "running"
    if job.exit_code is None:
        return "ended unseen"
    if job.exit_code in _SIGNALS:
        return f"ended by {_SIGNALS[job.exit_code]}"
    return f"exited with {job.exit_code}" if job.exit_code else "finished"
