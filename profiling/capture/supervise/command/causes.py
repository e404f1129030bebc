"""Saying in one line why a launch gave no result."""

import re

from compiletui.nouns import counted
from compiletui.profiling.capture.process.exits import describe_exit, exit_message
from compiletui.profiling.capture.supervise.command.launch import Ending, LaunchResult
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.launch import STEPS_FOR_A_SIDE, LaunchFolder, ProcessReport
from compiletui.profiling.scratch import escapes

_LOST_A_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|Dist\w*Error|ChildFailedError|SignalException"
    r"|ProcessExitedException|ProcessRaisedException|gloo/transport|NCCL.*(abort|remote)"
)
_TORCHRUN_FAILURE = re.compile(r"failed \(exitcode: (-?\d+)\) local_rank: \d+ \(pid: (\d+)\)")
_NOT_ENTERED = (
    "compiletui enters Python through PYTHONPATH, so the command must add to that variable "
    "instead of replacing it, must not pass -I, -E or -S, and must not start a container"
)
_NOT_TRAINING_YET = (
    "before the script had begun to train. Allow more time for the loop that comes "
    "first, or measure that with --step-at"
)
_STATIC = "The cause may be {}, which is statically linked and so cannot use the scratch layer here"


def failure(result: LaunchResult) -> str | None:
    """What went wrong in the script itself, or None if nothing did."""
    if result.full_disk:
        return result.full_disk
    cause = _cause_in_the_script(result)
    static = result.discarded.static_programs
    if cause and static:
        return f"{cause}. {_STATIC.format(', '.join(static))}; {escapes.IN_PLACE}"
    return cause


def ran_to_its_end(result: LaunchResult) -> bool:
    """Whether the command ended by itself, and nothing in it failed."""
    return result.ending is Ending.EXITED and not failure(result)


def _first_error(result: LaunchResult) -> ProcessReport | None:
    """When one rank goes, the others fail too. Their errors only say that it has gone.

    After a death, so does a clean exit: it is a script's answer to torchrun's SIGTERM.
    """
    errors = [r for r in _errors(result) if not _LOST_A_PEER.search(r.error or "")]
    if _death(result):
        errors = [r for r in errors if not r.is_clean_exit]
    return errors[0] if errors else None


def raised_at(result: LaunchResult) -> SourceLocation | None:
    first = _first_error(result)
    return first.raised_at if first else None


def _errors(result: LaunchResult) -> list[ProcessReport]:
    return sorted((r for r in result.reports if r.error), key=lambda r: r.error_time or 0)


def _cause_in_the_script(result: LaunchResult) -> str | None:
    first, errors = _first_error(result), _errors(result)
    if first:
        return _described(first)
    if died := _death(result):
        return died
    if errors:
        return _described(errors[0])
    if result.ending is Ending.EXITED and result.exit_code:
        return exit_message(result.exit_code, result.output_tail)
    return None


def interruption(result: LaunchResult, launch: LaunchFolder) -> str:
    """Why a launch in which nothing failed ended before it had measured everything."""
    if result.ending is Ending.UNWATCHED:
        problems = launch.problem.read_text() if launch.problem.exists() else ""
        first = problems.partition("\n")[0]
        return f"the script could not be watched: {first or _NOT_ENTERED}"
    if result.interruption:
        return f"{result.interruption.cause}, {_progress(result, launch)}{_position(result)}"
    if result.ranks:
        return _too_soon(min(rank.steps for rank in result.ranks))
    if _most_steps(result):
        return _too_soon(_most_steps(result))
    if not launch.python_started.exists():
        return f"the command started no Python that could be watched; {_NOT_ENTERED}"
    return f"the script ended, {_no_step(result, launch)}"


def _most_steps(result: LaunchResult) -> int:
    return max((report.steps for report in result.reports), default=0)


def _too_soon(steps: int) -> str:
    needed = STEPS_FOR_A_SIDE if steps < STEPS_FOR_A_SIDE else 2 * steps
    return f"the script ended too soon, after {counted(steps, 'step')}; it needs about {needed}"


def _described(report: ProcessReport) -> str:
    in_a_job = report.rank is not None and report.ranks > 1
    return f"rank {report.rank}: {report.error}" if in_a_job else str(report.error)


def _death(result: LaunchResult) -> str | None:
    """Names the rank that was killed or crashed. torchrun then ends the others in the same way."""
    ranks = {report.pid: report for report in result.ranks if report.ranks > 1}
    vanished = [pid for pid in result.vanished if pid in ranks]
    codes = {int(pid): int(code) for code, pid in _TORCHRUN_FAILURE.findall(result.output_tail)}
    for pid, report in ranks.items():
        if pid in codes and not report.error:
            return f"rank {report.rank} died while {report.phase}: it {describe_exit(codes[pid])}"
    if vanished and (result.exit_code != 0 or len(vanished) < len(ranks)):
        first = ranks[vanished[0]]
        return f"rank {first.rank} died while {first.phase}"
    return None


def _progress(result: LaunchResult, launch: LaunchFolder) -> str:
    if any(report.awaits_training for report in result.reports):
        return _NOT_TRAINING_YET
    if ranks := result.ranks:
        return f"while {ranks[0].phase}, in step {min(rank.steps for rank in ranks) + 1}"
    order = launch.order.read()
    if order and order.trajectory:
        # Such a launch looks for no step, and is one of several that share the time limit.
        return "while the versions' results were being compared"
    return _no_step(result, launch)


def _no_step(result: LaunchResult, launch: LaunchFolder) -> str:
    if not launch.torch_imported.exists():
        return "and it never imported torch"
    if _most_steps(result):
        return f"after only {counted(_most_steps(result), 'step')}"
    order = launch.order.read()
    if order and order.step_at:
        return f"and it never called {order.step_at}, which --step-at names"
    return (
        "and no step was found: no optimizer stepped, and no module was called repeatedly. "
        "Name the function that does one step with --step-at"
    )


def _position(result: LaunchResult) -> str:
    """Where the script stood. In a job, the rank that has done least is the one that hangs."""
    stuck = [report for report in result.ranks or result.reports if report.where]
    if not stuck:
        return ""
    last = min(stuck, key=lambda report: report.calls)
    if last.ranks == 1:
        return f"; the script was at {last.where}"
    if any(report.calls > last.calls for report in result.ranks):
        return f"; rank {last.rank} hangs at {last.where}, and the others wait for it"
    places: dict[str | None, list[str]] = {}
    for report in stuck:
        places.setdefault(report.where, []).append(str(report.rank))
    rarest_first = sorted(places.items(), key=lambda item: len(item[1]))[:3]
    return "".join(f"; rank {', '.join(ranks[:4])} was at {where}" for where, ranks in rarest_first)
