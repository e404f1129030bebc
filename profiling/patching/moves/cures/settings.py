"""Dynamo's own settings, which a patch sets below the script's imports.

Torch 2.11 and 2.14 have all of them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit, Rewrite
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves.compiling.switches import compile_calls
from compiletui.profiling.patching.moves.cures.sites import cure, events_of, own_sites
from compiletui.profiling.patching.moves.switches import below_imports
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent

CONFIG = "torch._dynamo.config"
_SWITCHES = {
    CompileCause.SCALAR_READ: (
        "capture_scalar_outputs = True",
        "A number that is read from a tensor stays in the graph, as a symbol.",
    ),
    CompileCause.OUTPUT_SHAPE: (
        "capture_dynamic_output_shape_ops = True",
        "A size that depends on the data stays in the graph, as a symbol.",
    ),
    CompileCause.RECURRENT: (
        "allow_rnn = True",
        "Recurrent layers are traced like any other.",
    ),
    CompileCause.PARAMETER_SHAPE: (
        "force_parameter_static_shapes = False",
        "One graph serves parameters of every shape.",
    ),
}
_FEW_CASES = (
    CompileCause.PARAMETER_SHAPE,
    CompileCause.DTYPE,
    CompileCause.RANK,
    CompileCause.MODE,
    CompileCause.MODULE,
)
"""A higher limit only helps where the cases come to an end, which a counter's never do."""


def cures(job: ScriptJob) -> Iterator[Edit]:
    for cause, (setting, reason) in _SWITCHES.items():
        events = events_of(job, cause)
        if cause is CompileCause.SCALAR_READ:
            events += _assertions(job)
        if events:
            yield _switch(job, setting, reason, events)
    for changed, events in by_subject(job, CompileCause.SIZE, CompileCause.NUMBER).items():
        reason = f"`{changed}` is a symbol from the first compile on, so one graph serves all."
        title = f"`{changed}` in dynamic_sources"
        yield cure(f"{subject_name(changed)}:dynamic", title, reason, events, dynamic(job, changed))
    yield from _all_sizes_dynamic(job)
    at_limit = [event for event in events_of(job, *_FEW_CASES) if event.hit_limit]
    if at_limit:
        yield _switch(job, "recompile_limit = 64", "Each case gets a graph of its own.", at_limit)


def by_subject(job: ScriptJob, *causes: CompileCause) -> dict[str, list[CompileEvent]]:
    """The recompiles, by what changed."""
    found = defaultdict(list)
    for event in events_of(job, *causes):
        if re.fullmatch(r"[\w.\[\]']+", event.changed):
            found[event.changed].append(event)
    return found


def subject_name(changed: str) -> str:
    return "-".join(["recompile", *re.findall(r"[^\W_]+", changed)])


def dynamic(job: ScriptJob, changed: str) -> Rewrite:
    """Dynamo has a longer name for it in each frame, so only the last part is matched."""
    last = re.search(r"(\.\w+|\[[^[]+\])$", changed)
    pattern = re.escape(last[0] if last else f"['{changed}']")
    return below_imports(job, f'torch.compiler.config.dynamic_sources += r",.*{pattern}$"')


def _assertions(job: ScriptJob) -> list[CompileEvent]:
    """Dynamo keeps an `assert` on a captured number. The user's `if` is rewritten instead."""
    sites = own_sites(job, CompileCause.ASSERTION)
    ifs = [event for site in sites if isinstance(site.statement, cst.If) for event in site.events]
    return [event for event in events_of(job, CompileCause.ASSERTION) if event not in ifs]


def _switch(job: ScriptJob, setting: str, reason: str, events: list[CompileEvent]) -> Edit:
    name = setting.partition(" ")[0].replace("_", "-")
    return cure(name, f"`{setting}`", reason, events, below_imports(job, f"{CONFIG}.{setting}"))


def _all_sizes_dynamic(job: ScriptJob) -> Iterator[Edit]:
    events = events_of(job, CompileCause.SIZE)
    found = list(compile_calls(job)) if events and job.compiles_itself else []

    def rewrite(rewriter: SourceRewriter) -> None:
        for file, call in found:
            rewriter.replace(file, call, lambda old: calls.with_keyword(old, "dynamic", "True"))

    if found:
        reason = "Every size is a symbol from the first compile on."
        yield cure("dynamic-shapes", "`dynamic=True`", reason, events, rewrite)
