"""The search over a script's edits, on simulated jobs whose best patch is known."""

from dataclasses import dataclass, field, replace

import pytest

from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.patches.search import (
    ExpectedGain,
    OfferedEdit,
    PatchSearch,
    PatchTrial,
)
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Goal
from compiletui.profiling.records.versions.training import TrainingCheck
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.tuning.patches.costs import TrialCosts
from compiletui.profiling.tuning.patches.knowledge import EditKnowledge
from compiletui.profiling.tuning.patches.policy import NextTrial, PatchPolicy
from compiletui.profiling.tuning.patches.results import PatchResult

OFFERED = (
    OfferedEdit("workers", "workers", answers=("data-wait",)),
    OfferedEdit("prefetch", "prefetch", answers=("data-wait",)),
    OfferedEdit("metrics", "metrics", answers=("host-sync",)),
    OfferedEdit("graph", "graph", answers=("host-bound",), needs=("metrics",)),
    OfferedEdit("fused", "fused", answers=("slow-optimizer",)),
    OfferedEdit("layout", "layout", is_worth_a_guess=True),
    OfferedEdit("compile:a", "a", is_worth_a_guess=True, backend="inductor", compile_s=60),
    OfferedEdit("compile:b", "b", is_worth_a_guess=True, backend="inductor", compile_s=60),
)


@dataclass
class Job:
    """Its step is the slowest of its loader, its host and its GPU. `prefetch` does nothing."""

    loader_ms: float = 280
    host_ms: float = 100
    gpu_ms: float = 60
    wrong: tuple = ()
    crashes: tuple = ()
    repeats_itself: bool = True
    lanes: int = 1
    noise: float = 1.04
    checks_overrun: float = 1
    goal: Goal = field(default_factory=Goal)
    offered: tuple = OFFERED
    results: list = field(default_factory=list)
    now: float = 0.0
    costs: TrialCosts = field(default_factory=lambda: TrialCosts(12, 3, 3, 6))

    def parts(self, edits):
        gpu = {"layout": 0.8, "compile:a": 0.9, "compile:b": 0.7}
        gpu_ms = self.gpu_ms
        for name in edits:
            gpu_ms *= gpu.get(name, 1)
        return {
            "data-wait": self.loader_ms / (10 if "workers" in edits else 1),
            "host-bound": 1 if "graph" in edits else self.host_ms,
            "kernels": gpu_ms,
        }

    def plan(self, edits):
        parts = self.parts(edits)
        code = max(parts, key=parts.get)
        return (ExpectedGain(code, f"end {code}", 2.0),)

    def known(self, left_out=()):
        search = PatchSearch(self.offered, plan=self.plan(()))
        return EditKnowledge(search, self.results, self.goal, left_out)

    def result(self, number, trial, seconds, limit_s):
        seconds *= self.checks_overrun if trial.is_checked else 1
        trial = replace(trial, finished=trial.started + min(seconds, limit_s))
        if seconds > limit_s:
            return PatchResult(number, trial, Status.CANCELLED)
        if set(trial.edits) & set(self.crashes):
            return PatchResult(number, trial, Status.FAILED, "it raised")
        check = None
        if trial.is_checked:
            check = TrainingCheck(Outcome.PASSED if self.repeats_itself else Outcome.SKIPPED, "")
            if set(trial.edits) & set(self.wrong):
                return PatchResult(
                    number, trial, Status.WRONG, check=TrainingCheck(Outcome.FAILED, "")
                )
        sides = trial.base, trial.edits
        before, after = (1000 * max(self.parts(edits).values()) for edits in sides)
        gain = Speedup(*(before / after * end for end in (1, 1 / self.noise, self.noise)))
        compiles = tuple(60.0 * any(name.startswith("compile") for name in each) for each in sides)
        trial = replace(trial, plan=self.plan(trial.edits))
        peak = 3 if "graph" in trial.edits else 1
        return PatchResult(
            number, trial, Status.OK, None, check, gain, (before, after), compiles, peak
        )

    def tune(self, budget_s, left_out=()):
        costs, since, running = self.costs, self.now, []
        while True:
            known = self.known(left_out)
            policy = PatchPolicy(known, costs, since, only_checks=bool(left_out))
            wanted = len(running) < self.lanes and policy.next_trial(since + budget_s - self.now)
            if wanted:
                number, trial = len(self.results), replace(wanted.trial, started=self.now)
                self.results.append(PatchResult(number, trial, Status.RUNNING))
                running.append(self.result(number, trial, costs.of(trial, known), wanted.limit_s))
            elif running:
                ended = min(running, key=lambda result: result.trial.finished)
                running.remove(ended)
                self.results[ended.number], self.now = ended, ended.trial.finished
            else:
                assert self.now <= since + budget_s + 1e-6
                self.is_complete = not policy.has_more_to_try
                return set(known.answer.trial.edits) if known.answer else None


