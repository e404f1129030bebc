"""Finding the cures that pass: all at once, and then by halves.

Each trial holds the cures that have passed so far, so the last that passed checked them together.
A problem whose cure fails gets its next one in another round.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.patches.cures import CureOutcome
from compiletui.profiling.tuning.cures.evidence import CureEvidence


@dataclass(frozen=True)
class CureTrial:
    """What one comparison showed. It has no evidence if a version did not run."""

    check: Outcome
    detail: str = ""
    evidence: CureEvidence | None = None


@dataclass(frozen=True)
class CureVerdict:
    """`events` are those that it cured, or else was meant to."""

    outcome: CureOutcome
    events: tuple[CompileEvent, ...]
    detail: str = ""


class CureSearch:
    """`verdicts` is sound at any moment, so the search may be stopped by an exception."""

    def __init__(
        self,
        events: Sequence[CompileEvent],
        edits: Sequence[Edit],
        run_trial: Callable[[list[Edit]], CureTrial],
    ) -> None:
        self._problems = [event for event in events if event.cause]
        self._edits, self._run_trial = edits, run_trial
        self._gone: set[CompileEvent] = set()
        self.verdicts: dict[Edit, CureVerdict] = {}
        self._unseen: set[Edit] = set()
        """Those whose code still ran uncompiled. They get another try when a cure has passed."""

    @property
    def kept(self) -> list[Edit]:
        verdicts = self.verdicts.items()
        return [edit for edit, verdict in verdicts if verdict.outcome is CureOutcome.PASSED]

    def run(self) -> None:
        while edits := self._next_round():
            self._try(edits)

    def _next_round(self) -> list[Edit]:
        """The first untried cure of each problem. Those of hidden problems come last."""
        taken, chosen = set(self._gone), []
        for edit in self._edits:
            if edit in self.verdicts or taken.issuperset(edit.cures):
                continue
            taken.update(edit.cures)
            if edit not in self._unseen:
                chosen.append(edit)
        # A size that varies is often a break's doing, and then needs no cure of its own.
        chosen = [edit for edit in chosen if edit.cures[0].cause is not CompileCause.SIZE] or chosen
        return sorted(chosen, key=lambda edit: all(event.hidden for event in edit.cures))

    def _try(self, edits: list[Edit]) -> None:
        trial = self._run_trial([*self.kept, *edits])
        evidence, fault = trial.evidence, self._fault(trial)
        useful = [edit for edit in edits if evidence and _cured(edit, evidence)]
        if evidence and len(useful) < len(edits) and (fault is None or len(edits) == 1):
            for edit in edits:
                if edit not in useful:
                    self._note_useless(edit, evidence)
            if useful:
                self._try(useful)
        elif evidence and fault is None:
            self._keep(edits, evidence)
        elif len(edits) > 1:
            self._try(edits[: len(edits) // 2])
            self._try(edits[len(edits) // 2 :])
        else:
            assert fault is not None
            self.verdicts[edits[0]] = CureVerdict(fault[0], edits[0].cures, fault[1])

    def _keep(self, edits: list[Edit], evidence: CureEvidence) -> None:
        """A break can cause other events. Each of those goes to the cure that lies nearest."""
        gone = [event for event in self._problems if evidence.is_gone(event)]
        cured = {edit: list(_cured(edit, evidence)) for edit in edits}
        for event in gone:
            if event not in self._gone and not any(event in edit.cures for edit in edits):
                cured[max(edits, key=partial(_shared_calls, event))].append(event)
        for edit, events in cured.items():
            self.verdicts[edit] = CureVerdict(CureOutcome.PASSED, tuple(events))
        self._gone = set(gone)
        self._unseen.clear()

    def _note_useless(self, edit: Edit, evidence: CureEvidence) -> None:
        if evidence.leaves_code_uncompiled and all(event.hidden for event in edit.cures):
            self._unseen.add(edit)
        else:
            self.verdicts[edit] = CureVerdict(CureOutcome.REMAINS, edit.cures)

    def _fault(self, trial: CureTrial) -> tuple[CureOutcome, str] | None:
        evidence = trial.evidence
        if trial.check is Outcome.FAILED:
            return CureOutcome.DIFFERS, trial.detail
        if trial.check is not Outcome.PASSED or evidence is None:
            return CureOutcome.UNCHECKED, trial.detail
        new = evidence.new_break()
        if new:
            return CureOutcome.REMAINS, f"the graph now breaks elsewhere: {new.reason}"
        if not all(map(evidence.is_gone, self._gone)):
            return CureOutcome.REMAINS, "it undoes another cure"
        return None


def _cured(edit: Edit, evidence: CureEvidence) -> tuple[CompileEvent, ...]:
    return tuple(filter(evidence.is_gone, edit.cures))


def _shared_calls(event: CompileEvent, edit: Edit) -> int:
    functions = {(frame.file, frame.function) for frame in event.stack}
    return sum((frame.file, frame.function) in functions for frame in edit.cures[0].stack)
