"""What the search learns from profiles: what is tuned, and what each cell's findings suggest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from compiletui.profiling.analysis import findings, wall_time
from compiletui.profiling.analysis.advice.change import StepChange
from compiletui.profiling.analysis.advice.plan import advise
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.findings.optimizer import optimizer_name
from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.records.tuning import Tuning
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.tuning.search import modules, moves
from compiletui.profiling.tuning.search.facts import Move, TuningSubject
from compiletui.profiling.tuning.search.recipe import COMPILER, CUDA_GRAPHS, Change, Recipe
from compiletui.profiling.tuning.standings import candidate_of
from compiletui.workloads.parameters import with_defaults

_OF_WORKLOADS = frozenset({"optimizer", "channels_last", "cudnn_benchmark", "matmul", "autocast"})
_OF_SCRIPTS = frozenset({"optimizer", "matmul"})
_MADE_WORSE = (
    "slower-call",
    "slower-fusion",
    "graph-break",
    "recompile",
    "cudagraph-skipped",
    "input-copies",
    "nothing-compiled",
)
_FUSED_STEP = r"aten::_fused_(?:adam|sgd|adagrad)"
_DRAW = r"aten::(?:bernoulli|native_dropout$|uniform_|normal_|random_)"
_UNKNOWN_STAKE = 0.05
_LARGEST_STAKE = 0.9
_MOST_SIDE_BY_SIDE = 4
"""More at once would only guess further ahead of the evidence."""
_CELL_OVER_PEAK = 1.5
"""A cell holds both sides and a copy of the weights, so it needs more than eager's peak."""
_CUDA_CONTEXT_BYTES = 2**30


@dataclass(frozen=True)
class Diagnosis:
    """What one cell's findings come to."""

    hints: tuple[Move, ...] = ()
    made_worse: str | None = None
    """The costliest thing that compiling did, in a sentence."""
    idle_share: float | None = None


def subject_of(profiles: RunProfiles, tuning: Tuning) -> TuningSubject:
    """It is complete once the eager cell has been measured."""
    plan, eager = profiles.plan, profiles.profile(profiles.cells[0])
    labels = eager.load_labels() if eager.has_labels else None
    params = with_defaults(eager.cell.plan.params)
    classes = labels.classes if labels else {}
    has_optimizer = plan.script is not None or params["optimizer"] != "none"
    return TuningSubject(
        tuning.goal,
        params,
        changeable=_OF_SCRIPTS if plan.script else _OF_WORKLOADS - set(tuning.own_params),
        compiler=tuning.compiler,
        other_backends=tuning.other_backends,
        is_script=plan.script is not None,
        on_gpu=eager.cell.plan.device.startswith("cuda"),
        uses_tf32=bool(eager.compilation and eager.compilation.tf32_matmul),
        optimizer=_unfused_optimizer(eager) if has_optimizer else None,
        compiles_itself=bool(eager.compilation and eager.compilation.own_compiles),
        has_loss=eager.compilation is None or eager.compilation.has_loss,
        classes=classes,
        block_kinds=() if plan.script else _block_kinds(eager, classes),
        draws=not plan.script and _calls(eager, _DRAW),
        side_by_side=_side_by_side(eager, plan),
    )


def diagnose(profiles: RunProfiles, cell: Cell, subject: TuningSubject) -> Diagnosis:
    evidence = Evidence(profiles.comparison(cell))
    found, candidate = findings.find(evidence), candidate_of(cell.plan)
    is_workloads_eager = cell.plan.is_control and not subject.is_script
    hints = list(_planned(profiles, cell, subject)) if is_workloads_eager else []
    for finding in found:
        if change := _change(finding, candidate, subject):
            stake = (finding.at_stake_us or 0) / (evidence.wall_us or float("inf"))
            why = f"{candidate.title} has the finding {finding.code}"
            hints.append(Move(change, min(stake or _UNKNOWN_STAKE, _LARGEST_STAKE), why))
    made_worse = (finding.message for finding in found if finding.code in _MADE_WORSE)
    return Diagnosis(tuple(hints), next(made_worse, None), _idle_share(profiles.profile(cell)))


def _planned(profiles: RunProfiles, cell: Cell, subject: TuningSubject) -> Iterator[Move]:
    """Other cells are left out, since a compiled one would stand in for the cheap changes."""
    advice = advise(profiles.profile(cell))
    before_us = advice.wall_us
    for row in advice.rows:
        change = _change(row.change, candidate_of(cell.plan), subject)
        if change:
            gain = min(max(1 - row.expected_us / before_us, 0.0), _LARGEST_STAKE)
            yield Move(change, gain, f"eager's plan says to {row.change.action}", is_planned=True)
        before_us = row.expected_us


def _block_kinds(eager: CellProfile, classes: Mapping[str, str]) -> tuple[tuple[str, ...], ...]:
    """Blocks are of one kind if they call the same operators, with the same shapes."""
    if not eager.has_attribution:
        return ()
    calls: dict[str, set[tuple[str, str]]] = {}
    for unit in eager.attribution.labelled.units:
        for key in unit.keys:
            if key.phase is Phase.FORWARD:
                calls.setdefault(key.location.module, set()).add((unit.name, unit.shapes))
    kinds: dict[frozenset[tuple[str, str]], list[str]] = {}
    for block in modules.innermost_blocks(classes):
        inside = (own for path, own in calls.items() if modules.is_inside(path, block))
        kinds.setdefault(frozenset().union(*inside), []).append(block)
    return tuple(map(tuple, kinds.values()))


def _calls(eager: CellProfile, operator: str) -> bool:
    return eager.has_trace and bool(eager.trace.host["name"].str.match(operator).any())


def _idle_share(profile: CellProfile) -> float | None:
    wall_us = wall_time.wall_us(profile)
    if not (wall_us and profile.has_trace and profile.totals.on_gpu):
        return None
    return max(1 - profile.totals.busy_us / wall_us, 0.0)


def _change(finding: Finding | StepChange, candidate: Recipe, subject: TuningSubject) -> Change:
    if finding.code == "slow-optimizer":
        return moves.faster_optimizer(subject)
    # A shorter compile promises no quicker step, and the search tries scopes and modes anyway.
    if finding.candidate is None or finding.code == "slow-compile":
        return {}
    params = {**candidate.params, **finding.candidate.params}
    suggested = Recipe.of(replace(finding.candidate, params=params))
    if candidate[COMPILER] == EAGER and suggested[CUDA_GRAPHS]:
        return {CUDA_GRAPHS: True}
    return suggested.change_from(candidate) if suggested[COMPILER] == candidate[COMPILER] else {}


def _unfused_optimizer(eager: CellProfile) -> str | None:
    if not eager.has_trace or _calls(eager, _FUSED_STEP):
        return None
    name = optimizer_name(eager.trace)
    return name and name.lower()


def _side_by_side(eager: CellProfile, plan: Plan) -> int:
    if plan.script:
        # They take turns in one process, unless each needs an empty cache.
        return 1 if plan.settings.cold else _MOST_SIDE_BY_SIDE
    peak = eager.timing.eager.peak_bytes if eager.timing else None
    if peak is None or eager.device is None:
        return 1
    in_memory = int(eager.device.memory_bytes / (_CELL_OVER_PEAK * peak + _CUDA_CONTEXT_BYTES))
    return max(1, min(plan.settings.jobs, in_memory, _MOST_SIDE_BY_SIDE))