def test_it_follows_the_bottleneck_and_drops_what_adds_nothing():
    job = Job()
    assert job.tune(2000) == {"workers", "metrics", "graph", "layout", "compile:b"}
    assert job.is_complete
    first = job.results[0].trial
    assert (first.tries, first.why) == (("workers", "prefetch"), "the plan says to end data-wait")
    assert not any("fused" in result.trial.edits for result in job.results)
    assert job.known().answer.speedup.value == pytest.approx(280 / (60 * 0.8 * 0.7))


def test_a_slight_gain_in_the_plan_stays_out_of_the_first_answer():
    class WithSlightGain(Job):
        def plan(self, edits):
            return (*super().plan(edits), ExpectedGain("slow-optimizer", "fuse it", 1.05))

    job = WithSlightGain(lanes=3)
    job.tune(2000)
    first = job.results[0].trial
    assert (first.edits, first.is_checked) == (("workers", "prefetch"), True)
    (fused, *_) = (result.trial for result in job.results if "fused" in result.trial.tries)
    assert fused.started >= first.finished


def test_with_no_time_for_a_second_attempt_only_the_best_edit_is_checked_first():
    class WithTwoGains(Job):
        def plan(self, edits):
            return (ExpectedGain("slow-optimizer", "fuse it", 1.2), *super().plan(edits))

    for budget_s, edits in ((60, {"workers"}), (300, {"workers", "prefetch", "fused"})):
        job = WithTwoGains()
        job.tune(budget_s)
        assert job.results[0].has_passed
        assert set(job.results[0].trial.edits) == edits


def test_a_first_check_may_count_on_the_overtime():
    job = Job()
    policy = PatchPolicy(job.known(), job.costs, since=0)
    left_s = job.costs.of(policy.next_trial(1000).trial, job.known()) - 1
    assert not policy.next_trial(left_s).trial.is_checked
    assert policy.next_trial(left_s, overtime_s=2).trial.is_checked


class WithSlowSteps(Job):
    """Its GPU sets the pace once it has workers, and the plan expects little of its layout."""

    def __init__(self, **fields):
        layout = replace(OFFERED[5], answers=("layout-copies",))
        idle = [OfferedEdit(name, name, is_worth_a_guess=True) for name in ("idle", "idler")]
        offered = (OFFERED[0], layout, *idle, OFFERED[7])
        costs = TrialCosts(9, 18, 8, 5, has_slow_steps=True)
        super().__init__(host_ms=1, offered=offered, costs=costs, **fields)

    def plan(self, edits):
        slight = () if "layout" in edits else (ExpectedGain("layout-copies", "convert", 1.08),)
        return (*super().plan(edits), *slight)


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("budget_s", range(200, 500, 20))
def test_with_slow_steps_the_time_goes_to_compiling_before_slight_gains(lanes, budget_s):
    job = WithSlowSteps(lanes=lanes)
    assert job.tune(budget_s) == {"workers", "layout", "compile:b"}
    assert job.results[0].trial.edits == ("workers", "layout")


