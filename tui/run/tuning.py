"""From a cell of a run to the request that tunes the same work."""

from pathlib import Path

from compiletui.errors import UsageError
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.runs import kept_commands
from compiletui.profiling.runs.run import Run
from compiletui.profiling.tuning.request import TuneRequest
from compiletui.workloads import files
from compiletui.workloads.parameters import spell


def tuning_of(run: Run, cell: CellPlan) -> TuneRequest:
    """Raises if the work cannot be started from here, as it was in that run."""
    plan = run.plan
    if plan.script:
        arguments = kept_commands.arguments_of(run)
        if arguments is None:
            raise UsageError(
                "The command's secrets were not saved. Press P and c to type it again."
            )
        request = TuneRequest(command=arguments, step_at=plan.script.step_at)
    else:
        secrets = kept_commands.parameters_of(run)
        params: dict[str, tuple[str, ...]] = {
            name: (spell(secrets.get(str(value), value)),)
            for name, value in cell.params.items()
            if value is not None
        }
        device = "cpu" if cell.device == "cpu" else None
        run.require_repeatable()
        request = TuneRequest(
            cell.workload, params=params, device=device, python=plan.python, objects=plan.objects
        )
    if plan.launcher:
        raise UsageError(
            f"A tuning takes no launcher. On that machine, run: {request.command_line()}"
        )
    if (plan.script or files.is_file(cell.workload)) and Path(plan.directory) != Path.cwd():
        where = plan.directory or "the folder that it was made in"
        raise UsageError(f"This run was made elsewhere. In {where}, run: {request.command_line()}")
    return request
