"""Inside a kernel: its Triton source beside what that compiled to, and its hardware counters."""

import itertools
from collections.abc import Callable
from functools import cache, partial

from compiletui.errors import UsageError
from compiletui.profiling.records.jobs.kernels import SOURCE_MARK, TritonKernel
from compiletui.profiling.views.cells import inside
from compiletui.profiling.views.comparison.detail import site_of
from compiletui.profiling.views.table import View
from compiletui.tui.explorer.subject import ShownSide, Subject
from compiletui.tui.tables.small import small_table
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, paragraphs, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.document import Document

_FORMS = {"ttir": "Triton IR", "ttgir": "TritonGPU IR", "ptx": "PTX", "sass": "SASS"}
_SIDE_BY_SIDE_FROM = 110

_Block = tuple[Line, list[str]]
"""A line of Triton, and the instructions that follow from it."""


class CompiledTab(Tab):
    """A Triton kernel's launch configs, and its IR, PTX or SASS beside its source lines."""

    def __init__(self, subject: Subject, side: ShownSide, name: str) -> None:
        self.text = Document("Compiled code")
        self.text.terms = [(each.title, each.help) for each in inside.CONFIG_COLUMNS if each.title]
        super().__init__("Compiled", self.text)
        self._profile, self._kernel_name = subject.profile(side), name
        self._kernel: TritonKernel | None = None
        self._forms: list[str] = []
        """Those that the run has, starting with the one that is shown."""
        self.show_placeholder("Loading…")

    async def load(self) -> None:
        self._kernel = await in_thread(self._read)
        self._forms = [form for form in _FORMS if form in self._kernel.listings]
        await self._show()

    def _read(self) -> TritonKernel:
        profile = self._profile
        site = site_of(profile, self._kernel_name) if profile.has_attribution else None
        if site:
            for kernel in profile.load_triton_kernels():
                if (kernel.graph, kernel.name) == (site.graph, site.name):
                    return kernel
        raise UsageError(
            "This run did not keep what Triton made of this kernel. Its log may say why; a run "
            "from an earlier version of compiletui never has it."
        )

    async def _show(self) -> None:
        assert self._kernel is not None
        listing = self._kernel.listings[self._forms[0]] if self._forms else ""
        blocks = await in_thread(partial(_blocks, listing))
        self.text.heading = _FORMS[self._forms[0]] if self._forms else "Launch configs"
        self.text.show(partial(_content, inside.configs(self._kernel), blocks), listing or None)

    @action(
        "f",
        "next form",
        "Switch between Triton IR, TritonGPU IR, PTX and SASS",
        footer=9,
        when=lambda tab: len(tab._forms) > 1,
    )
    def next_form(self) -> None:
        self._forms = [*self._forms[1:], self._forms[0]]
        self.app.spawn(self, "form", self._show, hold_keys=True)


class CountersTab(Tab):
    """What Nsight Compute counted for a kernel, and what limits it."""

    def __init__(self, subject: Subject, side: ShownSide, name: str) -> None:
        self.text = Document("Hardware counters")
        super().__init__("Counters", self.text)
        self._profile, self._kernel_name = subject.profile(side), name
        self.show_placeholder("Loading…")

    async def load(self) -> None:
        if view := await in_thread(self._read):
            self.text.show(partial(_counters, view))
        else:
            self.show_placeholder("Press i to run this cell again under Nsight Compute.")

    def _read(self) -> View | None:
        if all(each.choice.kernel != self._kernel_name for each in self._profile.inspected):
            return None
        return inside.counters(self._profile, self._kernel_name)


def _counters(view: View, width: int) -> list[Line]:
    lines = paragraphs(view.frame["limit"].iloc[0], width, Style.STRONG)
    for warning in view.warnings:
        lines += paragraphs(f"! {warning.message}", width, Style.WARN)
    columns = tuple(column for column in view.columns if column.name != "section")
    for section, rows in view.frame.groupby("section", sort=False):
        table = small_table(View.of(view.name, columns, rows), width, len(rows))
        lines += [[], [(str(section), Style.ACCENT)], *table[1:]]
    return lines


def _blocks(listing: str) -> list[_Block]:
    blocks: list[_Block] = [([], [])]
    highlighted: Callable[[str], list[Line]] = cache(highlight)
    for text in listing.splitlines():
        if text.startswith(SOURCE_MARK):
            blocks.append((highlighted(text.removeprefix(SOURCE_MARK))[0], []))
        else:
            blocks[-1][1].append(text)
    return [block for block in blocks if block[1]]


def _content(configs: View, blocks: list[_Block], width: int) -> list[Line]:
    lines = [*paragraphs(configs.caption, width, Style.FAINT), *small_table(configs, width, 50), []]
    if not blocks:
        return lines + paragraphs("Its IR, PTX and SASS were not kept.", width, Style.WARN)
    left = width * 2 // 5 if width >= _SIDE_BY_SIDE_FROM else 0
    right = width - left - 3
    for source, texts in blocks:
        code = [row for text in texts for row in wrap([(text, Style.PLAIN)], right, 6)]
        if left:
            pairs = itertools.zip_longest(wrap(source, left, 4), code, fillvalue=line())
            lines += [line(*fit(own, left), (" │ ", Style.RULE), *row) for own, row in pairs]
        else:
            lines += wrap(source, width, 4) if source else []
            lines += [line((" │ ", Style.RULE), *row) for row in code]
    return lines
