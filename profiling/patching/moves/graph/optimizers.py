"""What an optimizer, its schedule and its GradScaler must be like to run in a graph."""

import ast
from collections.abc import Iterator

from compiletui.profiling.patching.flow import plain_trees, tree_of
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.loop import WrittenStep, called_name, owner_of
from compiletui.profiling.patching.moves.graph import helper
from compiletui.profiling.patching.moves.graph.code import last_name
from compiletui.profiling.patching.moves.graph.cut import GraphCut, is_scaler
from compiletui.profiling.patching.names import mention
from compiletui.profiling.records.patches.code import MadeObject, SeenValue, ValueKind


def obstacles(step: WrittenStep) -> Iterator[str]:
    job = step.job
    for made in job.optimizers:
        module, _, name = made.value.classes[0].rpartition(".")
        if not module.startswith("torch.optim.") or name not in helper.OPTIMIZERS:
            yield f"{name} may keep numbers on the host, which a replay would not update"
    for call in step.optimizer_steps:
        statement = step.statement_of(call)
        is_in_branch = statement and isinstance(plain_trees(step.file, [statement])[0], ast.If)
        is_rarer = any(each.seen.count > call.seen.count for each in step.backwards)
        if is_in_branch and is_rarer:
            yield f"{_where(call)} updates in only some turns of the loop, unlike a graph"
    for call, scheduler in _scheduler_steps(job):
        is_cyclic = scheduler.classes[0].endswith((".OneCycleLR", ".CyclicLR"))
        if is_cyclic and not mention(job, r"cycle_momentum\s*=\s*False"):
            yield f"{_where(call)} changes the momentum in each step"


def obstacles_in_graph(cut: GraphCut, state: dict[str, SeenValue]) -> Iterator[str]:
    step, named = cut.step, {value.identity for value in state.values()}
    if any(made.value.identity not in named for made in step.job.optimizers):
        yield f"an optimizer has no name of its own at {step.file.where(cut.run[0])}"
    for code in cut.codes:
        for node in ast.walk(code.root):
            is_scheduler = code.kind(node) == ValueKind.SCHEDULER
            if is_scheduler or last_name(node) in ("param_groups", "state_dict"):
                yield f"{code.where(node)} uses the optimizer's settings in the middle of the step"


def why_fused(step: WrittenStep) -> str | None:
    """The reason, if the graph needs a fused optimizer that the script does not have."""
    for call in step.optimizer_steps:
        if unfused(step.job) and is_scaler(owner_of(step.job, call)):
            return f"{_where(call)} waits for the GPU unless the optimizer is fused"
    if all("amsgrad" in made.settings for made in unfused(step.job)):
        return None
    for where in _changes_of_rate(step.job):
        return f"{where} sets the learning rate in each step, which needs Adam or a fused optimizer"
    return None


def unfused(job: ScriptJob) -> list[MadeObject]:
    return [made for made in job.optimizers if not made.settings.get("fused")]


def _scheduler_steps(job: ScriptJob) -> Iterator[tuple[OwnCall, SeenValue]]:
    """Those of most steps, also in the function that calls the step."""
    for call in job.calls():
        if called_name(call) != "step" or not job.is_usual(call.seen.count):
            continue
        owner = owner_of(job, call)
        if owner and owner.kind == ValueKind.SCHEDULER:
            yield call, owner


def _changes_of_rate(job: ScriptJob) -> Iterator[str]:
    yield from (_where(call) for call, _ in _scheduler_steps(job))
    for path in job.facts.lines:
        file = job.file(path)
        for node in ast.walk(tree_of(file)):
            match node:
                case ast.Subscript(_, ast.Constant("lr"), ast.Store()):
                    if job.is_usual(job.times_run(file, node.lineno)):
                        yield f"{file.path.name}:{node.lineno}"


def _where(call: OwnCall) -> str:
    return call.file.where(call.node)
