"""Changes that may cure a fault, in order of how much compiling they give up."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from compiletui.profiling.backends import AS_WRITTEN, BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.capture.hooks import inductor
from compiletui.profiling.capture.hooks.bisecting import controls, interception
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.scopes import placement
from compiletui.profiling.capture.scopes.variant import Change, Variant
from compiletui.profiling.capture.tasks.bisect.locate import Located
from compiletui.profiling.capture.tasks.bisect.trials import (
    Trials,
    compiling,
    compiling_floats_as_tensors,
)
from compiletui.profiling.records.jobs.bisection import CodePlace, Cure, Stage

_INDUCTOR_GUESSES: dict[str, Any] = {
    "emulate_precision_casts": True,
    "inplace_buffers": False,
    "pattern_matcher": False,
    "layout_optimization": False,
}
_DISABLE = "m.forward = types.MethodType(torch.compiler.disable(m.forward.__func__), m)"
"""As a method it follows a copy of the module, and does not keep the module from being pickled."""
_FLOATS_IN_TENSORS = "keep the float that changes between calls in a tensor, without item()"
_NO_FUSION = ("max_fusion_size", 1)
_SAFER_BACKENDS = {
    Stage.INDUCTOR: "aot_eager",
    Stage.DECOMPOSITION: "aot_eager",
    Stage.BACKEND: "aot_eager",
    Stage.AOT_AUTOGRAD: "dynamo-eager",
}


def try_cures(trials: Trials, found: Located, stage: Stage | None) -> tuple[Cure, ...]:
    """Every cure that was checked on the whole step. It stops at the first that passes."""
    cures = []
    if trials.suspect.choice.name == AS_WRITTEN and trials.has_dynamic_floats and found.operators:
        trial = trials.with_graphs("the cure of floats in tensors", compiling_floats_as_tensors)
        cures.append(Cure(_FLOATS_IN_TENSORS, trial.passed))
        if trial.passed:
            return tuple(cures)
    for candidate in _candidates(trials, found, stage):
        change = in_words(candidate)
        make_step = functools.partial(_step_of, trials, candidate)
        cures.append(Cure(change, trials.whole(f"the cure {change}", make_step).passed))
        if cures[-1].passed:
            break
    return tuple(cures)


def _candidates(trials: Trials, found: Located, stage: Stage | None) -> Iterator[Candidate]:
    """`as-written` has no options of its own, so a candidate for it has just the one to try."""
    choice = trials.suspect.choice
    for option, value in _settings(trials, found, stage):
        yield Candidate(choice.with_option(option, value))
    with_breaks = choice.without_option("fullgraph")
    if found.trial.raised and choice.options.get("fullgraph"):
        yield Candidate(with_breaks)
    for name in _skips(found.culprit):
        if choice.name != AS_WRITTEN or name in trials.suspect.names.values():
            yield Candidate(with_breaks.with_skip(name))
    if stage is Stage.INDUCTOR and _cures_part(trials, found, *_NO_FUSION):
        yield Candidate(choice.with_option(*_NO_FUSION))
    safer = _SAFER_BACKENDS.get(stage or Stage.INDUCTOR)
    if safer and safer != choice.name:
        kept = {k: value for k, value in choice.options.items() if k not in choice.compiler_options}
        yield Candidate(BackendSpec(safer, kept))


def _step_of(trials: Trials, candidate: Candidate) -> Step:
    backend = candidate.backend
    if backend.name != AS_WRITTEN:
        return trials.suspect.step_on(backend)
    change: Change = functools.partial(controls.patched, backend.options)
    if backend.skips:
        names = trials.suspect.names
        change = placement.skipping(next(m for m in names if names[m] in backend.skips))
    own = trials.backend.variant
    return trials.backend.under(Variant(own.position, [*own.changes, change]))


def in_words(candidate: Candidate) -> str:
    """As `-b` takes it. `-b as-written` takes no options, so that gets a line of Python."""
    backend = candidate.backend
    if backend.name != AS_WRITTEN:
        return str(backend)
    if backend.skips:
        return f"{_DISABLE}, where m is the module {backend.skips[0]}"
    [(option, value)] = backend.options.items()
    config, name = controls.config_of(option)
    return f"{config}.{name} = {value!r}"


def _settings(trials: Trials, found: Located, stage: Stage | None) -> Iterator[tuple[str, Any]]:
    """The default of each setting that the user changed, and then guesses among Inductor's.

    Each is tried on the smallest failing part first, where there is one, as that compiles quickly.
    """
    candidates = {name: default for name, (_, default) in trials.changed_settings().items()}
    graph = trials.graph_of(found.operators)
    if graph and interception.is_inductor(graph.compiler) and stage is not Stage.DYNAMO:
        given = interception.compile_arguments(graph.compiler)["options"]
        globally = inductor.default_options()
        candidates = {name: globally[name] for name in given} | candidates
        if stage in (Stage.INDUCTOR, Stage.DECOMPOSITION):
            candidates |= _INDUCTOR_GUESSES
        candidates = {k: v for k, v in candidates.items() if (globally | given).get(k) != v}
    else:
        candidates = {k: value for k, value in candidates.items() if not _is_inductors(k)}
    for option, value in candidates.items():
        is_testable = found.operators and not option.startswith("dynamo.")
        if not is_testable or _cures_part(trials, found, option, value):
            yield option, value


def _is_inductors(option: str) -> bool:
    return controls.config_of(option)[1] == option


def _cures_part(trials: Trials, found: Located, option: str, value: Any) -> bool:
    def swap(compiler: interception.Compiler) -> interception.Compiler:
        if _is_inductors(option):
            return interception.with_inductor_options(compiler, {option: value})

        def patched(*args: Any) -> Any:
            with controls.patched({option: value}):
                return compiler(*args)

        return patched

    what = f"compiling that part with {option}={value}"
    return trials.with_graphs(what, compiling(found.operators, swap)).passed


def _skips(culprit: CodePlace | None) -> list[str]:
    """The module, then the same one in every layer, then its class: a fault may be in each."""
    if culprit is None or not culprit.module:
        return []
    every_layer = re.sub(r"(?<![^.])\d+(?=\.)", "*", culprit.module)
    return list(dict.fromkeys([culprit.module, every_layer, str(culprit.module_class)]))
