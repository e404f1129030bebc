"""How far a check has come. It is shown while the job runs, so it must not import pandas."""

from compiletui.profiling.records.versions.progress import CheckRun


def in_words(run: CheckRun) -> str:
    """Such as `run 3 of the check is the before version, with its weights nudged`."""
    changes = {
        "with its weights nudged": run.is_control,
        "with its random numbers aligned": run.is_aligned,
        "with each update undone": run.resets_weights,
        "in float32": run.in_float32,
    }
    made = [text for text, is_made in changes.items() if is_made]
    return ", ".join([f"run {run.number} of the check is the {run.version} version", *made])
