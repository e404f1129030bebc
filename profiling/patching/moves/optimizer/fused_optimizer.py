"""One kernel for the whole update, or else one for each of its operations."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code, trainers
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.patches.code import MadeObject
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "fused-optimizer", "a fused optimizer", ("slow-optimizer",)
_FUSED = ("Adam", "AdamW", "SGD")
"""Those that torch 2.11 fuses both on a GPU and on the CPU."""
_FLOATS = ("float32", "float64", "bfloat16", "float16")
_REASON = "It updates all the weights in a few kernels, instead of several for each."
_STAY_FUSED = """
# A checkpoint brings its own `fused`, but a GradScaler relies on the one given above.
{optimizer}.register_load_state_dict_pre_hook(
    lambda _, state: {{
        **state,
        "param_groups": [{{**g, "fused": True, "foreach": None}} for g in state["param_groups"]],
    }}
)
"""


@dataclass(frozen=True)
class _WrittenOptimizer:
    made: MadeObject
    file: UserFile
    call: cst.Call


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    used = [
        made for made in job.optimizers if made.sites and _faster_option(job, made, scales=False)
    ]
    if not used:
        return
    location = SourceLocation(file=used[0].sites[0].file, line=used[0].sites[0].line)
    try:
        if used[0].by_library:
            yield _for_trainer(job, used[0])
        else:
            yield _for_own(job, [_written(job, made) for made in used], location)
    except CannotEditError as error:
        yield Refusal(_NAME, _TITLE, str(error), location, _ANSWERS)


def _faster_option(job: ScriptJob, made: MadeObject, scales: bool) -> str | None:
    """`fused`, `foreach`, or None if it has the best that it can."""
    settings, kind = made.settings, made.value.classes[0]
    if not kind.startswith("torch.optim.") or "foreach" not in settings or settings.get("fused"):
        return None
    if settings.get("differentiable") or settings.get("sparse_gradient"):
        return None
    are_floats = all(weight.dtype in _FLOATS for weight in made.weights)
    # Fused SGD makes all its momentum buffers in its first step, and leaves them unset if a
    # GradScaler skips that. A weight that gets its first gradient later then has none.
    lacks_buffers = settings.get("momentum") and (scales or settings.get("missing_gradient"))
    if kind.rpartition(".")[2] in _FUSED and are_floats and not lacks_buffers:
        return "fused"
    is_default_on_gpu = job.gpu is not None and settings["foreach"] is None
    return None if settings["foreach"] or is_default_on_gpu else "foreach"


def _written(job: ScriptJob, made: MadeObject) -> _WrittenOptimizer:
    file = job.file(made.sites[0].file)
    call = file.call_at(made.sites[0])
    names = file.imported_names(call.func) if call else set()
    kind = made.value.classes[0].rpartition(".")[2]
    if not call or not any(re.fullmatch(rf"torch\.optim\.(\w+\.)?{kind}", n) for n in names):
        where = f"{file.path.name}:{made.sites[0].line}"
        raise CannotEditError(f"{where} may also make an optimizer that has no such option")
    return _WrittenOptimizer(made, file, call)


def _for_own(job: ScriptJob, written: list[_WrittenOptimizer], location: SourceLocation) -> Edit:
    written = list({each.call: each for each in written}.values())
    scales = _scales_loss(job)
    options = {_faster_option(job, each.made, scales) for each in written}
    if options == {None}:
        raise CannotEditError("fused SGD has no momentum if a GradScaler skips its first step")

    def rewrite(rewriter: SourceRewriter) -> None:
        will_scale = scales or rewriter.has("autocast:float16")
        for each in written:
            option = _faster_option(job, each.made, will_scale)
            if option != "fused" and rewriter.has("cuda-graph"):
                raise CannotEditError("the optimizer cannot be fused, which a graph would rely on")
            if option:
                _choose(rewriter, each, option)
            if option == "fused" and will_scale and _may_resume(job):
                _keep_fused(rewriter, each)

    title = _TITLE if "fused" in options else "a foreach optimizer"
    # A plan that begins with a CUDA graph expects nothing more of it, but the graph may be refused.
    is_on_gpu = job.gpu is not None
    return Edit(_NAME, title, _REASON, location, rewrite, _ANSWERS, is_worth_a_guess=is_on_gpu)


def _choose(rewriter: SourceRewriter, optimizer: _WrittenOptimizer, option: str) -> None:
    def change(call: cst.Call) -> cst.Call:
        if option == "fused":
            old = calls.argument(call, "foreach")
            if old and not calls.argument(call, "fused"):
                call = call.with_deep_changes(old, keyword=cst.Name("fused"))
            elif optimizer.made.settings["foreach"]:
                call = calls.with_keyword(call, "foreach", "False")
        return calls.with_keyword(call, option, "True")

    rewriter.replace(optimizer.file, optimizer.call, change)


def _keep_fused(rewriter: SourceRewriter, optimizer: _WrittenOptimizer) -> None:
    """An optimizer that was made fused, and then loads `fused=None`, fails under a GradScaler."""
    file, call = optimizer.file, optimizer.call
    targets = own_code.targets_of(file.parent(call) or call)
    if not targets:
        raise CannotEditError("under a GradScaler it could not resume from an earlier checkpoint")
    rewriter.insert_after(file, call, _STAY_FUSED.format(optimizer=file.code(targets[0])))


def _for_trainer(job: ScriptJob, made: MadeObject) -> Edit:
    settings = trainers.training_arguments(job)
    if settings is None or not made.value.classes[0].endswith(".AdamW"):
        raise CannotEditError("a library makes the optimizer")
    code = '"adamw_torch_fused"'

    def rewrite(rewriter: SourceRewriter) -> None:
        if _scales_loss(job) or rewriter.has("autocast:float16"):
            raise CannotEditError("in float16 it could not resume from an earlier checkpoint")
        settings.set(rewriter, "optim", code)

    location = own_code.location(settings.file, settings.call)
    words = settings.in_words("optim", code)
    is_on_gpu = job.gpu is not None
    return Edit(
        _NAME,
        _TITLE,
        _REASON,
        location,
        rewrite,
        _ANSWERS,
        is_worth_a_guess=is_on_gpu,
        in_words=words,
    )


def _scales_loss(job: ScriptJob) -> bool:
    """Whether the script or a library may use a GradScaler, with this command or another."""
    half = r"(--)?fp16|16-mixed"
    texts = own_code.search(job, cst.SimpleString, "fp16", "16-mixed")
    words = [*job.command, *(str(text.evaluated_value) for _, text in texts)]
    if any(re.fullmatch(half, part) for word in words for part in word.split("=")):
        return True
    has_run = any("_amp_" in name for name in job.operators)
    return has_run or own_code.first_use(job, "GradScaler", "fp16") is not None


def _may_resume(job: ScriptJob) -> bool:
    return own_code.first_use(job, "load_state_dict", "load_state", "ckpt_path") is not None
