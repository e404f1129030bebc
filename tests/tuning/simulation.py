"""Runs the search against an invented job, whose times are round test values, on a mock clock."""

from dataclasses import dataclass, field, replace

from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.tuning.search import schedule
from compiletui.profiling.tuning.search.facts import Measurement, Result, TuningSubject
from compiletui.profiling.tuning.search.ranking import BASELINE, Ranking
from compiletui.profiling.tuning.search.schedule import End, Final
from compiletui.workloads.parameters import with_defaults

EAGER_US = 100_000
WORKLOAD_PARAMS = frozenset({"optimizer", "channels_last", "cudnn_benchmark", "matmul", "autocast"})


@dataclass(frozen=True)
class Truth:
    """What would happen to a candidate."""

    speedup: float = 1.0
    compile_s: float = 5.0
    status: Status = Status.OK
    error: str | None = None
    facts: dict = field(default_factory=dict)
    """Further fields of its Result."""


def stack(layers, block="Layer", parts=("Attention", "Mlp", "Norm", "Linear")):
    classes = {"": "Net", "layers": "ModuleList"}
    for n in range(layers):
        classes[f"layers.{n}"] = block
        classes |= {f"layers.{n}.{part.lower()}": part for part in parts}
    return classes | {"head": "Linear"}


def staged_widths(depths=(2, 2, 6, 2), parts=17):
    """Like Swin-T: each stage has its own width, and all but the last have two kinds of window."""
    classes, kinds = {"": "Net", "stem": "Conv2d", "stages": "Sequential", "head": "Linear"}, {}
    for stage, depth in enumerate(depths):
        classes |= {f"stages.{stage}": "Stage", f"stages.{stage}.blocks": "Sequential"}
        classes |= {f"stages.{stage}.merge{n}": f"Merge{n}" for n in range(6)}
        for number in range(depth):
            block = f"stages.{stage}.blocks.{number}"
            classes |= {block: "Block"} | {f"{block}.part{n}": f"Part{n}" for n in range(parts)}
            is_shifted = number % 2 == 1 and stage < len(depths) - 1
            kinds.setdefault((stage, is_shifted), []).append(block)
    return {"classes": classes, "block_kinds": tuple(map(tuple, kinds.values()))}


def job(classes=None, mode="train", **more):
    more = {"on_gpu": True, "side_by_side": 3, "changeable": WORKLOAD_PARAMS} | more
    params = with_defaults({"mode": mode} | more.pop("params", {}))
    return TuningSubject(params=params, classes=stack(8) if classes is None else classes, **more)


def measured(speedup, width=0.005, compile_s=None):
    gain = Speedup(speedup, speedup * (1 - width), speedup * (1 + width))
    return Measurement(Status.OK, None, gain, EAGER_US, compile_s)


@dataclass
class Simulation:
    job: TuningSubject
    truth: object
    """A function from a candidate to its Truth."""
    building_s: float = 3.0
    measuring_s: float = 4.0
    noise: object = lambda: 1.0
    results: dict = field(default_factory=dict)
    waves: list = field(default_factory=list)
    spent_s: float = 0.0
    is_complete: bool | None = None

    @property
    def ranking(self):
        return Ranking(list(self.results.values()), self.job.goal)

    @property
    def tried(self):
        return [candidate.title for candidate in self.results]

    def run(self, budget_s=300, start_s=0):
        self.spent_s = start_s
        for _ in range(200):
            left_s = budget_s - self.spent_s
            if left_s <= 0:
                self.is_complete = False
                return self
            action = schedule.next_action(self.job, list(self.results.values()), left_s, budget_s)
            if isinstance(action, End):
                self.is_complete = action.is_complete
                return self
            step = self._final if isinstance(action, Final) else self._wave
            self.spent_s += min(step(action, left_s), left_s)
        raise AssertionError("the search does not end")

    def _wave(self, wave, left_s):
        self.waves.append([proposal.candidate.title for proposal in wave.proposals])
        truths = {proposal: self.truth(proposal.candidate) for proposal in wave.proposals}
        preparing = {p: self.building_s + truth.compile_s for p, truth in truths.items()}
        in_time = [
            p for p in truths if preparing[p] <= wave.limit_s and truths[p].status is Status.OK
        ]
        working = [*in_time, *(result for result in self.results.values() if result.speedup)]
        has_answer = any(each.candidate.backend.name != "eager" for each in working)
        limit_s = wave.limit_s if has_answer else max(wave.limit_s, wave.patient_limit_s)
        clock_s = min(max(preparing.values()), limit_s)
        if self.job.is_script:
            clock_s = self.building_s
        for proposal, truth in truths.items():
            if self.job.is_script:
                clock_s += min(truth.compile_s, limit_s)
            first = Measurement(truth.status, truth.error, compile_s=truth.compile_s)
            if preparing[proposal] > limit_s and proposal.candidate != BASELINE:
                first = Measurement(Status.TIMEOUT, "no result")
            elif truth.status.measured:
                clock_s += self.measuring_s
                first = self._measure(proposal.candidate) if truth.status is Status.OK else first
            if clock_s > left_s:
                first = Measurement(Status.CANCELLED)
            self.results[proposal.candidate] = Result(
                proposal.candidate,
                first,
                parent=proposal.parent,
                preparing_s=min(preparing[proposal], limit_s),
                measuring_s=self.measuring_s,
                **truth.facts,
            )
        return clock_s

    def _final(self, final, left_s):
        compiles_s = [self.truth(candidate).compile_s for candidate in final.candidates]
        compiling_s = sum(compiles_s) if self.job.is_script else max(compiles_s)
        clock_s = self.building_s + compiling_s * (1 if self.job.goal.steps else 0.5)
        for candidate in final.candidates:
            clock_s += self.measuring_s
            if clock_s <= left_s:
                result = self.results[candidate]
                repeats = (*result.repeats, self._measure(candidate))
                self.results[candidate] = replace(result, repeats=repeats)
        return clock_s

    def _measure(self, candidate):
        truth = self.truth(candidate)
        if candidate == BASELINE:
            return measured(1.0)
        return measured(truth.speedup * self.noise(), compile_s=truth.compile_s or None)
