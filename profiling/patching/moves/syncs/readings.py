"""The calls that read a value from the GPU in every step, and what counts as a plain number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves.syncs.sites import is_in_every_step
from compiletui.profiling.records.patches.code import SeenValue, ValueKind

_TO_THE_HOST = ("item", "tolist", "cpu", "numpy")
_GIVES_A_NUMBER = re.compile(r"(len|float|int)|.*\.(item|numel)")


@dataclass(frozen=True, eq=False)
class GpuReading:
    """Such as `loss.detach().cpu().item()`, whose `tensor` is `loss`."""

    file: UserFile
    node: cst.Call
    tensor: cst.BaseExpression
    seen: SeenValue
    methods: tuple[str, ...]
    """Those that follow the tensor, and last any `float` or `int` around them."""

    @property
    def kind(self) -> str | None:
        """`float` or `int`, or None if what it gives is no such number."""
        last = self.methods[-1]
        if last in ("float", "int") and (last == "float" or "int" in self.seen.dtype):
            return last
        if last == "item" or (last == "tolist" and not self.seen.shape):
            return next((kind for kind in ("float", "int") if kind in self.seen.dtype), None)
        return None

    def tensor_in(self, edited: cst.BaseExpression) -> cst.BaseExpression:
        """The tensor, in its node as other edits have left that."""
        for _ in self.methods:
            call = cst.ensure_type(edited, cst.Call)
            edited = call.func.value if isinstance(call.func, cst.Attribute) else call.args[0].value
        return _without_detach(edited)


def readings(job: ScriptJob) -> Iterator[GpuReading]:
    ran = {call.node: call for call in job.calls()}
    for call in ran.values():
        seen = call.seen.receiver
        is_reading = call.seen.callee.removeprefix("Tensor.") in _TO_THE_HOST
        if is_reading and seen and seen.device == "cuda" and call.seen.count >= job.facts.steps:
            found = _whole(call.file, call.node, seen)
            if found:
                yield found
    # Python reports no call of a class, so these are found by what their argument held.
    for file in dict.fromkeys(call.file for call in ran.values()):
        for node in filter(_is_cast, file.find(cst.Call)):
            tensor = _without_detach(node.args[0].value)
            seen = job.value(file, tensor)
            is_on_gpu = seen and seen.kind == ValueKind.TENSOR and seen.device == "cuda"
            if seen and is_on_gpu and is_in_every_step(job, file, node):
                yield GpuReading(file, node, tensor, seen, (file.code(node.func),))


def is_number(job: ScriptJob, file: UserFile, node: cst.CSTNode) -> bool:
    """Whether an expression is known to give one of Python's own numbers."""
    if isinstance(node, cst.Integer | cst.Float):
        return True
    if isinstance(node, cst.UnaryOperation):
        return is_number(job, file, node.expression)
    if isinstance(node, cst.BinaryOperation):
        return is_number(job, file, node.left) and is_number(job, file, node.right)
    if isinstance(node, cst.Subscript):
        is_one = m.matches(node.slice[0].slice, m.Index())
        return is_one and file.code(node.value).endswith((".shape", ".size()"))
    if isinstance(node, cst.Call):
        name = file.code(node.func)
        return bool(_GIVES_A_NUMBER.fullmatch(name) or (name.endswith(".size") and node.args))
    seen = job.value(file, node)
    return seen is not None and seen.kind == ValueKind.NUMBER


def _whole(file: UserFile, node: cst.Call, seen: SeenValue) -> GpuReading | None:
    """With the conversions that follow it. None if it is itself one of those."""
    if not isinstance(node.func, cst.Attribute) or _method(node.func.value) in _TO_THE_HOST:
        return None
    tensor, methods = _without_detach(node.func.value), [node.func.attr.value]
    if _method(tensor) in _TO_THE_HOST:
        return None
    while True:
        outer = file.ancestor(node, 2)
        if not isinstance(outer, cst.Call):
            break
        if _is_cast(outer):
            methods.append(file.code(outer.func))
        elif outer.func is file.parent(node) and _method(outer) in (*_TO_THE_HOST, "detach"):
            methods.append(_method(outer))
        else:
            break
        node = outer
    return GpuReading(file, node, tensor, seen, tuple(methods))


def _method(node: cst.CSTNode) -> str:
    """The name of a method that is called with no arguments."""
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute) and not node.args:
        return node.func.attr.value
    return ""


def _without_detach(node: cst.BaseExpression) -> cst.BaseExpression:
    if isinstance(node, cst.Call) and _method(node) == "detach":
        return cst.ensure_type(node.func, cst.Attribute).value
    return node


def _is_cast(call: cst.Call) -> bool:
    return m.matches(call, m.Call(m.Name("float") | m.Name("int"), [m.Arg()]))
