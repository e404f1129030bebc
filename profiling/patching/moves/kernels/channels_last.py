"""Giving the model its images with the channels innermost.

A convolution follows its input's layout, so the weights keep theirs. Were they converted, the
optimizer's state would be too. A fused optimizer fails on a checkpoint in the other layout, and
safetensors does not save it.
"""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.code import SeenValue, ValueKind
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE, _ANSWERS = "channels-last", "channels_last", ("layout-copies",)


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    if not any("convolution" in name for name in job.operators):
        return
    if any(call.file.code(call.node).count("channels_last") for call in job.calls()):
        return
    given = [(call, image) for call in job.calls() for image in _images(call)]
    sites = {call.seen.site for call, _ in given}
    given = [(call, image) for call, image in given if sites.isdisjoint(call.seen.callers)]
    if not given:
        return
    location = own_code.location(given[0][0].file, given[0][0].node)
    views = _views(job)
    for file, view in views:
        if _is_written_through(file, view):
            reason = f"{file.where(view)} writes through a view, which would become a copy"
            yield Refusal(_NAME, _TITLE, reason, location, _ANSWERS)
            return

    def rewrite(rewriter: SourceRewriter) -> None:
        for call, image in given:
            rewriter.need_import(call.file, call.node, "torch")
            rewriter.replace(call.file, image, _converted)
        for file, view in views:
            rewriter.replace(file, view, _as_reshape)

    yield Edit(
        _NAME,
        _TITLE,
        "Convolutions are faster with the channels innermost. The weights keep their layout.",
        location,
        rewrite,
        _ANSWERS,
        is_worth_a_guess=True,
        changes_draws=any("dropout" in name for name in job.operators),
    )


def _images(call: OwnCall) -> Iterator[cst.BaseExpression]:
    """The batches of images that a module with weights is given."""
    if call.seen.receiver is None or not call.seen.receiver.device:
        return
    for key, value in call.seen.inputs.items():
        given = calls.argument(call.node, key, int(key) if key.isdigit() else None)
        if given and _is_image(value) and "float" in value.dtype and not value.requires_grad:
            yield given.value


def _is_image(value: SeenValue | None) -> bool:
    """With one pixel, both layouts are the same."""
    if value is None or value.kind != ValueKind.TENSOR:
        return False
    return len(value.shape) == 4 and value.shape[2:] != (1, 1)


def _views(job: ScriptJob) -> list[tuple[UserFile, cst.Call]]:
    """Those that the new layout could break: of images, also on a branch that was not taken."""
    ran = {call.node: call for call in job.calls()}
    found = []
    for file, view in own_code.calls_of(job, "view", "view_as"):
        if view in ran:
            if _is_image(ran[view].seen.receiver):
                found.append((file, view))
            continue
        function = file.nearest(cst.FunctionDef, view)
        is_forward = function is not None and function.name.value == "forward"
        variables = job.variables(file, view)
        if (is_forward and variables) or _is_image(variables.get(own_code.chain(view)[0])):
            found.append((file, view))
    return [(file, view) for file, view in found if not _views_as_dtype(file, view)]


def _views_as_dtype(file: UserFile, view: cst.Call) -> bool:
    if calls.argument(view, "dtype"):
        return True
    names = (own_code.chain(each.value) for each in view.args if type(each.value) is cst.Attribute)
    return any(each[0] == "torch" or each[-1] == "dtype" for each in names)


def _is_written_through(file: UserFile, view: cst.Call) -> bool:
    parent = file.parent(view)
    is_in_place = isinstance(parent, cst.Attribute) and parent.attr.value.endswith("_")
    return is_in_place or file.nearest(cst.AssignTarget, view) is not None


def _converted(image: cst.BaseExpression) -> cst.BaseExpression:
    call = cst.Call(cst.Attribute(calls.as_operand(image), cst.Name("to")))
    return calls.with_argument(call, "memory_format", "torch.channels_last")


def _as_reshape(view: cst.Call) -> cst.Call:
    name = own_code.last_name(view).replace("view", "reshape")
    return view.with_deep_changes(view.func, attr=cst.Name(name))
