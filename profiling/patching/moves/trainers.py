"""The settings of Hugging Face's Trainer and of Lightning's, which run the loop for a script."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.rewriter import SourceRewriter

_ARGUMENTS = ("TrainingArguments", "Seq2SeqTrainingArguments", "SFTConfig", "DPOConfig")


@dataclass(frozen=True, eq=False)
class LibrarySettings:
    """A call whose keywords are a library's settings, or that makes an `HfArgumentParser`."""

    job: ScriptJob
    file: UserFile
    call: cst.Call

    def given(self, name: str) -> object:
        """Its value in the call, None if it has none, or `NOT_LITERAL`."""
        found = calls.argument(self.call, name)
        return own_code.literal(found.value) if found else None

    def set(self, rewriter: SourceRewriter, name: str, code: str) -> None:
        if own_code.last_name(self.call) != "HfArgumentParser":
            rewriter.replace(self.file, self.call, lambda old: calls.with_keyword(old, name, code))
            return
        flags = {word.partition("=")[0].replace("-", "_") for word in self.job.command}
        if f"__{name}" in flags:
            raise CannotEditError(f"the command sets --{name}, so give it {code} there")
        targets = own_code.targets_of(self.file.parent(self.call) or self.call)
        if not targets:
            raise CannotEditError(f"the parser at {self.file.where(self.call)} has no name")
        parser = self.file.code(targets[0])
        rewriter.insert_after(self.file, self.call, f"{parser}.set_defaults({name}={code})")

    def in_words(self, name: str, code: str) -> str | None:
        """A sentence in place of a patch, if the script has a setting of its own for it."""
        found = calls.argument(self.call, name)
        if found is None or not isinstance(found.value, cst.Attribute | cst.Subscript):
            return None
        return f"Set `{self.file.code(found.value)}` to {code}."


def training_arguments(job: ScriptJob) -> LibrarySettings | None:
    """None unless the script makes them in just one place."""
    found = list(_made_by(job, _ARGUMENTS, ("transformers", "trl")))
    return _only(found or list(_made_by(job, ("HfArgumentParser",), ("transformers",))))


def lightning_trainer(job: ScriptJob) -> LibrarySettings | None:
    return _only(list(_made_by(job, ("Trainer",), ("lightning", "pytorch_lightning"))))


def _made_by(
    job: ScriptJob, classes: tuple[str, ...], packages: tuple[str, ...]
) -> Iterator[LibrarySettings]:
    for file, call in own_code.calls_of(job, *classes):
        if any(name.partition(".")[0] in packages for name in file.imported_names(call.func)):
            yield LibrarySettings(job, file, call)


def _only(found: list[LibrarySettings]) -> LibrarySettings | None:
    return found[0] if len(found) == 1 else None