def test_with_slow_steps_a_compile_is_checked_at_once_however_much_time_is_left():
    job = WithSlowSteps()
    job.tune(1000)
    second = job.results[1].trial
    assert (second.edits, second.is_checked) == (("workers", "layout", "compile:b"), True)
    assert any("idle" in result.trial.edits for result in job.results[2:])


@pytest.mark.parametrize(("budget_s", "is_kept"), [(220, True), (2000, False)])
def test_with_slow_steps_a_compile_brings_the_edits_that_remove_waits(budget_s, is_kept):
    """Here they add nothing, which only a longer search has the time to find."""
    job = WithSlowSteps()
    job.offered += (OFFERED[2],)
    best = job.tune(budget_s)
    assert job.results[1].trial.edits == ("workers", "layout", "metrics", "compile:b")
    assert best == {"workers", "layout", "compile:b", *["metrics"] * is_kept}


def test_a_wrong_edit_that_came_along_does_not_cost_the_compile():
    job = WithSlowSteps(wrong=("metrics",))
    job.offered += (OFFERED[2],)
    assert job.tune(2000) == {"workers", "layout", "compile:b"}
    assert job.known().banned == {"metrics"}


def test_with_slow_steps_a_compile_may_count_on_the_overtime():
    job = WithSlowSteps()
    job.tune(150)
    del job.results[1:]
    policy = PatchPolicy(job.known(), job.costs, since=0)
    compiling = policy.next_trial(1000).trial
    assert "compile:b" in compiling.edits
    left_s = job.costs.of(compiling, job.known()) - 1
    assert "compile:b" not in policy.next_trial(left_s).trial.edits
    assert policy.next_trial(left_s, overtime_s=2) == NextTrial(compiling, left_s)


@pytest.mark.parametrize(("launches", "rounds", "later_rounds"), [(1, 6, 2), (2, 4, 1)])
def test_a_later_check_repeats_only_the_edited_versions_launches(launches, rounds, later_rounds):
    """The first made two attempts, and took as long as that should."""
    job, costs = Job(), TrialCosts(10, 5, 2, launches)
    trial = PatchTrial(("layout",), tries=("layout",), is_checked=True)
    timing_s = costs.of(replace(trial, is_checked=False), job.known())
    first = job.result(0, trial, timing_s + 12 * rounds, 1000)
    job.results.append(replace(first, check=replace(first.check, attempts=2)))
    assert costs.of(trial, job.known()) == pytest.approx(timing_s + 12 * later_rounds)


def test_a_slight_gain_is_timed_before_a_check_is_spent_on_it():
    class WithOnlyASlightGain(Job):
        def plan(self, edits):
            return (ExpectedGain("slow-optimizer", "fuse it", 1.05),)

    job = WithOnlyASlightGain()
    job.tune(2000)
    fused = [result.trial for result in job.results if "fused" in result.trial.edits]
    assert fused[0] is job.results[0].trial
    assert not any(trial.is_checked for trial in fused)


@pytest.mark.parametrize("budget_s", range(130, 260, 20))
def test_slight_gains_leave_time_for_compiling_though_there_is_no_answer_yet(budget_s):
    class WithASlightWait(Job):
        def plan(self, edits):
            return (ExpectedGain("data-wait", "add a worker", 1.05),)

    idle = [OfferedEdit(name, name, is_worth_a_guess=True) for name in ("idle", "idler")]
    offered = (OFFERED[0], *idle, OFFERED[7])
    job = WithASlightWait(loader_ms=1, host_ms=1, offered=offered, costs=TrialCosts(25, 5, 2, 6))
    assert job.tune(budget_s) == {"compile:b"}


def test_an_edit_has_no_gain_of_its_own_from_beating_its_alternative():
    job = Job()
    assert "compile:b" in job.tune(2000)
    assert job.known().own_trial("compile:b") is None
    assert job.known().own_trial("layout").speedup.value == pytest.approx(1 / 0.8)


