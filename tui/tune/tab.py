"""A tuning's candidates, the best first."""

from collections.abc import Hashable

from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.tuning.patches.results import PatchResult
from compiletui.profiling.tuning.standings import Standings, TriedCandidate
from compiletui.profiling.tuning.unknown import unknown_answer
from compiletui.profiling.views import gains, units
from compiletui.profiling.views.runs import trials
from compiletui.profiling.views.runs.tuning import of_standings
from compiletui.tui.results import cell_text
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.tables.tab import ViewTab
from compiletui.tui.toolkit.drawing.charts import gauge
from compiletui.tui.toolkit.drawing.facts import Fact, flowed
from compiletui.tui.toolkit.drawing.spans import Line, line, paragraphs, width_of, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.document import Content

_STAGES = {
    TuningStage.SEARCHING: ("Searching", Style.ACCENT),
    TuningStage.CONFIRMING: ("Timing the finalists again", Style.ACCENT),
    TuningStage.COMPLETE: ("Finished", Style.FAINT),
    TuningStage.OUT_OF_TIME: ("Out of time; R goes on", Style.WARN),
    TuningStage.STOPPED: ("Stopped early; R goes on", Style.WARN),
    TuningStage.FAILED: ("Failed", Style.BAD),
}
_CHECKS = {"passed": Style.FAINT, "failed": Style.BAD, "skipped": Style.WARN}
_FIGURES = ("wall_us", "speedup", "compile_s")


class CandidateRows(ViewRows):
    """The `tuning` view, with the standings that it was made from."""

    def __init__(self, standings: Standings) -> None:
        self.standings = standings
        self._entries = {entry.cell.plan.id: entry for entry in standings.entries}
        view = of_standings(standings)
        eager_us = view.frame["eager_wall_us"].dropna()
        # Each candidate times eager itself. Where those times agree, eager's own row says enough.
        eager_differs = len(eager_us) > 0 and not cell_text.agree(eager_us.min(), eager_us.max())
        has_trials = bool(standings.edits and standings.edits.results)
        layout = TableLayout(
            (
                "candidate",
                "check",
                *(["eager_wall_us"] if eager_differs or has_trials else []),
                *_FIGURES,
                "winner",
                "total_s",
                "peak_bytes",
                "bar",
            ),
            optional=("total_s", "compile_s", "peak_bytes", "bar"),
            name="candidate",
            bar=None if has_trials else "speedup",
            titles={"winner": "", "eager_wall_us": "before" if has_trials else "eager"},
            painters={
                "candidate": lambda _, row, width: self._name(row),
                "check": lambda _, row, width: self._check(row),
                "eager_wall_us": lambda _, row, width: self._before(row),
                "speedup": lambda _, row, width: self.result(row),
                "winner": lambda _, row, width: self._best(row),
            },
            always=("check", "speedup"),
            merged=(*gains.COLUMN_NAMES, "eager_wall_us", "first_speedup", "repeats"),
        )
        super().__init__(view, layout)

    def entry(self, row: int) -> TriedCandidate:
        return self._entries[self.value(row, "cell")]

    def trial(self, row: int) -> PatchResult | None:
        """None if the row is a cell's."""
        known = self.standings.edits
        if known is None or self.value(row, "cell"):
            return None
        return known.results[int(self.value(row, "params")["trial"])]

    def identity(self, row: int) -> Hashable:
        trial = self.trial(row)
        return trial.number if trial else self.text(row, "cell")

    def _name(self, row: int) -> Line:
        """A trial on top of other edits is named by what it adds, as the gain is theirs."""
        result, known = self.trial(row), self.standings.edits
        if result and result.trial.is_checked:
            return line(("patch: ", Style.FAINT), self.text(row, "candidate"))
        if not (result and known and result.trial.base):
            return line(self.text(row, "candidate"))
        added = tuple(name for name in result.trial.edits if name not in result.trial.base)
        return line(("+ ", Style.FAINT), trials.title(added, known))

    def result(self, row: int, interval: bool = False) -> Line:
        """Words the speed-up or, if there is none, what the candidate is doing or came to."""
        if trial := self.trial(row):
            return _result_of_trial(trial, interval)
        entry = self.entry(row)
        gain = gains.of_row({name: self.value(row, name) for name in gains.COLUMN_NAMES})
        if gain is None or self.value(row, "status") == Status.WRONG:
            status = entry.result.status
            state = entry.cell.state if not status.finished else CellState(status)
            return cell_text.status(state)
        if entry.result is self.standings.ranking.baseline:
            return [("baseline", Style.FAINT)]
        return cell_text.gain(gain, interval)

    def _before(self, row: int) -> Line:
        trial, micros = self.trial(row), self.value(row, "eager_wall_us")
        if trial and trial.walls_us:
            micros = trial.walls_us[0]
        return self.painted(micros, "eager_wall_us")

    def _check(self, row: int) -> Line:
        outcome = self.text(row, "check")
        return [(outcome, _CHECKS[outcome])] if outcome else []

    def _best(self, row: int) -> Line:
        is_best = self.value(row, "winner") and unknown_answer(self.standings) is None
        return [("best", Style.GOOD)] if is_best else []


