"""What came of the cures that were tried on a cell."""

from compiletui.nouns import counted
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.compilation import Compilation, EventKind
from compiletui.profiling.records.patches.cures import CureOutcome, TriedCure, TriedCures

_OUTCOMES = {
    CureOutcome.PASSED: "cures it, and the check passed",
    CureOutcome.DIFFERS: "takes it away, but the script then computes something else",
    CureOutcome.REMAINS: "does not cure it",
    CureOutcome.UNCHECKED: "could not be checked",
}


def headline(tried: TriedCures) -> str:
    return f"{len(tried.passed)} of {counted(len(tried.cures), 'tried cure')} passed"


def sentences(tried: TriedCures, compilation: Compilation) -> list[str]:
    """One for each cure. Those that passed come first."""
    cures = sorted(tried.cures, key=lambda cure: cure.outcome is not CureOutcome.PASSED)
    return [_sentence(cure, compilation) for cure in cures]


def _sentence(cure: TriedCure, compilation: Compilation) -> str:
    events = [compilation.events[position] for position in cure.events]
    problems = []
    for kind in (EventKind.BREAK, EventKind.RECOMPILE):
        places = [file_and_line(event.location) or "?" for event in events if event.kind is kind]
        if places:
            problems.append(f"{kind} at {', '.join(dict.fromkeys(places))}")
    detail = f" ({cure.detail})" if cure.detail else ""
    return f"{' and '.join(problems)}: {cure.title} {_OUTCOMES[cure.outcome]}{detail}"
