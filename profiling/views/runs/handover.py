"""The result of a script's tuning, for the TUI's Patch tab and the head of the report."""

from dataclasses import dataclass
from functools import cached_property

from compiletui.profiling.backends import AS_WRITTEN, EAGER
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.patches.search import OfferedEdit
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.tuning.patches.results import PatchResult
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.views import gains
from compiletui.profiling.views.runs import patch, tuning
from compiletui.profiling.views.table import View


@dataclass(frozen=True)
class ShownEdit:
    """An edit of the patch, or one that the user has left out."""

    offered: OfferedEdit
    speedup: Speedup | None
    """On top of the edits that led at the time, if it was timed by itself."""
    is_left_out: bool = False

    @property
    def gain(self) -> str:
        return gains.in_words(self.speedup, if_noise="within noise") if self.speedup else ""


def is_won_by_a_backend(standings: Standings) -> bool:
    """Whether the answer is a way to compile that no edit writes, and so is code to paste."""
    winner = standings.winner
    if winner is None or standings.patch:
        return False
    return winner.cell.plan.backend not in (EAGER, AS_WRITTEN)


class Handover:
    """The patch with its edits or, if there is none, the reason."""

    def __init__(self, standings: Standings) -> None:
        known = standings.edits
        self.standings = standings
        self.result: PatchResult | None = (known.answer or known.unverified) if known else None
        self.is_beaten = is_won_by_a_backend(standings)
        self.candidates: View = tuning.of_standings(standings)

    @property
    def headline(self) -> str:
        if self.result is None:
            return f"There is no patch: {patch.why_none(self.standings).rstrip('.')}."
        so_far = "" if self.standings.stage.has_ended else "So far, "
        return f"{so_far}{patch.headline(self.result).rstrip('.')}."

    @property
    def tone(self) -> str:
        if self.result is None:
            return ""
        return "good" if self.result.has_passed else "warn"

    @cached_property
    def edits(self) -> list[ShownEdit]:
        """Those that are left out come last. The one tried last stands for its alternatives."""
        known, left_out = self.standings.edits, self.standings.tuning.left_out
        if known is None:
            return []
        tried = [name for result in known.results for name in result.trial.edits]
        by_move = {
            known.offered[name].move: name for name in (*known.offered, *tried) if name in left_out
        }
        in_patch = self.result.trial.edits if self.result else ()
        found = []
        for name in (*in_patch, *by_move.values()):
            alone = known.own_trial(name)
            gain = alone.speedup if alone else None
            found.append(ShownEdit(known.offered[name], gain, name in left_out))
        return found

    @property
    def unwritten(self) -> list[Notice]:
        """What may pay, but is in no edit."""
        return [each for each in self.candidates.warnings if each.code == "unwritten-edit"]

    def obstacle_advice(self, to_resume: str) -> str:
        """What to do with no verified patch. `to_resume` is a phrase, such as "Press R"."""
        standings, result = self.standings, self.result
        if not standings.stage.has_ended:
            return "The tuning is still going."
        if standings.stage is TuningStage.FAILED:
            return f"The tuning failed: {standings.tuning.error}"
        if result and result.check:
            advice = result.check.advice or "Remove that cause, and tune again."
            return f"Do not take it as safe. {advice}"
        if result:
            return f"Do not take it as safe. {to_resume} to check it."
        if not standings.is_complete:
            return f"{to_resume} to go on."
        if self.unwritten:
            return "Make the changes below by hand, and check them with `compiletui compare`."
        return "`compiletui record` shows where the step goes, and `compare` checks your own edit."
