"""Logging that runs once the graph has ended. No message is lost."""

from collections.abc import Iterator
from typing import Any

import libcst as cst
from libcst import metadata

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.cures import sites
from compiletui.profiling.patching.moves.cures.settings import CONFIG
from compiletui.profiling.patching.moves.cures.sites import BreakSite, cure
from compiletui.profiling.patching.moves.switches import below_imports
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter, statements
from compiletui.profiling.records.causes.cause import CompileCause

_REORDERABLE = f"{CONFIG}.reorderable_logging_functions"
_REASON = "The message is written when the graph has run, from the values that it then has."


def cures(job: ScriptJob) -> Iterator[Edit]:
    events = sites.events_of(job, CompileCause.LOGGING)
    by_setting = [event for event in events if event.file not in job.facts.files]
    rewrites = []
    for site in sites.own_sites(job, CompileCause.LOGGING):
        call = _lone_call(site)
        if call is None:
            continue
        is_plain = not any(_is_a_number(site.file, each) for each in _values(call))
        is_plain &= not any(each.keyword for each in call.args)
        if is_plain and site.file.code(call.func) in ("print", "warnings.warn"):
            by_setting += site.events
        rewrites.append(_moved_out(site, call))
    if by_setting:
        rewrite = below_imports(job, f"{_REORDERABLE} |= {{print, warnings.warn}}", "warnings")
        yield cure("reorder-logs", "`reorderable_logging_functions`", _REASON, by_setting, rewrite)
    yield from rewrites


def _lone_call(site: BreakSite) -> cst.Call | None:
    """The call that is the whole statement, if its function can be named at the top level."""
    for call in site.calls()[:1]:
        scope, first = site.file.scope(call), own_code.chain(call.func)[0]
        is_local = any(isinstance(each.scope, metadata.FunctionScope) for each in scope[first])
        is_whole = isinstance(site.file.parent(call), cst.Expr)
        if is_whole and not is_local and not any(each.star for each in call.args):
            return call
    return None


def _moved_out(site: BreakSite, call: cst.Call) -> Edit:
    """Dynamo puts off only a plain function's call, and only with tensors and constants."""
    file = site.file
    name = unused_name(file, f"log_line_{site.line}")
    passed, inner = [], {}
    for number, value in enumerate(_values(call), 1):
        tensor = sites.read_tensor(value)
        if tensor:
            passed.append(file.code(tensor))
        elif _is_a_number(file, value):
            passed.append(f"torch.tensor({file.code(value)})")
        else:
            passed.append(file.code(value))
        reading = ".item()" if _is_a_number(file, value) else ""
        inner[value] = cst.parse_expression(f"value_{number}{reading}")
    parameters = ", ".join(f"value_{number}" for number in range(1, len(passed) + 1))
    body = file.code(call.visit(_Substitution(inner)))  # type: ignore[arg-type]
    function = f"@torch.compiler.disable\ndef {name}({parameters}):\n    {body}\n"

    def rewrite(rewriter: SourceRewriter) -> None:
        top = file.top_level(call)
        rewriter.need_import(file, top, "torch")
        registration = statements(f"\n\n\n{_REORDERABLE}.add({name})")[0]
        rewriter.define(file, call, lambda: [registration])
        rewriter.define(file, call, lambda: statements(function))
        sites.replacing(file, call, f"{name}({', '.join(passed)})")(rewriter)

    return cure(site.name("log"), "logging after the graph", _REASON, site.events, rewrite)


def _values(call: cst.Call) -> list[cst.BaseExpression]:
    """Its arguments that are not literals, and the fields of its f-strings."""
    found: list[cst.BaseExpression] = []
    for argument in call.args:
        if isinstance(argument.value, cst.FormattedString):
            fields = argument.value.parts
            found += [f.expression for f in fields if isinstance(f, cst.FormattedStringExpression)]
        elif own_code.literal(argument.value) is own_code.NOT_LITERAL:
            found.append(argument.value)
    return found


def _is_a_number(file: UserFile, value: cst.BaseExpression) -> bool:
    """Whether it was read from a tensor, here or by an assignment in the same function."""
    function = file.nearest(cst.FunctionDef, value)
    readings = [each for each in file.find(cst.Assign, function) if sites.read_tensor(each.value)]
    targets = {file.code(each.targets[0].target) for each in readings}
    return sites.read_tensor(value) is not None or file.code(value) in targets


class _Substitution(cst.CSTTransformer):
    def __init__(self, new: dict[cst.BaseExpression, cst.BaseExpression]) -> None:
        self._new = new

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        return self._new.get(original_node, updated_node)
