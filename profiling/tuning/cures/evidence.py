"""Whether a break or a recompile is gone, from the compile events of a trial's two versions."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.profiling.patching.patch import Patch
from compiletui.profiling.records.compilation import CompileEvent, EventKind


@dataclass(frozen=True)
class CureEvidence:
    """The events of the untouched script and of the patched one, in the steps of the check."""

    before: Sequence[CompileEvent]
    after: Sequence[CompileEvent]
    patch: Patch

    def is_gone(self, event: CompileEvent) -> bool:
        """It must have happened in these steps, or have been hidden by something that is gone."""
        was_seen = any(_is_same(event, other) for other in self.before if not other.hidden)
        if not was_seen and (not event.hidden or self.leaves_code_uncompiled):
            return False
        if event.kind is EventKind.BREAK:
            return not any(self._lies_at(other, event) for other in self._breaks())
        return not any(self._goes_on(event, other) for other in self.after)

    @property
    def leaves_code_uncompiled(self) -> bool:
        """Whatever lies in such code can neither be seen to be gone, nor be checked."""
        return any(event.gave_up for event in self._breaks())

    def new_break(self) -> CompileEvent | None:
        """One that the patch has brought. Those in code that Dynamo had given up on are not."""
        known = [event for event in self.before if event.kind is EventKind.BREAK]
        if any(event.gave_up and self.is_gone(event) for event in known):
            return None
        new = (each for each in self._breaks() if not any(self._lies_at(each, k) for k in known))
        return next(new, None)

    def _breaks(self) -> list[CompileEvent]:
        return [event for event in self.after if event.kind is EventKind.BREAK]

    def _lies_at(self, edited: CompileEvent, original: CompileEvent) -> bool:
        lines = self.patch.original_lines(edited.file, edited.line or 0)
        return edited.file == original.file and (original.line or 0) in lines

    def _goes_on(self, event: CompileEvent, other: CompileEvent) -> bool:
        """A recompile that ran into the limit is cured once it stays below that."""
        hit_limit = any(each.hit_limit and _is_same(event, each) for each in self.before)
        if other.kind is not EventKind.RECOMPILE or (hit_limit and not other.hit_limit):
            return False
        is_new = not any(_is_same(other, each) for each in self.before)
        takes_its_place = is_new and (other.cause is event.cause or other.hit_limit)
        return _is_same(event, other) or takes_its_place


def _is_same(one: CompileEvent, other: CompileEvent) -> bool:
    if one.kind is not other.kind:
        return False
    if one.kind is EventKind.BREAK:
        return one.location == other.location
    return (one.cause, one.changed) == (other.cause, other.changed)
