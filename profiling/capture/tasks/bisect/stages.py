"""Which stage of the compiler brings in a fault that Dynamo's own graph does not have."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection

from compiletui.profiling.capture.hooks import compilers
from compiletui.profiling.capture.hooks.bisecting import controls, interception
from compiletui.profiling.capture.tasks.bisect import search
from compiletui.profiling.capture.tasks.bisect.locate import Located
from compiletui.profiling.capture.tasks.bisect.trials import TrialOutcome, Trials, compiling
from compiletui.profiling.records.jobs.bisection import Stage

_DECOMPOSING = "aot_eager_decomp_partition"
_INDUCTOR_KINDS = {
    "cudagraphs": "CUDA graphs",
    "pre_grad_passes": "pre-grad pass {}",
    "joint_graph_passes": "joint-graph pass {}",
    "post_grad_passes": "post-grad pass {}",
    "lowerings": "lowering of {}",
}


def stage_of(trials: Trials, found: Located) -> tuple[Stage, str | None]:
    """The stage, and the step of it without which the smallest failing part passes."""
    compiler = trials.operators[found.operators[-1]].compiler
    backend = interception.compile_arguments(compiler)["backend"]
    if backend == "aot_eager":
        return Stage.AOT_AUTOGRAD, None
    if backend != "inductor":
        return Stage.BACKEND, None

    def on(name: str) -> Callable[[str], TrialOutcome]:
        def swap(own: interception.Compiler) -> interception.Compiler:
            return own if name == backend else compilers.registered_backend(name)

        def run(how: str) -> TrialOutcome:
            what = f"compiling that part with {name}{how}"
            return trials.with_graphs(what, compiling(found.operators, swap))

        return run

    if on("aot_eager")("").repeats(found.trial):
        return Stage.AOT_AUTOGRAD, None
    trial, steps = _with_steps(on(_DECOMPOSING))
    if trial.repeats(found.trial):
        name = _needed_step(on(_DECOMPOSING), "decomposition", steps["decomposition"])
        return (Stage.DECOMPOSITION, name) if name else (Stage.AOT_AUTOGRAD, "partitioner")
    trial, steps = _with_steps(on(backend))
    if trial.passed:
        # That trial compiled afresh, as all that turn a step off must.
        return Stage.INDUCTOR, "its caches"
    for kind, wording in _INDUCTOR_KINDS.items():
        if name := _needed_step(on(backend), kind, steps[kind]):
            return Stage.INDUCTOR, wording.format(name)
    return Stage.INDUCTOR, None


def _with_steps(run: Callable[[str], TrialOutcome]) -> tuple[TrialOutcome, dict[str, list[str]]]:
    """A trial, and the names of the passes, lowerings and decompositions that it went through."""
    steps: dict[str, list[str]] = defaultdict(list)

    def note(kind: str, name: str) -> bool:
        if _plain(name) not in steps[kind]:
            steps[kind].append(_plain(name))
        return False

    with controls.disabling(note):
        return run(""), steps


def _needed_step(run: Callable[[str], TrialOutcome], kind: str, names: list[str]) -> str | None:
    """The step of this kind without which the part passes. It may be several, taken together."""

    def passes_without(span: range) -> bool:
        off: Collection[str] = names[span.start : span.stop]
        with controls.disabling(lambda asked, name: asked == kind and _plain(name) in off):
            return run(f", without {len(off)} of its {kind.replace('_', ' ')}").passed

    whole = range(len(names))
    if not names or not passes_without(whole):
        return None
    span = search.narrow(whole, passes_without)
    return " to ".join(dict.fromkeys([names[span[0]], names[span[-1]]]))


def _plain(name: str) -> str:
    """`aten.gelu` for an overload's description, and `add` for the node `add_3`."""
    overload = re.search(r"op='(.+?)'", name)
    return overload[1] if overload else re.sub(r"_\d+$", "", name)
