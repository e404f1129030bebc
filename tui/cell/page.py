"""One cell of a run, explored against its baseline."""

from collections.abc import Sequence
from functools import partial

from compiletui.profiling.backends import EAGER
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs import bisecting
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.sources import faults
from compiletui.tui.cell.why import CellWhyTab
from compiletui.tui.common.log import LogTab
from compiletui.tui.explorer.export import ask_and_reproduce
from compiletui.tui.explorer.measurements.timing import TimingTab
from compiletui.tui.explorer.page import TIMED_TABS, ExplorerPage
from compiletui.tui.explorer.subject import Subject
from compiletui.tui.results import cell_text
from compiletui.tui.results.snippet import snippet_dialog
from compiletui.tui.results.watcher import RunWatcher
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Option
from compiletui.tui.toolkit.dialogs.waiting import TrialsDialog
from compiletui.tui.toolkit.drawing.spans import Line
from compiletui.tui.toolkit.tab import PageWarning, Tab


class CellPage(ExplorerPage):
    """One cell and its baseline. It follows the cell while that is still running."""

    def __init__(self, watcher: RunWatcher, cell: Cell) -> None:
        self.watcher = watcher
        self.cell = cell
        self._shown = self._state_key()
        # It has every tab, so that their digits stay put from one backend to the next.
        super().__init__(self._crumb(), self._subject(), TIMED_TABS)
        self.output = LogTab("Log", lambda: self.cell.log(), self._ending)
        self.tabs.append(self.output)
        self.named_tabs["check"] = self.make_tab("check")
        self.named_tabs["divergence"] = self.make_tab("divergence")
        self._arrange_tabs()
        self.tab = self._default_tab()

    def all_tabs(self) -> Sequence[Tab]:
        return [*self.named_tabs.values(), self.output]

    def _arrange_tabs(self) -> None:
        """A wrong cell's timing means nothing, so its check or bisection takes that tab's place."""
        name = "check" if self.cell.state.status is Status.WRONG else "timing"
        name = "divergence" if self._is_bisected() else name
        self.tabs[TIMED_TABS.index("timing")] = self.named_tabs[name]

    def _is_bisected(self) -> bool:
        return self._has_fault() and self.cell.folder.bisection.path.exists()

    def _has_fault(self) -> bool:
        return bisecting.has_fault(self.cell)

    def own_exports(self) -> list[Option]:
        export = partial(faults.export_reproducer, self.watcher.source.run, self.cell)
        write = partial(ask_and_reproduce, self.app, "reproducer", export)
        option = Option("reproducer", write, "the smallest part that fails, for a bug report")
        return [option] if self._has_fault() else []

    def make_tab(self, name: str) -> Tab:
        if name == "why":
            return CellWhyTab(self.subject, self.watcher, lambda: self.cell)
        if name == "timing":
            return TimingTab(self.subject, self._description)
        return super().make_tab(name)

    def _description(self, width: int) -> list[Line]:
        snapshot = self.watcher.snapshot
        figures = snapshot.figures[self.cell.plan.id]
        return cell_text.description(self.cell, figures, snapshot.against, width)

    def on_mount(self) -> None:
        self.watcher.listeners.append(self._update)

    def on_unmount(self) -> None:
        if self._update in self.watcher.listeners:
            self.watcher.listeners.remove(self._update)

    def warnings(self) -> tuple[PageWarning, ...]:
        state = self.cell.state
        wrong = Notice("wrong", f"Its results differ from eager's: {state.error}")
        own = (wrong, *state.warnings) if state.status is Status.WRONG else state.warnings
        of_tab = [each for each in self.tab.warnings if each.code != wrong.code]
        return tuple(dict.fromkeys([*own, *of_tab]))

    def shows_itself(self, warning: PageWarning) -> bool:
        if warning.code == "wrong":
            saying_it = (self.named_tabs[name] for name in ("check", "divergence", "why"))
            return self.tab in (*saying_it, self.output)
        # The run's page has already given the warnings that its summary has.
        return any(warning.code == each.code for each in self.watcher.snapshot.warnings)

    def _against(self) -> str:
        snapshot = self.watcher.snapshot
        return snapshot.against if snapshot.against in snapshot.siblings(self.cell) else EAGER

    def _subject(self) -> Subject:
        return Subject.of_cell(self.watcher.snapshot.profiles, self.cell, self._against())

    def _crumb(self) -> str:
        backend, against = self.cell.plan.backend, self._against()
        versus = f" vs {against}" if against != backend else ""
        script = self.watcher.snapshot.plan.script
        rank = f", rank {self.watcher.source.run.rank}" if script and script.ranks > 1 else ""
        return f"{self.watcher.snapshot.label(self.cell)}{rank}: {backend}{versus}"

    def _default_tab(self) -> Tab:
        if self._is_bisected():
            return self.named_tabs["divergence"]
        if self.cell.state.status is Status.WRONG:
            return self.named_tabs["check"]
        if not self.cell.state.status.measured:
            return self.output
        alone = self.cell.profiled and not self.subject.compared
        return self.kernels if alone else self.named_tabs["why"]

    def _state_key(self) -> tuple[object, ...]:
        baseline = self.watcher.snapshot.siblings(self.cell).get(self._against())
        return (
            self.cell.plan,
            self.cell.state.status,
            self._against(),
            baseline and baseline.state.status,
        )

    def _ending(self, width: int) -> list[Line]:
        if self.cell.state.status.finished:
            return cell_text.failure(self.cell, width)
        return [cell_text.status(self.cell.state)]

    def _update(self, changed: bool) -> None:
        # A recording may swap its backend for `as-written`, once it has seen the script compile.
        snapshot = self.watcher.snapshot
        self._go_to(snapshot.cell(self.cell.plan.id) or snapshot.cells[-1])
        # A worker's last words are saved a moment after its last state.
        self.output.reload()

    def _go_to(self, cell: Cell) -> None:
        was_measured, self.cell = self.cell.state.status.measured, cell
        if self._shown != (now := self._state_key()):
            self._shown, self.crumb = now, self._crumb()
            self.change_subject(self._subject())
            self._arrange_tabs()
            if was_measured != cell.state.status.measured or self.tab not in self.tabs:
                self.show_tab(self._default_tab())

    def _cycle(self, step: int) -> None:
        siblings = self.watcher.snapshot.siblings(self.cell)
        names = list(siblings)
        self._go_to(siblings[names[(names.index(self.cell.plan.backend) + step) % len(names)]])

    @action("b", "baseline", "Choose the backend to compare with", footer=5)
    def choose_baseline(self) -> None:
        self.watcher.choose_baseline(list(self.watcher.snapshot.siblings(self.cell)))

    @action(
        "B",
        "bisect",
        "Find the module and line at which the backend goes wrong",
        footer=7,
        when=_has_fault,
        why_not="Nothing to bisect: only a wrong or failed backend has a fault.",
    )
    def bisect(self) -> None:
        def show(_: object) -> None:
            self.named_tabs["divergence"].invalidate()
            self._arrange_tabs()
            self.show_tab(self.named_tabs["divergence"])

        work = partial(bisecting.bisect, self.watcher.source.run, self.cell)
        self.app.show(TrialsDialog("Bisecting", work, show))

    @action("u", "use it", "Show the lines to paste into your own code", footer=3)
    def show_snippet(self) -> None:
        self.app.show(snippet_dialog(self.watcher.source.run, self.cell))

    @action("]", "next backend", "The same work on the next backend", footer=4)
    def next_backend(self) -> None:
        self._cycle(1)

    @action("[", "previous backend", "The same work on the previous backend")
    def previous_backend(self) -> None:
        self._cycle(-1)
