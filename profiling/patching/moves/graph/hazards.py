"""What a CUDA graph cannot hold. A replay repeats the GPU's work, and none of Python's.

Code that did not run in the watched steps may run later, so it is judged by its names.
"""

import ast
from collections.abc import Iterator, Sequence

from compiletui.profiling.patching.moves.graph.code import (
    RunningCode,
    last_name,
    root_name,
    simple_statements,
)
from compiletui.profiling.patching.moves.syncs.constants import copied_constants
from compiletui.profiling.records.patches.code import SeenCall, ValueKind

_WAITS = frozenset(
    ["item", "tolist", "cpu", "numpy", "nonzero", "unique", "masked_select", "synchronize"]
)
_CHANGES = frozenset(
    ["append", "extend", "insert", "add", "update", "pop", "remove", "clear", "setdefault"]
)
_CONTAINERS = ("list.", "dict.", "set.", "deque.", "OrderedDict.")
_ABOUT_A_TENSOR = frozenset(["size", "dim", "numel", "nelement", "stride", "element_size"])
_PYTHON_DRAWS = ("random.", "np.random.", "numpy.random.")
_REPEATABLE = (
    *_CONTAINERS,
    *("torch.", "Tensor.", "Size.", "tuple.", "str.", "math.", "builtins.", "contextlib."),
    *("collections.", "namedtuple", "einops.", "_operator.", "functools.", "_functools."),
)
_ACTS_ON_THE_HOST = (
    *("torch.cuda.memory.", "torch.random.", "torch.serialization.", "torch.distributed."),
    *("torch.optim.lr_scheduler.", "torch.utils.tensorboard.", "torch.utils.data."),
    "builtins.setattr",
)
_DECISIONS = (ast.If, ast.While, ast.IfExp, ast.Assert)
_LEFT_OUT = "which a replay would leave out"


def first_hazard(codes: Sequence[RunningCode]) -> str | None:
    """A clause that begins with its place. A function's goes before that of its call."""
    for code in reversed(codes):
        for node, is_usual in code.nodes():
            for hazard in _hazards(code, node, is_usual):
                return f"{code.where(node)} {hazard}"
    return None


def holds_tensor(code: RunningCode, node: ast.AST) -> bool:
    """Whether it depends on a tensor's values, and not just on its shape or on its being there."""
    match node:
        case ast.Attribute(owner, "data" | "grad" | "T"):
            return holds_tensor(code, owner)
        case ast.Name() | ast.Attribute():
            return code.kind(node) == ValueKind.TENSOR
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            return False
        case ast.Call(function):
            seen, name = code.seen(node), last_name(function)
            if not seen or name in _ABOUT_A_TENSOR or name.startswith("is_"):
                return False
            return seen.callee.startswith(("Tensor.", "torch.is", "torch.a", "torch._tensor."))
    return any(holds_tensor(code, child) for child in ast.iter_child_nodes(node))


def _hazards(code: RunningCode, node: ast.AST, is_usual: bool) -> Iterator[str]:
    if isinstance(node, ast.Call):
        yield from _of_call(code, node, is_usual)
    if isinstance(node, _DECISIONS) and holds_tensor(code, node.test):
        yield "waits for the GPU, to decide by a tensor's value"
    if is_usual and isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        yield from _of_assignment(code, node)
    if code.is_function:
        return
    value = code.value(node)
    is_assigned = isinstance(code.root, ast.Assign) and node in code.root.targets
    if value and value.kind == ValueKind.NUMBER and value.varies and not is_assigned:
        yield f"uses `{code.text(node)}`, a Python number that changes from step to step"
    if value and "numpy.ndarray" in value.classes:
        yield f"uses `{code.text(node)}`, a NumPy array, which a replay would not read again"
    if isinstance(node, ast.Delete) or last_name(node) in ("super", "locals"):
        yield "would mean something else inside a function"


