"""The job behind `export --kernel`: it has the script written, and then runs it."""

import re
from dataclasses import replace

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.process.exits import exit_message
from compiletui.profiling.capture.tasks import children
from compiletui.profiling.records.jobs.folder import JobFolder
from compiletui.profiling.records.jobs.kernels import KernelReproducer, WantedKernel

_MEDIAN = re.compile(r"^median ([\d.]+) us", re.MULTILINE)


def reproduce(job: JobFolder) -> KernelReproducer:
    """A kernel that computes addresses from its inputs may fail on random ones."""
    wanted = job.request(WantedKernel)
    children.run_job(job, "kernel-call")
    if (found := job.take_result(KernelReproducer)) is None:
        raise CompiletuiError(f"the step stopped while {job.doing}; see {job.log}")
    job.say("running the script")
    ended = children.run_alone(job, found.script)
    if ended.returncode == 0 and (median := _MEDIAN.search(ended.stdout)):
        return replace(found, median_us=float(median[1]))
    cause = f"{exit_message(ended.returncode, ended.stdout)} (see {job.log})"
    if not wanted.real_data:
        cause += ". Its inputs were random; `compiletui export --real-data` gives it the real ones"
    raise CompiletuiError(f"the script does not work, so it was not written: {cause}")
