"""Letting cuDNN time its convolution kernels, and keep the fastest for each shape."""

from collections.abc import Iterator

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code, switches
from compiletui.profiling.records.patches.search import Refusal

_NAME, _TITLE = "cudnn-benchmark", "cudnn.benchmark"


def propose(job: ScriptJob) -> Iterator[Edit | Refusal]:
    convolves = any("convolution" in name for name in job.operators)
    if job.gpu is None or not convolves or job.facts.settings.get("cudnn_benchmark"):
        return
    location = own_code.location(*switches.last_import(job))
    problem = _why_not(job)
    if problem:
        yield Refusal(_NAME, _TITLE, problem, location)
        return
    yield Edit(
        _NAME,
        _TITLE,
        "The batches have one shape, so cuDNN can time its kernels once and keep the fastest.",
        location,
        lambda rewriter: switches.turn_on(rewriter, job, "cudnn.benchmark"),
        is_worth_a_guess=True,
    )


def _why_not(job: ScriptJob) -> str | None:
    if job.shapes_vary:
        return "the batches differ in shape, and cuDNN would search again for each"
    if job.facts.settings.get("deterministic"):
        return "the script asks for deterministic kernels, and a search may choose others each time"
    own = list(switches.settings_of(job, "cudnn", "benchmark"))
    for file, statement in own:
        if not switches.is_conditional(file, statement):
            return f"{file.where(statement)} sets it"
    if any(own_code.literal(statement.value) is False for _, statement in own):
        return None  # Where the script wants determinism, it turns the search off again.
    asking = [
        *switches.settings_of(job, "cudnn", "deterministic"),
        *own_code.calls_of(job, "use_deterministic_algorithms"),
    ]
    for file, node in asking:
        return f"{file.where(node)} can ask for deterministic kernels, which a search would undo"
    return None
