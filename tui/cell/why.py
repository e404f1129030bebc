"""The Why tab of a cell, which also shows the run's other backends and tries a finding's advice."""

from collections.abc import Callable
from dataclasses import replace

from compiletui.profiling.analysis import checks
from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.views import units
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import Kind
from compiletui.tui.explorer.comparison.step_bars import StepBar
from compiletui.tui.explorer.comparison.why import WhyTab
from compiletui.tui.explorer.findings import Finding
from compiletui.tui.explorer.subject import Subject
from compiletui.tui.results import cell_text
from compiletui.tui.results.watcher import RunWatcher
from compiletui.tui.tables.rows import ViewRows
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.facts import flowed
from compiletui.tui.toolkit.drawing.spans import Line, line
from compiletui.tui.toolkit.drawing.style import Style


class CellWhyTab(WhyTab):
    """`WhyTab` with access to the rest of the run."""

    def __init__(self, subject: Subject, watcher: RunWatcher, cell: Callable[[], Cell]) -> None:
        super().__init__(subject)
        self._watcher = watcher
        self._cell = cell
        self._by_input: list[Speedup] = []
        """The lowest and the highest speed-up, if the inputs have several shapes."""

    def verdict(self, width: int) -> list[Line]:
        return cell_text.failure(self._cell(), width) or super().verdict(width)

    def links(self, width: int) -> list[Line]:
        """The other results that decide whether to use this backend, each with its key."""
        figures = self._watcher.snapshot.figures[self._cell().plan.id]
        check = cell_text.check_outcome(figures | {"max_error": None})
        parts = [line(("C", Style.KEY), (" check ", Style.FAINT), *check)] if check else []
        peaks = figures["eager_peak_bytes"], figures["peak_bytes"]
        if all(peaks) and self._watcher.snapshot.against == EAGER:
            change = " → ".join(map(column_format(Kind.BYTES, peaks), peaks))
            parts.append(line(("m", Style.KEY), (" peak memory ", Style.FAINT), change))
        if self._by_input:
            low, high = map(cell_text.gain, self._by_input)
            parts.append(line(("I", Style.KEY), (" by input ", Style.FAINT), *low, " to ", *high))
        return flowed([("", part) for part in parts], width)

    def fetch(self) -> ViewRows:
        gains = [each.gain for each in checks.by_input(self.subject.profile()) if each.gain]
        gains.sort(key=lambda gain: gain.value)
        self._by_input = [gains[0], gains[-1]] if gains else []
        return super().fetch()

    def bars(self) -> list[StepBar]:
        """The two sides, and as many other backends as there is room for."""
        snapshot, cell = self._watcher.snapshot, self._cell()
        siblings = snapshot.siblings(cell)
        finished = [name for name, other in siblings.items() if other.state.status is Status.OK]
        most = 3 if self.app.is_short else 8
        wanted = list(dict.fromkeys([snapshot.against, cell.plan.backend, *finished]))[:most]
        sides = {bar.name: bar for bar in self.sides}
        baseline_us = self.sides[0].wall_us if self.sides else None
        return [
            self._bar(other, sides.get(name), baseline_us)
            for name, other in siblings.items()
            if name in wanted
        ]

    def _bar(self, cell: Cell, side: StepBar | None, baseline_us: float | None) -> StepBar:
        snapshot, backend = self._watcher.snapshot, cell.plan.backend
        figures = snapshot.figures[cell.plan.id]
        if side:
            wall_us = side.wall_us
        elif backend == snapshot.against == EAGER:
            wall_us = snapshot.figures[self._cell().plan.id]["eager_wall_us"] or figures["wall_us"]
        else:
            wall_us = figures["wall_us"]
        verdict = cell_text.verdict(cell, figures, snapshot.against)
        note = ""
        paired_us = figures["eager_wall_us"] if snapshot.against == EAGER else None
        if not side and baseline_us and paired_us and not cell_text.agree(paired_us, baseline_us):
            # Its speed-up is over the eager time that it measured itself, not over the one above.
            note = f"eager {units.duration(paired_us)}"
        styles = {snapshot.against: Style.BEFORE, self._cell().plan.backend: Style.AFTER}
        style = styles.get(backend, Style.FAINT)
        return StepBar(
            backend, wall_us, figures["busy_us"], figures["kernels"], verdict, style, note
        )

    def _trial_cell(self, finding: Finding) -> Cell | None:
        plan = self._cell().plan
        backend = str(BackendSpec.parse(finding["try_backend"] or plan.backend))
        params = {**plan.params, **(finding["try_params"] or {})}
        return self._watcher.snapshot.profiles.find(
            replace(plan, backend=backend, params=params).key
        )

    def trial_result(self, finding: Finding) -> Line:
        if not (finding["try_backend"] or finding["try_params"]):
            return []
        return cell_text.trial(
            finding,
            self._cell(),
            self._trial_cell(finding),
            self._watcher.snapshot.figures,
        )

    def _untried(self) -> Finding | None:
        """The finding under the cursor, or else the first after it whose advice is a setting."""
        pane = self.findings
        candidates = [] if pane.placeholder else pane.items[pane.cursor :]
        triable = (each for each in candidates if each["try_backend"] or each["try_params"])
        return next((each for each in triable if self._trial_cell(each) is None), None)

    @action(
        "t",
        "try it",
        "Run a finding's advice as a new cell",
        footer=8,
        when=_untried,
        why_not="No finding from here on has a setting that is left to try.",
    )
    def try_advice(self) -> None:
        if finding := self._untried():
            cell = self._cell()
            self.findings.cursor = self.findings.items.index(finding)
            self._watcher.add(
                [cell], finding["try_backend"] or cell.plan.backend, finding["try_params"]
            )
