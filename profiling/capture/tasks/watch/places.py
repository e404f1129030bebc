"""The job's lines and stacks as they are saved, with the source as it was when the job began."""

import traceback
from collections.abc import Iterable
from types import FrameType

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.targets.script.stacks import sampler
from compiletui.profiling.records.compilation import StackFrame
from compiletui.profiling.records.host.samples import SampledPlace
from compiletui.profiling.records.labels import Texts
from compiletui.profiling.records.watch.stretches import SampledSite

_DEEPEST = 60
_PLUMBING = ("_wrapped_call_impl", "_call_impl")


class Places:
    """Remembers which of the user's files have been named, so that their text can be saved."""

    def __init__(self) -> None:
        self._early: dict[str, str] = {}
        self._lines: dict[str, list[str]] = {}
        self.named: set[str] = set()

    def read_own_files(self) -> None:
        """Call it early: in a job of days, its author goes on editing them."""
        for file in sources.own_files():
            self.source(file)

    def own_sources(self) -> dict[str, str]:
        """Unmasked, and so only to be searched."""
        self.read_own_files()
        texts = list(self._early.items())
        return {file: text for file, text in texts if sources.is_users_code(file)}

    def source(self, file: str) -> str:
        if file not in self._early:
            self._early[file] = sources.read_text(file)
        return self._early[file]

    def texts(self) -> Texts:
        named = sorted(self.named)
        return Texts({sources.public_name(file): "\n".join(self._saved(file)) for file in named})

    def note(self, file: str) -> None:
        if sources.is_users_code(file):
            self.named.add(file)

    def place(self, file: str, line: int, function: str) -> SampledPlace:
        self.note(file)
        text = "".join(self._saved(file)[line - 1 : line]).strip()
        return SampledPlace(sources.public_name(file), line, function, text)

    def site(self, key: sampler.SampleKey) -> SampledSite:
        own, library, activity = key
        return SampledSite(self._sampled(own), self._sampled(library), activity)

    def stack(self, frames: Iterable[tuple[FrameType, int]]) -> tuple[StackFrame, ...]:
        """`frames` run from the outermost inwards. A deep stack keeps all the user's own lines."""
        found = []
        for frame, line in frames:
            code = frame.f_code
            file, name = code.co_filename, sources.public_name(code.co_filename)
            if not (name.startswith("compiletui/") or code.co_name in _PLUMBING):
                self.note(file)
                is_own = sources.is_users_code(file)
                found.append(StackFrame(name, line or 0, sampler.function_name(code), is_own))
        outer = [each for each in found[:-_DEEPEST] if each.own]
        return (*outer[:_DEEPEST], *found[-_DEEPEST:])

    def _sampled(self, code_line: sampler.CodeLine) -> SampledPlace | None:
        if code_line is None:
            return None
        code, line = code_line
        return self.place(code.co_filename, line, sampler.function_name(code))

    def _saved(self, file: str) -> list[str]:
        if file not in self._lines:
            self._lines[file] = sources.saved_text(file, self.source(file)).split("\n")
        return self._lines[file]


def frames_to(frame: FrameType | None) -> list[tuple[FrameType, int]]:
    """From the outermost call down to this frame."""
    return list(traceback.walk_stack(frame))[::-1] if frame else []


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """From the outermost call down to where it was raised, even if it has not come up that far."""
    raised = list(traceback.walk_tb(error.__traceback__))
    if not raised:
        return []
    outermost, _ = raised[0]
    return frames_to(outermost.f_back) + raised