def _of_call(code: RunningCode, call: ast.Call, is_usual: bool) -> Iterator[str]:
    seen, name, written = code.seen(call), last_name(call.func), ast.unparse(call.func)
    is_of_torch = not seen or seen.callee.startswith(("Tensor.", "torch."))
    converts = written in ("float", "int", "bool") and any(holds_tensor(code, a) for a in call.args)
    if (name in _WAITS and is_of_torch) or converts:
        yield f"waits for the GPU in `{name}()`"
    if written == "print":
        yield f"prints, {_LEFT_OUT}"
    if written.startswith(_PYTHON_DRAWS) or (seen and seen.draws_in_python):
        yield "draws a random number in Python, which a replay would not draw again"
    is_of_container = seen.callee.startswith(_CONTAINERS) if seen else name in ("append", "extend")
    if name in _CHANGES and is_of_container and root_name(call.func) not in code.made_here:
        yield f"calls `{written}`, {_LEFT_OUT}"
    if seen and is_usual:
        yield from _of_seen_call(code, call, seen)


def _of_seen_call(code: RunningCode, call: ast.Call, seen: SeenCall) -> Iterator[str]:
    written, receiver = ast.unparse(call.func), seen.receiver
    kind = receiver.kind if receiver else None
    if seen.draws_on_cpu:
        yield "draws a random number on the CPU, which a replay would not draw again"
    if seen.callee in ("torch.tensor", "torch.from_numpy", "Tensor.new_tensor"):
        yield "makes a tensor from values on the host"
    is_of_an_input = not code.is_function and moves_a_name(call)
    is_on_cpu = receiver and kind == ValueKind.TENSOR and receiver.device == "cpu"
    if is_on_cpu and not is_of_an_input and not _will_be_made_on_gpu(code, seen):
        yield "works on a tensor that is on the CPU"
    is_own = any(seen.site in each.entered_from for each in code.job.facts.functions)
    is_repeatable = (
        is_own
        or not seen.callee
        or seen.callee.startswith(_REPEATABLE)
        or seen.callee.endswith(".__init__")
        or kind in (ValueKind.TENSOR, ValueKind.MODULE)
    )
    takes_next = written == "next" and not isinstance(call.args[0], ast.Call)
    # A scheduler puts a wrapper of its own around the optimizer's `step`.
    is_on_host = seen.callee.startswith(_ACTS_ON_THE_HOST) and not seen.callee.endswith(".wrapper")
    if takes_next or is_on_host or not is_repeatable:
        yield f"calls `{written}`, {_LEFT_OUT}"


def _will_be_made_on_gpu(code: RunningCode, seen: SeenCall) -> bool:
    """The graph needs the edit that does so."""
    return any(copy.seen is seen for copy in copied_constants(code.job))


def moves_a_name(call: ast.AST) -> bool:
    """As `x.to(device)` does. That can be done before the graph."""
    match call:
        case ast.Call(ast.Attribute(ast.Name(), "to" | "cuda")):
            return True
    return False


def _of_assignment(
    code: RunningCode, node: ast.Assign | ast.AugAssign | ast.AnnAssign
) -> Iterator[str]:
    if getattr(code.root, "name", "") == "__init__":
        return
    for target in ast.walk(node):
        is_stored = isinstance(getattr(target, "ctx", None), ast.Store)
        if is_stored and not _is_repeated(code, target, isinstance(node, ast.AugAssign)):
            yield f"sets `{code.text(target)}`, {_LEFT_OUT}"


def kept_results(code: RunningCode) -> list[ast.Attribute]:
    """The attributes, such as `self.loss`, in which one of the step's statements always keeps a
    tensor. The graph can return those, as it does variables."""
    found = []
    for statement in simple_statements(code.root):
        if not isinstance(statement, ast.Assign):
            continue
        for target in statement.targets:
            found += target.elts if isinstance(target, ast.Tuple) else [target]
    return [
        node
        for node in found
        if isinstance(node, ast.Attribute) and code.kind(node) == ValueKind.TENSOR
        if code.kind(node.value) == ValueKind.OTHER
    ]


def _is_repeated(code: RunningCode, target: ast.AST, is_in_place: bool) -> bool:
    """Whether the assignment writes to a tensor's memory, or to what ends with the step."""
    match target:
        case ast.Name(name):
            return not code.is_function or name in code.made_here
        case ast.Attribute(attr="grad" | "requires_grad"):
            return True
        case ast.Attribute() if target in kept_results(code):
            return True
        case ast.Attribute(owner, name):
            is_of_module = code.kind(owner) == ValueKind.MODULE
            return is_in_place and (name == "data" or (is_of_module and holds_tensor(code, target)))
        case ast.Subscript(owner):
            return root_name(owner) in code.made_here or holds_tensor(code, owner)
    return True
