"""Writing the arguments of `torch.compile`, and the functions that it decorates."""

from collections.abc import Callable, Sequence
from functools import partial

import libcst as cst

from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.moves.compiling.shapes import has_static_shapes
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter, Statements, statements

HAS_GPU = "torch.cuda.device_count()"
"""Unlike `is_available`, it does not start CUDA, so a script can still choose its GPUs or fork."""


def compile_arguments(job: ScriptJob, mode: str | None = None, dynamic: bool = False) -> str:
    """A machine with no GPU may have no C++ compiler either, so there a GPU's job stays eager."""
    found = []
    if job.compiler != "inductor":
        found.append(f'backend="{job.compiler}"')
    if mode:
        found.append(f'mode="{mode}"')
    if dynamic:
        found.append("dynamic=True")
    elif has_static_shapes(job):
        found.append("dynamic=False")
    if job.gpu:
        found.append(f"disable=not {HAS_GPU}")
    return ", ".join(found)


def define(
    rewriter: SourceRewriter,
    file: UserFile,
    user: cst.CSTNode,
    arguments: str,
    function: Callable[[], cst.BaseStatement],
) -> None:
    """Puts a compiled function at the top level, above the statement that holds `user`."""
    decorator = f"torch.compile({arguments})" if arguments else "torch.compile"
    decorators = [cst.Decorator(cst.parse_expression(decorator))]
    rewriter.need_import(file, file.top_level(user), "torch")
    rewriter.define(file, user, lambda: [function().with_changes(decorators=decorators)])


def define_both(
    rewriter: SourceRewriter,
    file: UserFile,
    user: cst.CSTNode,
    arguments: str,
    function: Callable[[], cst.BaseStatement],
    compiled_name: str,
) -> None:
    """As `define`, but the function stays eager, and its compiled form gets a name of its own."""

    def code() -> Statements:
        eager = cst.ensure_type(function(), cst.FunctionDef)
        listed = ", ".join(filter(None, (eager.name.value, arguments)))
        return [eager, *statements(f"{compiled_name} = torch.compile({listed})")]

    rewriter.need_import(file, file.top_level(user), "torch")
    rewriter.define(file, user, code)


def compile_calls(rewriter: SourceRewriter, calls: Sequence[OwnCall], arguments: str) -> None:
    """Only these calls run compiled. Copies, checkpoints and evaluation see no change."""
    for file in dict.fromkeys(call.file for call in calls):
        nodes = [call.node for call in calls if call.file is file]
        name = unused_name(file, "run_compiled")
        code = f"def {name}(module, /, *args, **kwargs):\n    return module(*args, **kwargs)"
        define(rewriter, file, min(nodes, key=file.line), arguments, statements(code).pop)
        for node in nodes:
            rewriter.replace(file, node, partial(_through, name))


def _through(name: str, call: cst.Call) -> cst.Call:
    comma: cst.Comma | cst.MaybeSentinel = cst.MaybeSentinel.DEFAULT
    if isinstance(call.whitespace_before_args, cst.ParenthesizedWhitespace):
        comma = cst.Comma(whitespace_after=call.whitespace_before_args)
    return call.with_changes(
        func=cst.Name(name), args=[cst.Arg(call.func, comma=comma), *call.args]
    )
