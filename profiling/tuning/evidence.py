"""What the search learns from profiles: what is tuned, and what each cell's findings suggest."""

from dataclasses import dataclass, replace

from compiletui.profiling.analysis import findings, wall_time
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.findings.optimizer import optimizer_name
from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.records.tuning import Tuning
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.tuning.search import moves
from compiletui.profiling.tuning.search.facts import Move, TuningSubject
from compiletui.profiling.tuning.search.recipe import COMPILER, CUDA_GRAPHS, Change, Recipe
from compiletui.profiling.tuning.standings import candidate_of
from compiletui.workloads.parameters import with_defaults

_OF_WORKLOADS = frozenset({"optimizer", "channels_last", "matmul", "autocast"})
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
    return TuningSubject(
        tuning.goal,
        params,
        changeable=_OF_SCRIPTS if plan.script else _OF_WORKLOADS - set(tuning.own_params),
        compiler=tuning.compiler,
        other_backends=tuning.other_backends,
        is_script=plan.script is not None,
        on_gpu=eager.cell.plan.device.startswith("cuda"),
        uses_tf32=bool(eager.compilation and eager.compilation.tf32_matmul),
        optimizer=_unfused_optimizer(eager)
        if plan.script or params["optimizer"] != "none"
        else None,
        compiles_itself=bool(eager.compilation and eager.compilation.own_compiles),
        has_loss=eager.compilation is None or eager.compilation.has_loss,
        classes=labels.classes if labels else {},
        side_by_side=_side_by_side(eager, plan),
    )


def diagnose(profiles: RunProfiles, cell: Cell, subject: TuningSubject) -> Diagnosis:
    evidence = Evidence(profiles.comparison(cell))
    found, candidate = findings.find(evidence), candidate_of(cell.plan)
    hints = []
    for finding in found:
        if change := _change(finding, candidate, subject):
            stake = (finding.at_stake_us or 0) / (evidence.wall_us or float("inf"))
            why = f"{candidate.title} has the finding {finding.code}"
            hints.append(Move(change, min(stake or _UNKNOWN_STAKE, _LARGEST_STAKE), why))
    made_worse = (finding.message for finding in found if finding.code in _MADE_WORSE)
    return Diagnosis(tuple(hints), next(made_worse, None), _idle_share(profiles.profile(cell)))


def _idle_share(profile: CellProfile) -> float | None:
    wall_us = wall_time.wall_us(profile)
    if not (wall_us and profile.has_trace and profile.totals.on_gpu):
        return None
    return max(1 - profile.totals.busy_us / wall_us, 0.0)


def _change(finding: Finding, candidate: Recipe, subject: TuningSubject) -> Change:
    if finding.code == "slow-optimizer":
        return moves.faster_optimizer(subject)
    if finding.candidate is None:
        return {}
    params = {**candidate.params, **finding.candidate.params}
    suggested = Recipe.of(replace(finding.candidate, params=params))
    if candidate[COMPILER] == EAGER and suggested[CUDA_GRAPHS]:
        return {CUDA_GRAPHS: True}
    return suggested.change_from(candidate) if suggested[COMPILER] == candidate[COMPILER] else {}


def _unfused_optimizer(eager: CellProfile) -> str | None:
    if not eager.has_trace or eager.trace.host["name"].str.match(_FUSED_STEP).any():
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
