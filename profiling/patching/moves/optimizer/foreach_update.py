"""An update that is written as a loop over the weights, as one call for all of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.flow import flow_of
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.loop import find_step
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter, Statements, statements
from compiletui.profiling.records.patches.code import ValueKind
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE = "foreach-update", "the update as one foreach call"
_ANSWERS = ("slow-optimizer", "host-bound")
_METHODS = {"add_": "add_", "sub_": "sub_", cst.AddAssign: "add_", cst.SubtractAssign: "sub_"}


@dataclass(frozen=True)
class _Update:
    """Such as `p.data.add_(p.grad, alpha=-lr)`."""

    method: str
    weight: cst.BaseExpression
    gradient: cst.BaseExpression
    factor: cst.BaseExpression


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    try:
        step = find_step(job)
    except CannotEditError:
        return
    file, loops = step.file, step.updates_by_hand
    if not loops:
        return
    location = own_code.location(file, loops[0])
    try:
        codes = {loop: _as_foreach(job, file, loop) for loop in loops}
    except CannotEditError as error:
        yield Refusal(_NAME, _TITLE, str(error), location, _ANSWERS)
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        for loop, code in codes.items():
            rewriter.need_import(file, loop, "torch")
            _replace_loop(rewriter, file, loop, code)

    reason = "One call updates all the weights, where the loop launched a kernel for each."
    yield Edit(_NAME, _TITLE, reason, location, rewrite, _ANSWERS, is_worth_a_guess=True)


def _replace_loop(rewriter: SourceRewriter, file: UserFile, loop: cst.For, code: str) -> None:
    def change(old: Statements) -> Iterator[cst.BaseStatement]:
        for statement in old:
            if isinstance(statement, cst.For):
                first, *others = statements(code)
                yield from (first.with_changes(leading_lines=statement.leading_lines), *others)
            else:
                yield statement

    rewriter.wrap(file, loop, loop, lambda old: list(change(old)))


def _as_foreach(job: ScriptJob, file: UserFile, loop: cst.For) -> str:
    other = CannotEditError(f"{file.where(loop)} does more than add a multiple of each gradient")
    if not isinstance(loop.target, cst.Name) or loop.orelse:
        raise other
    name, body, test = loop.target.value, own_code.small_statements(loop.body), ""
    if name in flow_of(file, [loop]).leaves:
        raise CannotEditError(f"`{name}` is used after the loop at {file.where(loop)}")
    if len(body) == 1 and isinstance(body[0], cst.If) and not body[0].orelse:
        test, body = file.code(body[0].test), own_code.small_statements(body[0].body)
    if test not in ("", f"{name}.grad is not None", f"{name}.requires_grad"):
        raise other
    first, *rest = body
    update = _read_update(first)
    weights, gradients = (name, f"{name}.data"), (f"{name}.grad", f"{name}.grad.data")
    zeroes = [file.code(node) for node in rest]
    if not update or zeroes not in ([], *([f"{each}.zero_()"] for each in gradients)):
        raise other
    weight, gradient = file.code(update.weight), file.code(update.gradient)
    if weight not in weights or gradient not in gradients:
        raise other
    _require_number(job, file, update.factor, name)
    chosen, source = unused_name(file, "weights"), file.code(loop.iter)
    listed = f"[{name} for {name} in {source} if {test}]" if test else f"list({source})"
    targets = chosen if weight == name else f"[{weight} for {name} in {chosen}]"
    changes = f"[{gradient} for {name} in {chosen}]"
    lines = [
        f"{chosen} = {listed}",
        f"torch._foreach_{update.method}({targets}, {changes}, alpha={file.code(update.factor)})",
    ]
    if zeroes:
        lines.append(f"torch._foreach_zero_({changes})")
    return "\n".join(lines)


def _read_update(statement: cst.CSTNode) -> _Update | None:
    if isinstance(statement, cst.AugAssign) and type(statement.operator) in _METHODS:
        return _of_product(_METHODS[type(statement.operator)], statement.target, statement.value)
    call = statement.value if isinstance(statement, cst.Expr) else None
    if not isinstance(call, cst.Call) or not isinstance(call.func, cst.Attribute):
        return None
    method, weight = call.func.attr.value, call.func.value
    if method not in _METHODS or len(call.args) not in (1, 2):
        return None
    if len(call.args) == 1:
        return _of_product(method, weight, call.args[0].value)
    first, second = (each.value for each in call.args)
    if calls.argument(call, "alpha"):
        return _Update(method, weight, first, second)
    return _Update(method, weight, second, first)  # The older signature has the factor first.


def _of_product(method: str, weight: cst.BaseExpression, change: cst.CSTNode) -> _Update | None:
    if not isinstance(change, cst.BinaryOperation) or not isinstance(change.operator, cst.Multiply):
        return None
    if "grad" in own_code.chain(change.left):
        return _Update(method, weight, change.left, change.right)
    return _Update(method, weight, change.right, change.left)


def _require_number(job: ScriptJob, file: UserFile, factor: cst.CSTNode, weight: str) -> None:
    names = file.find(cst.Name, factor)
    values = [job.value(file, each) for each in (*names, *file.find(cst.Attribute, factor))]
    has_tensor = any(value and value.kind == ValueKind.TENSOR for value in values)
    if has_tensor or file.find(cst.Call, factor) or weight in (each.value for each in names):
        raise CannotEditError(f"`{file.code(factor)}` may not be one number for all the weights")
