"""The command that a report shows. Its reader needs to know what ran, and not with which values."""

import re
import shlex
from collections.abc import Mapping, Sequence

from compiletui.profiling.masking import command_line, text
from compiletui.profiling.records.plan import CellPlan, Plan
from compiletui.profiling.runs.request import Request
from compiletui.workloads import live
from compiletui.workloads.parameters import Value, spell

LEFT_OUT = "…"

_OPTION = re.compile(r"-[A-Za-z]|--[A-Za-z][\w.-]*|--")
_ASSIGNMENT = re.compile(r"([-+~]{0,2}[A-Za-z_][\w./-]*)=[^=]")
_PROGRAM = re.compile(r"([\w.~/-]*/)?(python[\d.]*|[\w.-]+\.(py|sh))")
_MODULE = re.compile(r"[A-Za-z_][\w.]*")


def shown(plan: Plan) -> str:
    """Our own options stay. Of the user's command and launcher, only the names do."""
    if plan.script and plan.versions and not plan.versions.edited_files:
        before = _without_values(plan.versions.before_arguments)
        after = _without_values(plan.script.arguments)
        return f"{plan.script.own_command} --before '{before}' --after '{after}'"
    if plan.script:
        theirs = _without_values(plan.script.arguments)
        return " -- ".join(filter(None, (plan.script.own_command, theirs)))
    if plan.watched:
        return f"compiletui watch -- {_without_values(plan.watched.arguments)}"
    command = plan.command
    if plan.launcher:
        launcher = _without_values([word.strip("'\"") for word in plan.launcher.split()])
        command = command.replace(shlex.quote(plan.launcher), f"'{launcher}'")
    return text.masked(command)


def to_try(plan: Plan, cell: CellPlan, backend: str, params: Mapping[str, Value]) -> str:
    """The command that measures a cell's work on this backend, with these parameters changed."""
    if live.is_live(cell.workload):
        options = f"backends={backend!r}, params={cell.params | dict(params)!r}"
        if cell.device == "cpu":
            options += ", device='cpu'"
        return text.masked(f"compiletui.run((model, inputs), {options})")
    if plan.script is None:
        values = {name: (spell(value),) for name, value in {**cell.params, **params}.items()}
        device = "cpu" if cell.device == "cpu" else None
        request = Request((cell.workload,), backends=(backend,), params=values, device=device)
        return text.masked(request.command())
    # Only the tuner can change a script's parameters.
    words = ["compiletui", "tune"] if params else ["compiletui", "record", "-b", backend]
    if "matmul" in params:
        words += ["--allow", "tf32"]
    if plan.script.step_at:
        words += ["--step-at", plan.script.step_at]
    return f"{shlex.join(words)} -- {_without_values(plan.script.arguments)}"


def to_bisect(plan: Plan, cell: CellPlan) -> str:
    if live.is_live(cell.workload):
        choice = f"workload={cell.workload!r}, backend={cell.backend!r}, params={cell.params!r}"
        return text.masked(f"compiletui.bisect({plan.id!r}, {choice})")
    words = ["compiletui", "bisect", plan.id]
    if plan.script is None:
        words += ["-w", cell.workload]
        for name, value in cell.params.items():
            words += ["-p", f"{name}={spell(value)}"]
    return text.masked(shlex.join([*words, "-b", cell.backend]))


def _without_values(arguments: Sequence[str]) -> str:
    """`python t.py --lr 3 key=x data` becomes `python t.py --lr … key=… …`."""
    arguments = command_line.masked(arguments)[0]
    words, has_program, in_script = [], False, False
    for before, word in zip(("", *arguments), arguments, strict=False):
        names_module = before == "-m" and _MODULE.fullmatch(word)
        if assignment := _ASSIGNMENT.match(word):
            words.append(f"{assignment[1]}={LEFT_OUT}")
        elif _OPTION.fullmatch(word):
            words.append(word)
        elif not in_script and (names_module or _PROGRAM.fullmatch(word)):
            words.append(word)
            has_program, in_script = True, bool(names_module) or word.endswith((".py", ".sh"))
        else:
            words.append(LEFT_OUT if has_program else word)
            has_program = True
    return " ".join(words)