def test_a_host_that_slows_down_gives_a_loser_no_further_try():
    class OnASlowingHost(Job):
        def parts(self, edits):
            slowdown = 1.5 if len(self.results) > 1 else 1
            return {name: slowdown * ms for name, ms in super().parts(edits).items()}

    job = OnASlowingHost(offered=(OFFERED[0], OFFERED[5]))
    assert job.tune(2000) == {"workers"}
    assert [result.trial.tries for result in job.results] == [("workers",), ("layout",)]


def test_an_edit_that_only_came_along_in_a_check_stays_out_when_another_is_left_out():
    job = Job(offered=(OFFERED[0], OFFERED[4]))
    for edits in (("workers",), ("workers", "fused")):
        trial = PatchTrial(edits, tries=edits, is_checked=True)
        job.results.append(job.result(len(job.results), trial, 10, 100))
    assert job.known().answer.trial.edits == ("workers",)
    assert job.known(left_out=("workers",)).leader == ()


def test_a_cure_is_not_tried_once_its_way_of_compiling_has_been_replaced():
    cure = OfferedEdit("cure", "cure", is_worth_a_guess=True, needs=("compile:a",))
    job = Job(loader_ms=1, host_ms=1, offered=(*OFFERED[6:], cure))
    first, second = ("compile:a",), ("compile:b",)
    for trial in (
        PatchTrial(first, (), first),
        PatchTrial((*first, "cure"), first, ("cure",)),
        PatchTrial(second, first, second),
    ):
        job.results.append(job.result(len(job.results), trial, 100, 1000))
    assert job.tune(3000) == {"compile:b"}
    assert sum("cure" in result.trial.edits for result in job.results) == 1


def test_trials_that_compile_correct_the_estimates_too():
    job, costs = Job(), TrialCosts(12, 3, 3, 6)
    trial = PatchTrial(("compile:a",), tries=("compile:a",))
    without_compiling_s = costs.of(trial, job.known()) - 60
    job.results.append(job.result(0, trial, 60 + 4 * without_compiling_s, 1000))
    assert costs.of(PatchTrial(("layout",)), job.known()) == pytest.approx(4 * without_compiling_s)


@pytest.mark.parametrize(("launches", "expected_s"), [(6, (60, 60, 24)), (2, (120, 84, 48))])
def test_a_check_finds_nothing_in_the_cache_from_a_timing(launches, expected_s):
    """Its launch compiles beside the timed one only where there is room for both."""
    costs, job, found_s = TrialCosts(12, 3, 3, launches), Job(), []
    timing = PatchTrial(("compile:a",), tries=("compile:a",))
    check, plain = replace(timing, is_checked=True), PatchTrial(("layout",), is_checked=True)
    for trial in (timing, check, check):
        found_s.append(costs.of(check, job.known()) - costs.of(plain, job.known()))
        job.results.append(job.result(len(job.results), trial, 100, 1000))
    assert found_s == pytest.approx(expected_s)


def test_a_compile_from_the_cache_is_expected_to_take_as_long_as_it_did():
    job, trial = Job(), PatchTrial(("compile:a",), tries=("compile:a",))
    for number, compile_s in enumerate((60, 7)):
        job.results.append(replace(job.result(number, trial, 100, 1000), compiles_s=(0, compile_s)))
    compiling_s, plain_s = (job.costs.of(t, job.known()) for t in (trial, PatchTrial(("layout",))))
    assert compiling_s - plain_s == pytest.approx(7)


def test_trials_side_by_side_come_to_the_same_patch_sooner():
    alone, together = Job(), Job(lanes=3)
    assert together.tune(2000) == alone.tune(2000)
    assert together.now < alone.now


def test_every_budget_that_holds_one_check_ends_on_a_checked_gain():
    for lanes in (1, 3):
        for budget_s in range(40, 600, 10):
            job = Job(lanes=lanes)
            assert "workers" in job.tune(budget_s), (lanes, budget_s)
            assert job.known().answer.has_passed


def test_checks_that_take_three_times_their_estimate_still_leave_a_checked_gain():
    for budget_s in range(120, 600, 20):
        assert "workers" in Job(checks_overrun=3).tune(budget_s), budget_s


