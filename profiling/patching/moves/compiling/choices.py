"""The ways to compile a script, the likeliest best first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import libcst as cst

from compiletui.profiling.backends import BackendSpec, ScopeName
from compiletui.profiling.patching.edit import Edit, Rewrite
from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.loop import (
    LibraryLoopError,
    WrittenStep,
    called_name,
    calls_module,
    find_step,
)
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.compiling import switches
from compiletui.profiling.patching.moves.compiling.blocks import (
    compiling_blocks,
    compiling_trainers_blocks,
)
from compiletui.profiling.patching.moves.compiling.forward import ForwardRun, find_run
from compiletui.profiling.patching.moves.compiling.writing import compile_arguments, compile_calls
from compiletui.profiling.patching.names import mention
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.search import Refusal

_REPLAYED, _AUTOTUNED = "reduce-overhead", "max-autotune-no-cudagraphs"
_DROPOUT = re.compile(r"native_dropout|fused_dropout|bernoulli")
_DRAW = re.compile(r"rand(n|int|perm)?(_like)?|normal_?|uniform_|multinomial|r?sample")
_DESCRIPTIONS = {
    "setting": ("compiling turned on", "The script can already compile, but that was off."),
    "blocks": (
        "the repeated blocks compiled",
        "The blocks have one shape, so they share one compiled graph, which is soon ready. "
        "Evaluation and sampling compile them again for each new shape, up to Dynamo's limit.",
    ),
    "model-and-loss": (
        "the model and its loss compiled",
        "One graph fuses the kernels of both. Evaluation and checkpoints use the model as before.",
    ),
    "model": (
        "the model compiled",
        "This call's kernels are fused. Evaluation and checkpoints use the model as before.",
    ),
    _REPLAYED: (
        "the model compiled, with CUDA graphs",
        "The forward and the backward pass are each replayed with one launch.",
    ),
    "autotune": (
        "the model compiled and autotuned",
        "The compiler times several kernels for each matmul and convolution, which takes longer.",
    ),
}


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    try:
        yield from _edits(job)
    except CannotEditError as error:
        yield Refusal("compile", "the model compiled", str(error), answers=("compile",))


def _edits(job: ScriptJob) -> Iterator[Edit]:
    can_tune = job.gpu is not None and job.compiler == "inductor"
    if job.compiles_itself:
        switch = switches.own_mode(job, _AUTOTUNED) if can_tune else None
        if switch:
            yield _edit(job, "autotune", switch.file, switch.node, switch.rewrite, _AUTOTUNED)
        return
    place = mention(job, r"create_graph\s*=\s*True")
    if place:
        raise CannotEditError(f"{place} differentiates a gradient, which compiled code cannot")
    in_trainer = compiling_trainers_blocks(job)
    if in_trainer:
        yield _edit(job, "blocks", in_trainer.file, in_trainer.node, in_trainer.rewrite)
    switch = switches.trainer_setting(job) or switches.flag(job)
    if switch:
        edit = _edit(job, "setting", switch.file, switch.node, switch.rewrite)
        yield replace(edit, in_words=switch.in_words)
    if switch or in_trainer:
        return
    path = _training_path(job)
    file, node = path.models[0].file, path.models[0].node
    if path.step and len(path.models) == 1:
        losses = [call for call in path.step.losses if call.seen.has_grad]
        blocks = compiling_blocks(job, path.step, path.models[0], losses)
        if blocks:
            yield _edit(job, "blocks", file, node, blocks)
    if path.run and len(path.run.written) > 1:
        yield _edit(job, "model-and-loss", file, node, path.compiled())
        yield _edit(job, "model", file, node, replace(path, run=None).compiled())
    else:
        yield _edit(job, "model", file, node, path.compiled())
    if can_tune and path.can_be_replayed:
        yield _edit(job, _REPLAYED, file, node, path.compiled(_REPLAYED), _REPLAYED)
    if can_tune:
        yield _edit(job, "autotune", file, node, path.compiled(_AUTOTUNED), _AUTOTUNED)


@dataclass(frozen=True)
class _TrainingPath:
    job: ScriptJob
    step: WrittenStep | None
    """None if a library has the loop."""
    models: list[OwnCall]
    run: ForwardRun | None

    @property
    def can_be_replayed(self) -> bool:
        """A replay overwrites its results, and the gradients that the last one left."""
        step, steps = self.step, self.job.facts.steps
        if not step or not self.run or self.job.shapes_vary or not step.zero_grads:
            return False
        once = [*self.models, *step.backwards, *step.zero_grads]
        if any(call.seen.count != steps for call in once):
            return False
        keeps_gradients = any("False" in call.file.code(call.node) for call in step.zero_grads)
        return self.run.gives_tensors(self.job) and not keeps_gradients

    def compiled(self, mode: str | None = None) -> Rewrite:
        def rewrite(rewriter: SourceRewriter) -> None:
            if mode == _REPLAYED and rewriter.has("cuda-graph"):
                raise CannotEditError("one CUDA graph cannot be captured inside another")
            arguments = compile_arguments(self.job, mode)
            if self.run:
                self.run.extract(rewriter, arguments, clones=mode == _REPLAYED)
            else:
                compile_calls(rewriter, self.models, arguments)

        return rewrite


def _training_path(job: ScriptJob) -> _TrainingPath:
    if job.has_replicas:
        raise CannotEditError("DataParallel runs the model in threads, which would stay eager")
    try:
        step: WrittenStep | None = find_step(job)
    except LibraryLoopError:
        step = None
        if not _in_training_step(job):
            raise
    models = step.models if step else _in_training_step(job)
    models = [call for call in models if call.seen.receiver and call.seen.receiver.device]
    if not models:
        raise CannotEditError("your own code calls no module that has weights")
    run = None
    if len(models) == 1 and job.trains:
        is_beside_backward = step is not None and models[0].seen.callers == step.callers
        name = step.loss_name if step and is_beside_backward else None
        run = find_run(job, models[0], name or "loss")
    return _TrainingPath(job, step, models, run)


def _in_training_step(job: ScriptJob) -> list[OwnCall]:
    """The outermost calls of modules under Lightning's `training_step`."""
    calls = [call for call in job.calls() if calls_module(call)]
    sites, found = {call.seen.site for call in calls}, []
    for call in calls:
        for site in (call.seen.site, *call.seen.callers):
            file = job.file(site.file)
            function = file.nearest(cst.FunctionDef, file.call_at(site) or file.module)
            if function and function.name.value == "training_step":
                if sites.isdisjoint(call.seen.callers):
                    found.append(call)
                break
    return found


def _edit(
    job: ScriptJob,
    name: str,
    file: UserFile,
    node: cst.CSTNode,
    rewrite: Rewrite,
    mode: str | None = None,
) -> Edit:
    backend = BackendSpec(mode or job.compiler)
    if name == "blocks":
        backend = backend.with_option("scope", ScopeName.BLOCKS_AND_LOSS.value)
    return Edit(
        f"compile:{name}",
        *_DESCRIPTIONS[name],
        own_code.location(file, node),
        rewrite,
        answers=("compile", "host-bound") if mode == _REPLAYED else ("compile",),
        is_worth_a_guess=True,
        needs=("no-data-parallel", "attention"),  # Each takes away a graph break.
        comes_after=("cuda-graph",) if mode == _REPLAYED else (),
        backend=backend,
        changes_draws=_model_draws(job),
    )


def _model_draws(job: ScriptJob) -> bool:
    """Inductor has a generator of its own."""
    if any(map(_DROPOUT.search, job.operators)):
        return True
    modules = {call.seen.site for call in job.calls() if calls_module(call)}
    inside = (call for call in job.calls() if not modules.isdisjoint(call.seen.callers))
    return any(_DRAW.fullmatch(called_name(call)) for call in inside)
