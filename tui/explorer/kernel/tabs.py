"""One kernel: all that is known of it, and its generated code."""

from functools import partial

from compiletui.errors import UsageError
from compiletui.profiling.views.traces.detail import kernel_detail
from compiletui.tui.explorer.kernel import kernel_text, origin_text
from compiletui.tui.explorer.kernel.origins import origin_of
from compiletui.tui.explorer.subject import ShownSide, Subject
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import Line, line, text_of, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.document import Content, Document


def kernel_in_brief(subject: Subject, side: ShownSide, name: str) -> Content:
    """It blocks, so call it on a thread."""
    detail, found = kernel_detail(subject.trace(side), name), origin_of(subject, side, name)
    return lambda width: kernel_text.brief(
        detail,
        origin_text.in_brief(found),
        origin_text.source_lines(found.sources, width, 8 if width < 70 else 1),
        width,
    )


class KernelTab(Tab):
    """A kernel's durations, launch settings, source lines and headroom."""

    def __init__(self, subject: Subject, side: ShownSide, name: str) -> None:
        self.text = Document(f"A kernel of {subject.names[side]}")
        super().__init__("Details", self.text)
        self._read = lambda: (
            kernel_detail(subject.trace(side), name),
            origin_of(subject, side, name),
        )
        self.show_placeholder("Loading…")

    async def load(self) -> None:
        detail, found = await in_thread(self._read)
        self.text.show(
            lambda width: kernel_text.in_full(detail, origin_text.in_full(found, width), width)
        )


class CodeTab(Tab):
    """The Triton or C++ code that was generated for a kernel."""

    def __init__(self, subject: Subject, side: ShownSide, name: str) -> None:
        self.text = Document("Generated code")
        super().__init__("Code", self.text)
        self._read = partial(origin_of, subject, side, name)
        self.show_placeholder("Loading…")

    async def load(self) -> None:
        code = (await in_thread(self._read)).code
        if code is None:
            raise UsageError(
                "No code was generated for this kernel: it comes ready-made, from ATen or a "
                "library. Press 1 for the source lines that call it."
            )
        lines = await in_thread(partial(highlight, code.text, code.language))
        content = partial(_numbered, lines)
        self.text.show(content, code.text)
        # Triton's imports and tuning hints come first, and fill a small screen.
        body = next((n for n, row in enumerate(lines) if text_of(row).startswith("def ")), 0)
        width = self.text.size.width or self.app.size.width
        self.text.top = len(_numbered(lines[:body], width - 2, len(lines)))


def _numbered(lines: list[Line], width: int, count: int = 0) -> list[Line]:
    digits = len(str(count or len(lines)))
    return [
        line((f"{'' if part else number:>{digits}} ", Style.RULE), *row)
        for number, spans in enumerate(lines, 1)
        for part, row in enumerate(wrap(spans, width - digits - 1, 8))
    ]
