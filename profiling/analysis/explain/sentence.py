"""The answer in one sentence: the speed-up, its largest gain and its largest loss."""

from dataclasses import dataclass

import pandas as pd

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.explain import mismatch, unchanged
from compiletui.profiling.analysis.explain.line_changes import line_changes
from compiletui.profiling.analysis.explain.wall_change import DATA, StepTimes, step_times
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.matching import causes
from compiletui.profiling.analysis.matching.work_kinds import (
    AROUND_ATTENTION,
    LIBRARY_KINDS,
    LOSS,
    OPTIMIZER,
)
from compiletui.profiling.analysis.text import duration, file_and_line
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import NOISE_FLOOR, Verdict

_COMPARABLE = 0.5
"""The share of the main effect from which a second one in its direction is named too."""
_NEVER_FUSED = (
    *LIBRARY_KINDS.values(),
    causes.UNMATCHED,
    causes.INPUT_COPIES,
    causes.RUNTIME,
    causes.REST,
    Family.LAYOUT.value,
)
_IN_A_SENTENCE = {
    LOSS: "the loss",
    OPTIMIZER: "the optimizer",
    AROUND_ATTENTION: "the work around attention",
}


@dataclass(frozen=True)
class _Effect:
    subject: str
    delta_us: float
    detail: str = ""
    may_be_noise: bool = False
    is_unchanged: bool = False
    """Whether both sides do this work alike on a CPU, so that it is never named."""

    def __str__(self) -> str:
        verb = "saved" if self.delta_us < 0 else "lost"
        detail = f" ({self.detail})" if self.detail else ""
        return f"{self.subject} {verb} {duration(abs(self.delta_us))}{detail}"


def sentence(comparison: Comparison, parts: pd.DataFrame) -> str:
    """`parts` are those of `wall_change.parts`.

    A wait for data that takes most of the step comes first, and a skipped check last.
    """
    sentences, profile = [_verdict(comparison, parts)], comparison.after
    if comparison.across_runs:
        return sentences[0]
    if wall_time.mostly_waits_for_data(profile):
        share = wall_time.data_wait_share(profile)
        sentences.insert(0, f"The step waits for its DataLoader {share:.0%} of the time.")
    if profile.check and profile.check.outcome is Outcome.SKIPPED:
        sentences.append("Results were not verified.")
    return " ".join(sentences)


def _verdict(comparison: Comparison, parts: pd.DataFrame) -> str:
    gain = comparison.speedup
    if gain is None:
        side = 0 if comparison.after.state.status is Status.OK else 1
        state = comparison.profiles[side].state
        cause = f": {state.error}" if state.error else ""
        return f"No verdict: {comparison.names[side]} is {state.status}{cause}."
    if unlike := mismatch.between_runs(comparison):
        return f"No verdict: {unlike.message}."
    before, after = step_times(comparison)
    host_effect = _host_effect(comparison, before, after)
    effects = [*_kernel_effects(comparison, parts), host_effect]
    if after.data_us != before.data_us:
        effects.append(_Effect(DATA, after.data_us - before.data_us))
    effects.sort(key=lambda effect: effect.delta_us, reverse=gain.value < 1)
    least_us = NOISE_FLOOR * max(before.wall_us, after.wall_us)
    direction = 1 if gain.value < 1 else -1
    # The timing confirms the main effect. Only the profiles show the others.
    main, *others = [each for each in effects if not each.is_unchanged]
    besides = _worth_adding(main, [each for each in others if not each.may_be_noise], least_us)
    if gain.verdict is Verdict.NOISE:
        interval = f"No clear difference in wall time ({gain.low:.2f}x to {gain.high:.2f}x)"
        work = f"from {duration(before.busy_us)} to {duration(after.busy_us)}"
        return f"{interval}; {comparison.after.trace.clock} goes {work}."
    verdict = f"{max(gain.value, 1 / gain.value):.2f}x {gain.verdict}"
    # A neighbour's turns on the GPU look like time spent waiting for the host.
    blames_host = host_effect in (main, *besides)
    if comparison.kernels_disturbed or (comparison.shared_gpu and blames_host):
        return f"{verdict}. The breakdown is uncertain, because the GPU was shared."
    # Only a GPU's kernel times hold still when the host's speed changes.
    moves_with_host = host_effect is main or not comparison.after.trace.on_gpu
    if moves_with_host and _is_repeat(comparison):
        return (
            f"{verdict}. That may be the machine, because both runs have the same source and the "
            "same speed-up over eager."
        )
    is_dwarfed = abs(main.delta_us) < _COMPARABLE * abs(effects[0].delta_us)
    if direction * main.delta_us <= 0 or is_dwarfed:
        return f"{verdict}. The profiles do not show why."
    *first, last = map(str, (main, *besides))
    listed = f"{', '.join(first)}, and {last}" if first else last
    return f"{verdict}: {listed}."


