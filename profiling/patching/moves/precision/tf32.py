"""Multiplying float32 matrices on the tensor cores, with TF32."""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code, switches, trainers
from compiletui.profiling.patching.moves.trainers import LibrarySettings
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "tf32", "TF32", ("tf32-off",)
_REASON = "Float32 matrices are multiplied on the tensor cores, with their inputs rounded to TF32."


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    if "tf32" not in job.allow or not is_ampere_or_later(job) or job.facts.settings.get("tf32"):
        return
    settings = trainers.training_arguments(job)
    if settings:
        yield _for_trainer(settings)
        return
    location = own_code.location(*switches.last_import(job))
    where = _own_choice(job)
    if where:
        yield Refusal(_NAME, _TITLE, f"{where} sets the precision itself", location, _ANSWERS)
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        switches.turn_on(rewriter, job, "cuda.matmul.allow_tf32")

    yield Edit(_NAME, _TITLE, _REASON, location, rewrite, _ANSWERS, is_worth_a_guess=True)


def is_ampere_or_later(job: ScriptJob) -> bool:
    """Only those GPUs have TF32 and bfloat16."""
    return job.gpu is not None and float(job.gpu.capability or 0) >= 8


def _own_choice(job: ScriptJob) -> str | None:
    """Torch raises if its older switch is mixed with `fp32_precision`."""
    own: list[tuple[UserFile, cst.CSTNode]] = [
        *switches.settings_of(job, "matmul", "allow_tf32"),
        *own_code.calls_of(job, "set_float32_matmul_precision"),
    ]
    always = (file.where(node) for file, node in own if not switches.is_conditional(file, node))
    return next(always, None) or own_code.first_use(job, "fp32_precision")


def _for_trainer(settings: LibrarySettings) -> Edit:
    def rewrite(rewriter: SourceRewriter) -> None:
        # A plain True is an error on a machine that has no such GPU.
        rewriter.need_import(settings.file, settings.call, "transformers")
        settings.set(rewriter, "tf32", "transformers.utils.is_torch_tf32_available()")

    location = own_code.location(settings.file, settings.call)
    words = settings.in_words("tf32", "True")
    return Edit(
        _NAME, _TITLE, _REASON, location, rewrite, _ANSWERS, is_worth_a_guess=True, in_words=words
    )
