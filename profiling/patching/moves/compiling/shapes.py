"""Keeping the graph that was timed, when a batch of another shape comes.

By default Dynamo compiles again for an epoch's short last batch, with dynamic shapes, and from then
on runs the full batches with that graph too. With `dynamic=False` each shape keeps its own. Where
the patch can tell the short batch from the others, it runs it eagerly, which saves that compile.
"""

import re
from collections.abc import Collection

import libcst as cst

from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.loop import calls_module
from compiletui.profiling.records.patches.code import ValueKind

_SIZED_BY_VALUES = re.compile(r"aten::_?(nonzero|masked_select|unique|repeat_interleave|bincount)")


def has_static_shapes(job: ScriptJob) -> bool:
    """Whether all steps give the models the same sizes and numbers, so that one graph serves."""
    if job.shapes_vary or any(map(_SIZED_BY_VALUES.match, job.operators)):
        return False
    modules = [call for call in job.calls() if calls_module(call)]
    sites = {call.seen.site for call in modules}
    outermost = [call for call in modules if sites.isdisjoint(call.seen.callers)]
    values = [job.value(call.file, each.value) for call in outermost for each in call.node.args]
    return not any(value and value.varies for value in values)


def full_batch_test(job: ScriptJob, model: OwnCall, names: Collection[str]) -> str | None:
    """Code that is true for a full batch. `names` are those that are set before the model's call.

    None if no batch will be short, or if the loader or the batch has no name there.
    """
    if job.shapes_vary:
        return None
    sizes = {
        made.value.identity: made.settings.get("batch_size")
        for made in job.facts.made
        if made.is_used and not made.settings.get("drop_last")
    }
    variables = job.variables(model.file, model.node)
    for loader in sorted(variables, key=len):
        size = sizes.get(variables[loader].identity)
        if variables[loader].kind != ValueKind.LOADER or not size or size == 1:
            continue
        for position, argument in enumerate(model.node.args):
            key = argument.keyword.value if argument.keyword else str(position)
            value, batch = model.seen.inputs.get(key), argument.value
            has_name = isinstance(batch, cst.Name) and batch.value in names and not argument.star
            if has_name and value and value.shape[:1] == (size,):
                # With other flags, the script may have wrapped its loader.
                return f'len({model.file.code(batch)}) == getattr({loader}, "batch_size", None)'
    return None