def test_a_budget_too_short_for_a_check_gives_a_patch_that_is_not_verified():
    job = Job()
    assert job.tune(25) is None
    assert "workers" in job.known().unverified.trial.edits
    assert not job.is_complete


def test_an_edit_that_trains_differently_is_found_and_the_others_are_kept():
    for wrong in ("layout", "workers", "graph"):
        job = Job(wrong=(wrong,))
        best = job.tune(5000)
        assert job.known().banned == {wrong}
        assert wrong not in (best or ())
        assert wrong == "workers" or "workers" in best
        assert job.known().unverified is None


def test_an_edit_that_crashes_costs_its_companions_nothing():
    assert Job(crashes=("prefetch", "compile:b")).tune(3000) == {
        *("workers", "metrics", "graph", "layout", "compile:a")
    }


def test_a_job_that_cannot_be_checked_has_no_answer_but_shows_what_was_faster():
    job = Job(repeats_itself=False)
    assert job.tune(600) is None
    assert job.known().unverified.speedup.value > 2


def test_a_compile_that_cannot_finish_is_not_started():
    slow = tuple(replace(edit, compile_s=10 * edit.compile_s) for edit in OFFERED)
    job = Job(offered=slow)
    assert job.tune(400) == {"workers", "metrics", "graph", "layout"}
    assert not any(result.was_cut_short for result in job.results)
    assert not job.is_complete


def test_few_steps_do_not_repay_a_compile_and_a_memory_limit_is_kept():
    assert Job(goal=Goal(steps=500)).tune(3000) == {"workers", "metrics", "graph", "layout"}
    assert Job(goal=Goal(max_memory_bytes=2)).tune(3000) == {"workers"}


def test_leaving_an_edit_out_takes_what_needs_it_along_and_checks_the_rest():
    job = Job()
    job.tune(2000)
    before = len(job.results)
    rest = job.tune(300, left_out=("metrics",))
    assert [result.has_passed for result in job.results[before:]] == [True]
    assert "workers" in rest
    assert not rest & {"metrics", "graph"}


def test_an_edit_that_comes_after_another_is_not_tried_if_that_one_cures_the_trouble():
    job = Job(offered=(OFFERED[0], replace(OFFERED[1], comes_after=("workers",))))
    assert job.tune(1000) == {"workers"}
    assert [result.trial.edits for result in job.results] == [("workers",)]


def test_a_last_try_that_adds_nothing_does_not_replace_the_checked_patch():
    idle = OfferedEdit("idle", "idle", is_worth_a_guess=True)
    job = Job(offered=(OFFERED[0],))
    job.tune(1000)
    job.offered += (idle,)
    assert job.tune(30) == {"workers"}
    assert (job.results[-1].trial.edits, job.results[-1].has_passed) == (("workers", "idle"), True)


def test_a_speed_up_that_a_slow_host_flattered_does_not_keep_an_idle_edit():
    job = Job(offered=OFFERED[:2])
    job.tune(1000)
    first = job.results[0]
    assert first.trial.edits == ("workers", "prefetch")
    before, after = first.walls_us
    flattered = {"speedup": Speedup(4, 3.9, 4.1), "walls_us": (1.4 * before, 0.98 * after)}
    job.results[0] = replace(first, **flattered)
    assert job.known().answer.trial.edits == ("workers",)


def test_a_noisy_machine_leaves_the_answer_open_and_resuming_times_those_edits_again():
    job = Job(loader_ms=120, noise=1.3)
    assert job.tune(2000) is None
    assert not job.is_complete
    job.noise = 1.04
    assert {"workers", "graph"} <= job.tune(2000)


def test_an_edit_in_words_is_measured_but_never_in_the_patch():
    flagged = (replace(OFFERED[0], in_words="Pass --workers 10."), *OFFERED[2:6])
    job = Job(offered=flagged)
    assert job.tune(1000) is None
    assert job.known().own_trial("workers").speedup.value == 2.8
    assert job.known().unverified is None
