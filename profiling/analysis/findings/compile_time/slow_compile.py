"""A long compile: its largest phase, and what would shorten it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from compiletui.profiling.analysis.findings.compile_time.cache_miss import CARRY_CACHE
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.backends import AS_WRITTEN, BackendSpec, ScopeName
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.compilation import Compilation, EventKind
from compiletui.profiling.records.compile_time.work import CompilePhase, RepeatedCode
from compiletui.profiling.records.labels import SourceLocation

_SLOW_S = 20.0
_MOST = 0.5
"""A cure is advised for what makes up over this share of the time, or of the operators."""
_WITHOUT_AUTOTUNING = {"max-autotune": "reduce-overhead", "max-autotune-no-cudagraphs": "inductor"}


@dataclass(frozen=True)
class _Cure:
    advice: str
    cause: str = ""
    location: SourceLocation = field(default_factory=SourceLocation)
    candidate: Candidate | None = None


def slow_compile(evidence: Evidence) -> Iterator[Finding]:
    compilation, spec = evidence.profile.compilation, evidence.profile.backend
    if compilation is None or spec is None or not compilation.phases_s:
        return
    total_s = compilation.compile_s or 0.0
    if total_s < _SLOW_S:
        return
    phase, seconds = max(compilation.phases_s.items(), key=lambda item: item[1])
    beside = "" if compilation.alone else " beside other cells"
    message = f"Compiling took {total_s:.0f} s{beside}. Its largest phase, at {seconds:.0f} s, is "
    cure = _cure(compilation, spec, phase)
    message = f"{message}{phase}. {cure.cause}".strip()
    yield Finding("slow-compile", message, None, cure.advice, cure.location, cure.candidate)


def _cure(compilation: Compilation, spec: BackendSpec, phase: str) -> _Cure:
    if phase == CompilePhase.AUTOTUNING and (spec.autotunes or spec.name == AS_WRITTEN):
        advice = "Compile without autotuning, and keep it only if the step is then slower."
        return _Cure(advice, candidate=_without_autotuning(spec))
    if phase == CompilePhase.CUDA_GRAPHS:
        return _Cure("Each shape is recorded by itself. Pad the inputs to a few fixed sizes.")
    recompiles = [event for event in compilation.events if event.kind is EventKind.RECOMPILE]
    again_s = sum(event.seconds or 0 for event in recompiles)
    if again_s > _MOST * (compilation.compile_s or 0):
        cause = f"Recompiles took {again_s:.0f} s of all."
        return _Cure("Follow the finding `recompile`.", cause, recompiles[0].location)
    for repeated in compilation.repeated_code:
        if repeated.share > _MOST:
            return _for_loop(repeated, spec) if repeated.is_loop else _for_blocks(repeated, spec)
    if compilation.cached_graphs and phase in (CompilePhase.TRACING, CompilePhase.LOADING):
        return _Cure("No cache saves this. Compile only the modules that gain from it.")
    return _Cure(CARRY_CACHE)


def _for_blocks(blocks: RepeatedCode, spec: BackendSpec) -> _Cure:
    cause = (
        f"Repeated blocks, such as {blocks.copies} of {blocks.class_name}, are "
        f"{blocks.share:.0%} of the operators, and each copy was compiled."
    )
    advice = (
        "Compile each block instead of the whole model. Blocks that are alike share one graph. "
        "Nothing is then fused across them, so time the step again."
    )
    return _Cure(advice, cause, blocks.location, _with_scope(spec, ScopeName.BLOCKS.value))


def _for_loop(loop: RepeatedCode, spec: BackendSpec) -> _Cure:
    cause = (
        f"Dynamo unrolled a loop of {loop.copies} turns around this line. "
        f"Unrolled loops are {loop.share:.0%} of the operators."
    )
    if loop.class_name is None:
        advice = "Make the loop's body a function and compile that, leaving the loop in Python."
        return _Cure(advice, cause, loop.location)
    advice = f"Compile only the loop's body, {loop.class_name}, and leave the loop in Python."
    return _Cure(advice, cause, loop.location, _with_scope(spec, loop.class_name))


def _with_scope(spec: BackendSpec, scope: str) -> Candidate | None:
    if spec.name == AS_WRITTEN:
        spec = BackendSpec("inductor")
    if scope in spec.scopes:
        return None
    return Candidate(spec.with_option("scope", scope))


def _without_autotuning(spec: BackendSpec) -> Candidate:
    if spec.name == AS_WRITTEN:
        return Candidate(BackendSpec("inductor"))
    for option in spec.autotuning_options:
        spec = spec.without_option(option)
    return Candidate(replace(spec, name=_WITHOUT_AUTOTUNING.get(spec.name, spec.name)))
