"""Where a backend departs from eager, as bisecting found it."""

from dataclasses import asdict

from compiletui.errors import UsageError
from compiletui.nouns import counted
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.jobs.bisection import Bisection, ClearedPart, CodePlace
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.views.table import Column, Kind, View

COLUMNS = (
    Column("first", Kind.FLAG, "first", "Whether the backend first departs from eager here."),
    Column(
        "outcome",
        Kind.TEXT,
        "outcome",
        "What compiling only this part gave: passed, failed or unknown. A line that is `needed` "
        "fails only together with the culprit.",
    ),
    Column("error", Kind.NUMBER, "error", "The step's largest error with only this part compiled."),
    Column("place", Kind.TEXT, "place", "The module and line, or the first and last of a stretch."),
    Column("source", Kind.TEXT, "source", "The text of the line."),
    Column("module", Kind.TEXT, "module", "The module. Of a stretch, the last.", brief=False),
    Column("file", Kind.TEXT, "file", "The file of the line.", brief=False),
    Column("line", Kind.COUNT, "line", "The line. Of a stretch, the last.", brief=False),
    Column("operator", Kind.TEXT, "operator", "The culprit's operator.", brief=False),
    Column("phase", Kind.TEXT, "pass", "Where the fault shows: forward or backward.", brief=False),
    Column("stage", Kind.TEXT, "stage", "The part of the compiler that is at fault.", brief=False),
    Column("cure", Kind.TEXT, "cure", "A change with which the check passed.", brief=False),
)


def divergence(profile: Profile) -> View:
    found = profile.bisection
    if found is None:
        return _not_bisected(profile)
    limits = tuple(Notice("bisect-limit", limit) for limit in found.limits)
    if profile.plan and profile.plan.baseline:
        message = "Eager got this candidate's parameters too, so only the compiler was bisected."
        limits += (Notice("bisect-limit", message),)
    return View.of("divergence", COLUMNS, _rows(found), " ".join(sentences(found)), limits)


def sentences(found: Bisection) -> list[str]:
    """The answer in words: the place, the stage and the cure."""
    if found.symptom is None:
        seen = f" It stands as recorded: {found.recorded_fault}." if found.recorded_fault else ""
        return [
            f"The fault did not show when the step was built again, so its place is unknown.{seen}"
        ]
    where = found.culprit.describe() if found.culprit else "unknown"
    if found.culprit and found.phase:
        where += f", {found.phase}"
    return [
        f"First bad place: {where}.",
        f"Stage: {found.stage_text or 'unknown'}.",
        _cure_sentence(found),
        f"It took {counted(found.compiles, 'trial')}.",
    ]


def _cure_sentence(found: Bisection) -> str:
    if found.cure:
        return f"Cure: {found.cure}, with which the check passes."
    tried = ", ".join(cure.change for cure in found.cures if not cure.passed)
    return f"No cure was found; tried {tried}." if tried else "No cure was found."


def _not_bisected(profile: Profile) -> View:
    if profile.state.status is not Status.OK:
        raise UsageError(f"{profile.title} has not been bisected: run `compiletui bisect` on it")
    check = profile.check
    message = f"nothing to bisect: {profile.title} passed its check"
    if not check or check.outcome is not Outcome.PASSED:
        reason = check.reason if check else "it has no check"
        message = f"nothing to bisect: no fault was found in {profile.title}, though {reason}"
    return View.of("divergence", COLUMNS, [], message, (Notice("nothing-to-bisect", message),))


def _rows(found: Bisection) -> list[dict[str, object]]:
    """In the order of the forward pass."""
    if found.symptom is None:
        return []
    culprit = _row(found.culprit or CodePlace(), "failed") | {
        "first": found.culprit is not None,
        "error": found.error,
        "stage": found.stage_text and str(found.stage_text),
        "cure": found.cure,
    }
    rows = [
        *(_cleared(part) for part in found.cleared if part.before_fault),
        *(_row(place, "needed") for place in found.needed),
        culprit,
        *(_cleared(part) for part in found.cleared if not part.before_fault),
    ]
    return [row | {"phase": found.phase and found.phase.value} for row in rows]


def _row(place: CodePlace, outcome: str) -> dict[str, object]:
    return asdict(place) | {"first": False, "outcome": outcome, "place": place.describe()}


def _cleared(part: ClearedPart) -> dict[str, object]:
    row = _row(part.end, "passed" if part.passed else "unknown") | {"error": part.error}
    if part.start == part.end:
        return row
    ends = dict.fromkeys(place.module or place.describe() for place in (part.start, part.end))
    place = " to ".join(ends) if len(ends) > 1 else f"{part.start.describe()} to {part.end.line}"
    return row | {"place": place, "source": None}
