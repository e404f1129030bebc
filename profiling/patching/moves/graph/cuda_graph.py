"""Replaying the whole step as one CUDA graph: forward and backward pass, clipping and update."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.flow import plain_trees
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.loop import WrittenStep, find_step
from compiletui.profiling.patching.moves.graph import optimizers
from compiletui.profiling.patching.moves.graph.arguments import arguments_of
from compiletui.profiling.patching.moves.graph.cut import GraphCut, cut_graph
from compiletui.profiling.patching.moves.graph.writing import write_graph
from compiletui.profiling.patching.names import mention
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.patches.code import SeenValue, ValueKind
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "cuda-graph", "the step as one CUDA graph", ("host-bound",)
_REASON = (
    "The GPU waits for Python to launch each kernel. A CUDA graph launches a whole step at once, "
    "and is captured again whenever the shapes, the settings or the modules change."
)
_NEEDS = ("metrics-on-gpu", "constants-on-gpu", "attention", "no-anomaly-detection")
_FUSED = "fused-optimizer"
_HOOKS = r"\.register_(?!\w*state_dict)\w*hook\(|wandb\.watch\("
_OWN_GRAPHS = r"CUDAGraph\(|make_graphed_callables|reduce-overhead|max-autotune['\"]"


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    if not job.gpu:
        return
    location = SourceLocation()
    try:
        step = find_step(job)
        location = step.location
        yield _edit(step)
    except CannotEditError as error:
        yield Refusal(_NAME, _TITLE, str(error), location, _ANSWERS)


def _edit(step: WrittenStep) -> Edit:
    _refuse(_obstacles_in_job(step))
    _refuse(optimizers.obstacles(step))
    cut = cut_graph(step)
    arguments = arguments_of(cut)
    _refuse(optimizers.obstacles_in_graph(cut, arguments.state))
    _refuse(_obstacles_around(cut, arguments.state))
    why_fused, is_unfused = optimizers.why_fused(step), bool(optimizers.unfused(step.job))

    def rewrite(rewriter: SourceRewriter) -> None:
        if step.job.facts.settings["anomaly"] and not rewriter.has("no-anomaly-detection"):
            raise CannotEditError("anomaly detection waits for the GPU in each backward pass")
        if why_fused and not rewriter.has(_FUSED):
            raise CannotEditError(why_fused)
        if is_unfused and rewriter.has("autocast:float16") and not rewriter.has(_FUSED):
            raise CannotEditError("a GradScaler waits for the GPU unless the optimizer is fused")
        write_graph(rewriter, cut, arguments)

    needs = (*_NEEDS, _FUSED) if why_fused else _NEEDS
    return Edit(
        _NAME, _TITLE, _REASON, step.location, rewrite, _ANSWERS, needs=needs, captures_graph=True
    )


def _refuse(obstacles: Iterable[str]) -> None:
    for obstacle in obstacles:
        raise CannotEditError(obstacle)


def _obstacles_in_job(step: WrittenStep) -> Iterator[str]:
    job = step.job
    models = (call.seen.receiver for call in step.models if call.seen.receiver)
    classes = (name for model in models for name in model.classes if name.startswith("torch."))
    if job.ranks > 1 or any(".distributed." in name for name in classes):
        yield "the job is distributed, and every rank would have to capture at the same step"
    if job.has_replicas:
        yield "DataParallel runs the step on several GPUs, from several threads"
    if job.gpu and 2 * job.facts.room.gpu_peak_bytes > job.gpu.memory_bytes:
        yield "the job takes over half of the GPU's memory, and a graph would keep that for itself"
    place = mention(job, _OWN_GRAPHS)
    if place:
        yield f"{place} may already use CUDA graphs"
    place = mention(job, _HOOKS)
    if place:
        yield f"{place} registers a hook, which a replay would not call"


def _obstacles_around(cut: GraphCut, state: dict[str, SeenValue]) -> Iterator[str]:
    step, first = cut.step, cut.codes[0]
    has_own_block = any(isinstance(code.root, ast.With) for code in cut.codes)
    if not has_own_block and any(call.seen.under_autocast for call in step.optimizer_steps):
        yield "autocast stays on between steps, so a graph would keep old copies of the weights"
    kinds = (ValueKind.MODULE, ValueKind.TENSOR)
    watched = {value.identity for value in state.values() if value.kind in kinds}
    outside = [statement for statement in step.statements if statement not in cut.inside]
    for tree in (tree for each in outside for tree in plain_trees(step.file, [each])):
        for node, is_usual in replace(first, root=tree).nodes():
            if is_usual and isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                values = filter(None, (first.value(node), first.value(node.value)))
                if any(value.identity in watched for value in values):
                    yield f"{first.where(node)} sets `{first.text(node)}` anew in each step"
