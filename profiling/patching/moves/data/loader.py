"""The loader that feeds the step, and the call that configures it."""

from dataclasses import dataclass

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code, trainers
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.patches.code import MadeObject, ValueKind

_POSITIONS = {"dataset": 0, "num_workers": 5, "pin_memory": 7}


@dataclass(frozen=True, eq=False)
class WrittenLoader:
    """`call` makes the DataLoader, or the arguments of the Trainer that makes it."""

    job: ScriptJob
    made: MadeObject
    file: UserFile
    call: cst.Call

    @property
    def location(self) -> SourceLocation:
        return own_code.location(self.file, self.call)

    @property
    def alike(self) -> list[MadeObject]:
        """Itself and the other loaders that the same call configures."""
        if self.made.by_library:
            return [each for each in all_loaders(self.job) if each.by_library]
        return [each for each in all_loaders(self.job) if each.sites[0] == self.made.sites[0]]

    def number(self, name: str) -> int:
        return int(self.made.settings.get(name) or 0)

    def argument(self, name: str) -> cst.BaseExpression | None:
        if self.made.by_library:
            found = calls.argument(self.call, f"dataloader_{name}")
        else:
            found = calls.argument(self.call, name, _POSITIONS.get(name))
        return found.value if found else None

    def set(self, rewriter: SourceRewriter, name: str, code: str) -> None:
        if self.made.by_library:
            settings = trainers.LibrarySettings(self.job, self.file, self.call)
            settings.set(rewriter, f"dataloader_{name}", code)
            return
        position = _POSITIONS.get(name)
        rewriter.replace(
            self.file, self.call, lambda old: calls.with_keyword(old, name, code, position)
        )


def all_loaders(job: ScriptJob) -> list[MadeObject]:
    return [each for each in job.facts.made if each.value.kind == ValueKind.LOADER and each.sites]


def training_loader(job: ScriptJob) -> WrittenLoader | None:
    """Of several that the step reads, the one with the largest batches.

    None also if a library makes it, and the script has no settings for that.
    """
    used = [each for each in all_loaders(job) if each.is_used]
    if not used:
        return None
    made = max(used, key=lambda each: each.settings.get("batch_bytes") or 0)
    if made.by_library:
        settings = trainers.training_arguments(job)
        return WrittenLoader(job, made, settings.file, settings.call) if settings else None
    file = job.file(made.sites[0].file)
    call = file.call_at(made.sites[0])
    return WrittenLoader(job, made, file, call) if call else None


def spare_bytes(job: ScriptJob) -> tuple[int, int]:
    """Of memory and of shared memory. The ranks together may take half of what is free."""
    room, shares = job.facts.room, 2 * job.ranks
    return room.free_bytes // shares, room.free_shared_bytes // shares
