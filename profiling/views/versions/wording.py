"""The result of comparing two versions in sentences: the answer first, and what to do next last."""

from pathlib import PurePosixPath

from compiletui.nouns import capitalized, counted
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.training import TrainingCheck
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.speedup import Verdict
from compiletui.profiling.views import gains
from compiletui.profiling.views.units import duration
from compiletui.profiling.views.versions import check_progress

_MOST_FILES_NAMED = 3


def headline(result: VersionsResult) -> str:
    verdict, speed = check_sentence(result), _speed_sentence(result)
    if speed and (result.outcome is Outcome.PASSED or not result.versions.is_checked):
        return f"{speed} {verdict}"
    sentences = [verdict, speed]
    if result.training and result.outcome is not Outcome.FAILED and not speed:
        sentences.append(_why_no_speed(result))
    return " ".join(filter(None, sentences))


def check_sentence(result: VersionsResult) -> str:
    training = result.training
    if not result.versions.is_checked:
        return "This trial is only timed, and not checked."
    if result.check_run:
        return f"Comparing the two versions: {check_progress.in_words(result.check_run)}."
    if result.outcome is None:
        return "Comparing the two versions step by step."
    if training is None or training.outcome is Outcome.SKIPPED:
        return _sentence(f"Cannot judge: {reason(result)}")
    if training.outcome is Outcome.FAILED:
        start = f" from step {training.first_step}" if training.first_step else ""
        return _sentence(f"DIFFERENT{start}: {training.reason}")
    same = "Trains the same" if training.trains else "Gives the same results"
    allowed = " and ".join(result.versions.allow)
    within = f", with {allowed} allowed" if allowed else ""
    return f"{same} over {counted(training.steps, 'step')}{within}."


def reason(result: VersionsResult) -> str | None:
    """What differs, why nothing could be judged, or what a pass covers."""
    if result.training:
        return result.training.reason
    if result.outcome is None:
        return None
    return why_it_stopped(result) or "the run has no training.json"


def why_it_stopped(result: VersionsResult) -> str | None:
    """None if both versions were measured to the end, or still may be."""
    if cell := result.failed_cell:
        ending = "ran out of time" if cell.state.status is Status.TIMEOUT else "stopped early"
        return ": ".join(filter(None, (f"{cell.title} {ending}", cell.state.error)))
    if not result.is_cancelled:
        return None
    cause = result.after.state.error or result.before.state.error
    return f"the comparison did not finish ({cause or 'it was cancelled'})"


def place(training: TrainingCheck) -> str:
    """Where the first difference shows, such as `in blocks.0, at model.py:40`, or else ""."""
    parts = []
    if training.module:
        # A Sequential's children are named by numbers, which alone would not read as names.
        is_number = training.module[0].isdigit()
        parts.append(f"in module {training.module}" if is_number else f"in {training.module}")
    if training.file and training.line:
        parts.append(f"at {PurePosixPath(training.file).name}:{training.line}")
    return ", ".join(parts)


def details(result: VersionsResult) -> list[str]:
    """What was compared, and how. Each is a sentence."""
    versions, training = result.versions, result.training
    files = ", ".join(versions.edited_files)
    if len(versions.edited_files) > _MOST_FILES_NAMED:
        files = counted(len(versions.edited_files), "file")
    found = []
    if files:
        found.append(f"Before: {versions.before}. After: {versions.after}. Edited: {files}.")
    if training is None:
        return found
    if training.outcome is Outcome.FAILED and place(training):
        found.insert(0, f"It first shows {place(training)}.")
    return [*found, *coverage(result)]


def coverage(result: VersionsResult) -> list[str]:
    """What a pass covers, and what was changed so that the versions could be compared."""
    training, found = result.training, []
    if training and training.outcome is Outcome.PASSED:
        found.append(_sentence(training.reason))
    if training and training.method:
        found.append(_sentence(training.method))
    return found


def advice(result: VersionsResult) -> str | None:
    """What to do next. None while the run is going on."""
    if not result.is_finished:
        return None
    training = result.training
    if training and training.advice:
        return training.advice
    if result.outcome is Outcome.FAILED:
        return "Find the part of the edit that causes this, mend it, and compare again."
    if cell := result.failed_cell:
        if cell.state.status is Status.TIMEOUT:
            return "Compare again with a longer --timeout, or with fewer --steps."
        return f"Read {cell.title}'s log, make it run, and compare again."
    if result.is_cancelled:
        return "Compare again, and let it finish."
    if not result.versions.is_checked:
        return "Take the tuning's own patch, for which the edits that pay are checked together."
    if result.outcome is Outcome.SKIPPED:
        return "Do not take the edit as safe: remove that cause, and compare again."
    if result.gain is None:
        return "The edit is safe to keep, but its speed is unknown."
    if result.gain.may_hide_a_difference:
        return "The edit is safe to keep. To know its speed, compare again on a quieter machine."
    return {
        Verdict.FASTER: "Keep the edit.",
        Verdict.SLOWER: "Drop the edit, unless it is worth that time.",
        Verdict.NOISE: "The edit is safe to keep, but do not count on a gain.",
    }[result.gain.verdict]


def _speed_sentence(result: VersionsResult) -> str | None:
    gain, walls_us = result.gain, result.walls_us
    if gain is None or walls_us is None:
        return None
    change = gains.in_words(gain, if_noise="No clear change in speed")
    return f"{change}: {' to '.join(map(duration, walls_us))}."


def _why_no_speed(result: VersionsResult) -> str | None:
    if not result.versions.is_timed:
        return None
    if not result.is_finished:
        return "The speed-up is still being measured."
    cause = why_it_stopped(result)
    return _sentence(f"The speed-up is unknown: {cause}") if cause else "The speed-up is unknown."


def _sentence(clause: str) -> str:
    return f"{capitalized(clause).rstrip('.')}."
