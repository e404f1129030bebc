"""Compiling each repeated block in place. They share one graph, so that takes the least time."""

import textwrap
from collections.abc import Sequence

import libcst as cst

from compiletui.profiling.patching.edit import Rewrite
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.loop import WrittenStep
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.compiling.switches import CompileSwitch
from compiletui.profiling.patching.moves.compiling.writing import compile_arguments, compile_calls
from compiletui.profiling.patching.names import mention, unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.code import ValueKind

_NEEDS_PLAIN_BLOCKS = (
    r"\bDataParallel\b|\bdata_parallel\(|jit\.(trace|script)|\bexport\(|symbolic_trace"
)
"""A replica would run the original's compiled call, and a tracer raises in one."""


def compiling_blocks(
    job: ScriptJob, step: WrittenStep, model: OwnCall, losses: Sequence[OwnCall]
) -> Rewrite | None:
    assert model.seen.receiver is not None
    identity, file = model.seen.receiver.identity, step.loop_file
    classes = job.facts.blocks.get(str(identity))
    seen = job.variables(file, step.loop)
    names = [name for name, value in seen.items() if value.identity == identity]
    if not classes or not names or mention(job, _NEEDS_PLAIN_BLOCKS):
        return None
    name = min(names, key=lambda each: (each != model.file.code(model.node.func), len(each)))
    loop = _outermost_with(file, step.loop, name)
    if loop is None:
        return None
    arguments = compile_arguments(job)
    code = _compiling_loop(file, name, classes, arguments)

    def rewrite(rewriter: SourceRewriter) -> None:
        if job.gpu:
            rewriter.need_import(file, loop, "torch")
        rewriter.insert_before(file, loop, code)
        compile_calls(rewriter, losses, arguments)

    return rewrite


def compiling_trainers_blocks(job: ScriptJob) -> CompileSwitch | None:
    """Hugging Face's Trainer has a setting only for the whole model, which compiles far longer."""
    if job.has_replicas or mention(job, _NEEDS_PLAIN_BLOCKS):
        return None
    for file, call in own_code.calls_of(job, "train"):
        if not isinstance(call.func, cst.Attribute):
            continue
        trainer = job.value(file, call.func.value)
        classes = job.facts.blocks.get(str(trainer.identity)) if trainer else None
        if trainer and classes and trainer.kind != ValueKind.MODULE:
            return _before_training(job, file, call, file.code(call.func.value), classes)
    return None


def _before_training(
    job: ScriptJob, file: UserFile, call: cst.Call, trainer: str, classes: Sequence[str]
) -> CompileSwitch:
    # Where shapes vary, Dynamo would first compile a static graph that only one batch uses.
    arguments = compile_arguments(job, dynamic=job.shapes_vary)
    loop = _compiling_loop(file, f"{trainer}.model", classes, arguments)
    code = f"if {trainer}.args.n_gpu <= 1:  # DataParallel cannot copy a compiled module.\n"
    code += textwrap.indent(loop, "    ")

    def rewrite(rewriter: SourceRewriter) -> None:
        if job.gpu:
            rewriter.need_import(file, call, "torch")
        rewriter.insert_before(file, call, code)

    return CompileSwitch(file, call, rewrite)


def _compiling_loop(file: UserFile, model: str, classes: Sequence[str], arguments: str) -> str:
    block = unused_name(file, "submodule")
    listed = ", ".join(f'"{each}"' for each in classes)
    test = f"== {listed}" if len(classes) == 1 else f"in ({listed})"
    return textwrap.dedent(f"""\
        for {block} in {model}.modules():
            if type({block}).__name__ {test}:
                {block}.compile({arguments})""")


def _outermost_with(file: UserFile, loop: cst.CSTNode, name: str) -> cst.CSTNode | None:
    """The outermost loop of the function before which the name already holds the model."""
    found = None
    for node in file.around(loop):
        if isinstance(node, cst.FunctionDef):
            break
        if isinstance(node, cst.For | cst.While):
            targets = [each.target for each in file.find(cst.AssignTarget, node)]
            targets += [each.target for each in file.find(cst.For, node)]
            assigned = {n.value for each in targets for n in file.find(cst.Name, each)}
            if name.rpartition(".")[2] in assigned:
                break
            found = node
    return found
