"""Telling an epoch's short last batch from the full ones, so that it can run eagerly.

Dynamo would compile again for it, with dynamic shapes. That takes longer than the first compile,
and the full batches would from then on run the dynamic graph, which is not the one that was timed.
"""

from collections.abc import Collection

import libcst as cst

from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.records.patches.code import ValueKind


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
