"""A GradScaler, without which small gradients vanish in float16.

Checkpoints do not hold its scale, so they stay as they were. A resumed job finds it in a few steps.
"""

import libcst as cst

from compiletui.profiling.patching.edit import Rewrite
from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.loop import WrittenStep
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter


def plan(step: WrittenStep) -> Rewrite:
    """Raises unless the step has one plain backward pass, and one plain step of an optimizer."""
    _require_plain_step(step)
    file, (backward,), (update,) = step.file, step.backwards, step.optimizer_steps
    scaler = unused_name(file, "scaler")
    optimizer = file.code(cst.ensure_type(update.node.func, cst.Attribute).value)
    loss = cst.ensure_type(backward.node.func, cst.Attribute).value
    # One scaler serves all epochs, so it is made at the top level.
    top = file.top_level(step.holder)
    gap = "\n\n" if isinstance(top, cst.FunctionDef | cst.ClassDef) else ""

    def scaled(old: cst.BaseExpression) -> cst.BaseExpression:
        plain = old.with_changes(lpar=(), rpar=())
        return cst.Call(cst.parse_expression(f"{scaler}.scale"), [cst.Arg(plain)])

    def rewrite(rewriter: SourceRewriter) -> None:
        rewriter.need_import(file, top, "torch")
        rewriter.insert_before(file, top, f"\n{gap}{scaler} = torch.amp.GradScaler()")
        rewriter.replace(file, loss, scaled)
        for clipping in step.clippings[:1]:
            rewriter.insert_before(file, clipping.node, f"{scaler}.unscale_({optimizer})")
        stepped = cst.parse_expression(f"{scaler}.step({optimizer})")
        rewriter.replace(file, update.node, lambda old: stepped)
        rewriter.insert_after(file, update.node, f"{scaler}.update()")

    return rewrite


def _require_plain_step(step: WrittenStep) -> None:
    job, file = step.job, step.file
    if len(step.backwards) != 1 or len(step.optimizer_steps) != 1:
        raise CannotEditError("a GradScaler needs one backward pass and one optimizer in the step")
    (backward,), (update,) = step.backwards, step.optimizer_steps
    for call in (backward, update):
        if call.file is not file or call.node.args or type(call.node.func) is not cst.Attribute:
            raise CannotEditError(f"a GradScaler cannot be put around {call.file.where(call.node)}")
    ran = {call.node for call in (backward, update, *step.clippings)}
    for node in file.nodes(step.holder):
        name = own_code.last_name(node) if isinstance(node, cst.Attribute | cst.Call) else ""
        is_other_call = isinstance(node, cst.Call) and node not in ran
        if name == "grad" or (is_other_call and name.startswith(("backward", "clip_grad"))):
            raise CannotEditError(f"{file.where(node)} would meet gradients that are scaled")
    for call in step.clippings:
        if call.file is not file or call.seen.count != update.seen.count:
            where = call.file.where(call.node)
            raise CannotEditError(f"{where} clips gradients that cannot be unscaled there")
    for other, text in own_code.search(job, cst.SimpleString, "CUDA_VISIBLE_DEVICES"):
        if "CUDA_VISIBLE_DEVICES" in text.value and other.nearest(cst.FunctionDef, text):
            raise CannotEditError(f"a GradScaler would start CUDA before {other.where(text)}")