def _result_of_trial(result: PatchResult, interval: bool) -> Line:
    if result.speedup:
        return cell_text.gain(result.speedup, interval)
    phase = result.error if result.status is Status.RUNNING else None
    return cell_text.status(CellState(result.status, phase or ""))


class TuningTab(ViewTab):
    """The answer so far, the budget that is left, and why each candidate won or lost."""

    def __init__(self, run: Run) -> None:
        super().__init__("Candidates")
        self.table.when_empty = "Nothing has been tried yet."
        self._run = run

    def fetch(self) -> ViewRows:
        return CandidateRows(Standings(self._run))

    def loaded(self, rows: ViewRows) -> None:
        self.table.heading = "Candidates, best first"
        if self.standings and self.standings.edits:
            self.table.heading = "The best, and then all in the order tried"
            self.table.marks = [
                ("+", "Timed on top of other edits. Its speed-up is over those."),
                ("patch:", "Checked as a whole, and timed against the untouched script."),
            ]

    @property
    def standings(self) -> Standings | None:
        return self.rows.standings if isinstance(self.rows, CandidateRows) else None

    @property
    def cell(self) -> Cell | None:
        rows, row = self.rows, self.table.row
        if not isinstance(rows, CandidateRows) or row is None or rows.trial(row):
            return None
        return rows.entry(row).cell

    @property
    def trial(self) -> PatchResult | None:
        rows, row = self.rows, self.table.row
        return rows.trial(row) if isinstance(rows, CandidateRows) and row is not None else None

    def preface(self, width: int) -> list[Line]:
        if not (self.rows and (standings := self.standings)):
            return []
        progress = [_STAGES[standings.stage]]
        spent_s, budget_s = standings.spent_s, standings.tuning.budget_s
        if spent_s is not None:
            progress.append((f"  {spent_s:.0f} of {budget_s:g} s  ", Style.FAINT))
        if spent_s is not None and not standings.stage.has_ended:
            progress += gauge(spent_s / budget_s, max(width - width_of(progress), 0))
        lines = [*paragraphs(self.rows.view.caption, width, Style.STRONG), progress]
        if not standings.stage.has_ended:
            for cell in (*(entry.cell for entry in standings.entries), *standings.trial_cells):
                lines += cell_text.compiling(cell, width)
        return lines

    def describe(self, rows: ViewRows, row: int) -> Content:
        assert isinstance(rows, CandidateRows)
        facts: list[Fact] = [
            ("", rows.result(row, interval=True) if rows.value(row, "speedup") else []),
            (
                "in the search",
                rows.text(row, "first_speedup") if rows.value(row, "repeats") else "",
            ),
            ("peak memory", rows.text(row, "peak_bytes")),
        ]
        if trial := rows.trial(row):
            facts.append(("trial", str(trial.number)))
        else:
            plan = rows.entry(row).cell.plan
            changed = units.assignments(plan.changed_params)
            facts.append(("run as", f"-b {plan.backend}" + (f" with {changed}" if changed else "")))
        return lambda width: [
            *wrap([(rows.text(row, "candidate"), Style.STRONG)], width),
            *paragraphs(rows.text(row, "reason"), width),
            *flowed(facts, width),
        ]