def _worth_adding(main: _Effect, others: list[_Effect], least_us: float) -> list[_Effect]:
    """A second effect that is comparable to the main one, and the largest opposite one."""
    notable = [effect for effect in others if abs(effect.delta_us) >= least_us]
    notable.sort(key=lambda effect: -abs(effect.delta_us))
    opposite = [effect for effect in notable if effect.delta_us * main.delta_us < 0]
    alike = [effect for effect in notable if effect not in opposite]
    comparable = [each for each in alike if abs(each.delta_us) >= _COMPARABLE * abs(main.delta_us)]
    return [*comparable[:1], *opposite[:1]]


def _is_repeat(comparison: Comparison) -> bool:
    """Whether the sides are two runs of the same source, with the same speed-up over eager."""
    if comparison.paired:
        return False
    if not (comparison.across_runs and comparison.by_source and comparison.same_source):
        return False
    before, after = map(wall_time.speedup_of, comparison.profiles)
    return bool(before and after and after.over(before).verdict is Verdict.NOISE)


def _kernel_effects(comparison: Comparison, parts: pd.DataFrame) -> list[_Effect]:
    if comparison.across_runs and comparison.by_source:
        return _line_effects(comparison)
    rows = parts[parts["is_family"]]
    fused = rows[(rows["delta_us"] < 0) & rows["label"].isin(_fused_labels(comparison))]
    others = rows.drop(fused.index)[["label", "before_us", "after_us"]]
    alike = unchanged.labels(comparison)
    effects = [
        _Effect(
            _IN_A_SENTENCE.get(label, label),
            after - before,
            may_be_noise=_may_be_noise(comparison, before, after),
            is_unchanged=label in alike,
        )
        for label, before, after in others.itertuples(index=False)
    ]
    if len(fused) > 1:
        label, delta_us = fused.sort_values("delta_us").iloc[0][["label", "delta_us"]]
        detail = f"{duration(-delta_us)} of it in {_IN_A_SENTENCE.get(label, label)}"
        effects.append(_Effect("fusion", fused["delta_us"].sum(), detail))
    elif len(fused):
        row, noun = fused.iloc[0], "kernels" if comparison.after.trace.on_gpu else "operators"
        counts = f"{row['before_kernels']:,.0f} {noun} became {row['after_kernels']:,.0f}"
        effects.append(_Effect("fusion", row["delta_us"], f"{row['label']}: {counts}"))
    return effects


def _may_be_noise(comparison: Comparison, before_us: float, after_us: float) -> bool:
    shorter, longer = sorted((before_us, after_us))
    return not comparison.after.trace.on_gpu and longer < wall_time.CPU_NOISE * shorter


def _fused_labels(comparison: Comparison) -> set[str]:
    """The causes under which only the second side runs kernels that Inductor generated."""
    found = []
    for profile, rows in zip(comparison.profiles, comparison.causes, strict=True):
        found.append(set(rows["label"][profile.is_fused[rows["row"]]]))
    return found[1] - found[0] - set(_NEVER_FUSED)


def _line_effects(comparison: Comparison) -> list[_Effect]:
    """Where the profiler stretched a side's work beyond its step, that work is scaled down."""
    scales = [side.wall_us / max(side.wall_us, side.busy_us) for side in step_times(comparison)]
    return [
        _Effect(
            file_and_line(change.location) or "work with no source line",
            change.after_us * scales[1] - change.before_us * scales[0],
            "it was edited" if change.edited else "",
        )
        for change in line_changes(comparison)
    ]


def _host_effect(comparison: Comparison, before: StepTimes, after: StepTimes) -> _Effect:
    delta_us = after.idle_us - before.idle_us
    if delta_us < 0 and after.launches < before.launches:
        noun = "launches" if comparison.after.trace.on_gpu else "operator calls"
        counts = f"{before.launches:,.0f} {noun} became {after.launches:,.0f}"
        return _Effect("less CPU overhead", delta_us, counts)
    first, second = map(host.host_us, comparison.traces)
    sign = 1 if delta_us > 0 else -1
    tasks = [task for task in host.Task if task is not host.Task.SYNCS]
    task = max(tasks, key=lambda task: sign * (second[task] - first[task]))
    if sign * sum(second[each] - first[each] for each in tasks) >= abs(delta_us) / 2:
        return _Effect("CPU overhead", delta_us, f"the largest change is in {task}")
    if not comparison.after.trace.on_gpu:
        return _Effect("time outside operators", delta_us)
    # The host is no slower, but the GPU finishes sooner and then has to wait for it.
    return _Effect("waiting for the CPU" if delta_us > 0 else "less idle time", delta_us)
