"""Making a tensor before the graph, when the step makes it on the host halfway through.

    noise = torch.randn(n, 64).to(device)        noise = new_noise        in the graph

The right side becomes one more input. Such inputs are made in the order in which the step made
them, so each gets the random numbers that it got before.
"""

import ast
from collections.abc import Collection, Sequence

from compiletui.profiling.patching.moves.graph.code import RunningCode, root_name
from compiletui.profiling.patching.moves.graph.hazards import first_hazard
from compiletui.profiling.records.patches.code import ValueKind

_ABOUT_A_TENSOR = frozenset(["shape", "size", "device", "dtype"])


def early_input(codes: Sequence[RunningCode], assigned: Collection[str]) -> tuple[str, str] | None:
    """The name and the right side, if the statement must and can run before the graph.

    `codes` are all that it runs, and `assigned` the names that the graph may assign before it.
    """
    match codes:
        case [RunningCode(root=ast.Assign([ast.Name(name) as target], value)) as code]:
            made = code.value(target)
        case _:
            return None
    if not made or made.kind != ValueKind.TENSOR or made.device != "cuda" or made.requires_grad:
        return None
    is_independent = all(root_name(node) not in assigned for node in ast.walk(value))
    if is_independent and _reads_only_sizes(code, value) and first_hazard(codes):
        return name, code.text(value)
    return None


def _reads_only_sizes(code: RunningCode, node: ast.AST) -> bool:
    """Whether it reads nothing that the GPU's work before it could have changed."""
    if isinstance(node, ast.Attribute) and node.attr in _ABOUT_A_TENSOR:
        return code.kind(node.value) == ValueKind.TENSOR or _reads_only_sizes(code, node.value)
    kind = code.kind(node)
    if kind:
        return kind in (ValueKind.NUMBER, ValueKind.DEVICE)
    return all(_reads_only_sizes(code, child) for child in ast.iter_child_nodes(node))
