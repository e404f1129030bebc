"""The forward pass and the loss in half precision, with the weights still in float32."""

import functools
from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching.edit import Edit, Rewrite
from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.loop import LibraryLoopError, WrittenStep, find_step
from compiletui.profiling.patching.moves import own_code, trainers
from compiletui.profiling.patching.moves.precision import loss_scaling
from compiletui.profiling.patching.moves.precision.tf32 import is_ampere_or_later
from compiletui.profiling.patching.rewriter import SourceRewriter, Statements, statements
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.patches.search import Refusal

_ANSWERS = ("low-precision-unused",)
_Plan = tuple[SourceLocation, Rewrite, str | None]
"""Where the edit is, its rewrite, and its `in_words`."""


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    has_kernels = {
        "bfloat16": job.gpu is None or is_ampere_or_later(job),
        "float16": job.gpu is not None,
    }
    dtypes = [dtype for dtype, has in has_kernels.items() if has and dtype in job.allow]
    if not dtypes or not _is_all_float32(job):
        return
    for dtype in dtypes:
        name, title = f"autocast:{dtype}", f"autocast to {dtype}"
        try:
            location, rewrite, words = _plan(job, dtype)
        except CannotEditError as error:
            yield Refusal(name, title, str(error), answers=_ANSWERS)
            continue
        reason = f"Matrices are multiplied in {dtype}. The weights stay in float32."
        yield Edit(
            name, title, reason, location, rewrite, _ANSWERS, is_worth_a_guess=True, in_words=words
        )


def _is_all_float32(job: ScriptJob) -> bool:
    weights = [weight for made in job.facts.made for weight in made.weights]
    weights += [call.receiver for call in job.facts.calls if call.receiver and call.inputs]
    is_cast = any(call.under_autocast for call in job.facts.calls)
    return not is_cast and all(weight.dtype in ("float32", "") for weight in weights)


def _plan(job: ScriptJob, dtype: str) -> _Plan:
    if job.gpu and "aten::binary_cross_entropy" in job.operators:
        raise CannotEditError("autocast rejects `binary_cross_entropy` unless it takes logits")
    try:
        step = find_step(job)
    except LibraryLoopError:
        plan = _for_library(job, dtype)
        if plan is None:
            raise
        return plan
    if where := own_code.first_use(job, "autocast", "Accelerator", "Fabric"):
        raise CannotEditError(f"the script has a setting of its own for that, through {where}")
    region = _forward_pass(step)
    if dtype == "bfloat16":
        _require_no_numpy(step, region)
    scale = loss_scaling.plan(step) if dtype == "float16" and job.trains else None
    device = "cuda" if job.gpu else "cpu"
    header = f'with torch.autocast("{device}", dtype=torch.{dtype}):\n    pass'

    def rewrite(rewriter: SourceRewriter) -> None:
        rewriter.need_import(step.file, region[0], "torch")
        rewriter.wrap(step.file, region[0], region[-1], functools.partial(_indented, header))
        if scale:
            scale(rewriter)

    return own_code.location(step.file, region[0]), rewrite, None


def _forward_pass(step: WrittenStep) -> Statements:
    """The statements from the first model to the last loss. No gradient is computed in them."""
    found = [step.statement_of(call) for call in (*step.models, *step.losses)]
    places = [step.statements.index(each) for each in found if each]
    if not places:
        raise CannotEditError("the step calls no model")
    region = step.statements[min(places) : max(places) + 1]
    for call in (*step.backwards, *step.optimizer_steps):
        if step.statement_of(call) in region:
            where = call.file.where(call.node)
            raise CannotEditError(f"{where} lies between the forward passes, and must not be cast")
    return region


def _require_no_numpy(step: WrittenStep, region: Statements) -> None:
    """NumPy has no bfloat16, and the line that finds out may run only once in an epoch."""
    outputs = set(step.flow(region).leaves) - {step.loss_name}
    scope = step.file.nearest(cst.FunctionDef, step.holder) or step.file.module
    for call in step.file.find(cst.Call, scope):
        names = own_code.chain(call)
        if outputs and names[-1] == "numpy" and not {"float", "argmax"}.intersection(names):
            where = step.file.where(call)
            raise CannotEditError(f"{where} may give an output to NumPy, which has no bfloat16")


def _indented(header: str, old: Statements) -> Statements:
    """The comments above the first statement stay above the block."""
    (block,) = statements(header)
    above = getattr(old[0], "leading_lines", ())
    body = cst.IndentedBlock([old[0].with_changes(leading_lines=()), *old[1:]])
    return [block.with_changes(body=body, leading_lines=above)]


def _for_library(job: ScriptJob, dtype: str) -> _Plan | None:
    """On a machine with no GPU, the script stays in float32."""
    short = {"bfloat16": "bf16", "float16": "fp16"}[dtype]
    settings, name, value = trainers.training_arguments(job), short, "True"
    code = "torch.cuda.is_available()"
    if settings:
        if any(settings.given(each) is True for each in ("bf16", "fp16")):
            raise CannotEditError("the Trainer has mixed precision already")
    else:
        settings, name = trainers.lightning_trainer(job), "precision"
        value = f'"{short.removeprefix("fp")}-mixed"'
        code = f'{value} if torch.cuda.is_available() else "32-true"'
    if settings is None:
        return None

    def rewrite(rewriter: SourceRewriter) -> None:
        if job.gpu:
            rewriter.need_import(settings.file, settings.call, "torch")
        settings.set(rewriter, name, code if job.gpu else value)

    return own_code.location(settings.file, settings.call), rewrite, settings.in_words(name, value)
