"""Compiling each repeated block in place. They share one graph, so that takes the least time."""

from collections.abc import Sequence

import libcst as cst

from compiletui.profiling.patching.edit import Rewrite
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.loop import WrittenStep
from compiletui.profiling.patching.moves.compiling.writing import compile_arguments, compile_calls
from compiletui.profiling.patching.names import mention, unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter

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
    block, arguments = unused_name(file, "submodule"), compile_arguments(job)
    listed = ", ".join(f'"{each}"' for each in classes)
    test = f"== {listed}" if len(classes) == 1 else f"in ({listed})"
    code = f"""
        for {block} in {name}.modules():
            if type({block}).__name__ {test}:
                {block}.compile({arguments})"""

    def rewrite(rewriter: SourceRewriter) -> None:
        if job.gpu:
            rewriter.need_import(file, loop, "torch")
        rewriter.insert_before(file, loop, code)
        compile_calls(rewriter, losses, arguments)

    return rewrite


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
