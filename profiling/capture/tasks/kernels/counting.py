"""The jobs behind `inspect`: one starts Nsight Compute, and the other is what it profiles."""

from typing import TYPE_CHECKING

from compiletui.errors import CompiletuiError, UsageError
from compiletui.profiling.capture.device import ncu
from compiletui.profiling.capture.tasks import children
from compiletui.profiling.records.jobs.folder import JobFolder
from compiletui.profiling.records.jobs.kernels import InspectedKernel, JobDone, LaunchChoice

if TYPE_CHECKING:
    from compiletui.profiling.capture.engine.steps import Steps
    from compiletui.profiling.capture.engine.target import Target


def inspect(job: JobFolder) -> InspectedKernel:
    choice, program = job.request(LaunchChoice), ncu.find()
    if program is None:
        raise UsageError(f"{ncu.NOT_FOUND}; {ncu.INSTALL}")
    wrapper = ncu.command(program, choice.function, choice.skip, choice.count)
    output = children.run_job(job, "counted-step", wrapper, ncu.ENVIRONMENT)
    launches = tuple(each for each in ncu.parse(output) if choice.function in each.kernel)
    if launches:
        return InspectedKernel(choice, launches)
    refusal = ncu.refusal(output)
    # ncu also reports a failure of the step as an error of its own, and says less about it.
    if refusal is None or not refusal[1]:
        ended = job.take_result(JobDone)
        if refusal is None and ended is None:
            raise CompiletuiError(f"the step stopped under ncu without a word; see {job.log}")
    if refusal:
        raise CompiletuiError("; ".join(filter(None, refusal)))
    raise CompiletuiError(
        f"the step no longer launches {choice.function} as it did in this run: its code has "
        "changed, or autotuning chose another kernel. Start a new run"
    )


def counted_step(job: JobFolder, target: "Target") -> "Steps[JobDone]":
    """Compiling and autotuning are over before counting starts, and CUDA graphs are recorded."""
    import torch

    from compiletui.profiling.capture.tasks import saved_cell

    yield from saved_cell.compile_cell(job, target)
    yield from _one_pass(target)
    job.say("reading the counters")
    if target.ranks.rank == 0:
        torch.cuda.profiler.start()
    yield from _one_pass(target)
    if target.ranks.rank == 0:
        torch.cuda.profiler.stop()
    return JobDone()


def _one_pass(target: "Target") -> "Steps[None]":
    for index in range(target.steps_in_a_pass):
        yield from target.step(index)
    target.synchronize()
