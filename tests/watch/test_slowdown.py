"""A slower step is found with its first step and its line, and sound jobs raise nothing."""

import random
import re

import pytest

from compiletui.profiling.records.host.samples import HostActivity
from compiletui.profiling.sources.watched import WatchSource
from tests.watch.staging import StagedRank, planned, site

FORWARD, BACKWARD = site(10, activity=HostActivity.TORCH), site(11, activity=HostActivity.TORCH)
LOG, EVALUATE = site(20, "log"), site(30, "evaluate")
DECODE, FETCH = (site(line, "decode", HostActivity.LOADER) for line in (88, 9))
USUAL = {FORWARD: 4000, BACKWARD: 6000}


def take(rank, count, parts=lambda step: {}, **more):
    """Steps of `USUAL`, with 5% of noise, to which `parts` adds microseconds at some sites."""

    def every_part(step):
        noise = random.Random(step).uniform(0.95, 1.05)
        added = parts(step)
        return {at: (USUAL.get(at, 0) + added.get(at, 0)) * noise for at in USUAL | added}

    def shares(step):
        times = every_part(step)
        return {at: us / sum(times.values()) for at, us in times.items()}

    return rank.steps(count, lambda step: sum(every_part(step).values()), main=shares, **more)


def health_of(count, parts, **more):
    run = planned()
    take(StagedRank(run), count, parts, **more).save()
    return WatchSource(run).health()


def pauses(step):
    return {EVALUATE: 5e6} if step % 500 == 499 else {}


def calls(step):
    return 200 if pauses(step) else 1


def test_a_jump_is_placed_at_its_step_and_line_despite_evaluations():
    health = health_of(3000, lambda n: pauses(n) | {LOG: 4000 * (n >= 1234)}, calls=calls)
    (finding,) = health.findings
    assert (finding.code, finding.step, finding.location.line) == ("slowdown", 1234, 20)
    assert finding.at_stake_us == pytest.approx(4000, rel=0.05)
    line_ms = re.search(r"train.py:20 in log went from 0 to ([\d.]+) ms", finding.message)[1]
    assert float(line_ms) == pytest.approx(4, rel=0.02)
    assert len(finding.details) == 2


def test_a_climb_is_dated_from_where_it_left_the_level():
    (finding,) = health_of(4000, lambda n: {LOG: max(n - 2000, 0) * 4}).findings
    assert (finding.step, finding.location.line) == (pytest.approx(2000, abs=200), 20)
    assert "Since about step" in finding.message


def test_a_loader_whose_waits_come_in_bursts_is_blamed_by_its_workers_line():
    def wait_us(step):
        return 60_000 if step >= 1000 and step % 8 == 0 else 0

    run = planned()
    rank = take(StagedRank(run), 1000, workers={site(80): 1.0, DECODE: 1.0})
    workers = {site(80): 0.6, DECODE: 7.0}
    take(rank, 1000, lambda n: {FETCH: wait_us(n)}, wait_us=wait_us, workers=workers).save()
    (finding,) = WatchSource(run).health().findings
    assert (finding.step, finding.location.line) == (pytest.approx(1000, abs=100), 88)
    assert "The wait for data went from 0 to 7." in finding.message


def test_a_slowdown_is_found_after_a_slow_warm_up_and_an_episode_that_passed():
    def parts(step):
        return {FORWARD: 30_000 * (step < 100 or 900 < step < 1100), LOG: 3000 * (step >= 6000)}

    (finding,) = health_of(7000, parts).findings
    assert (finding.step, finding.location.line) == (6000, 20)


def test_the_rank_that_slowed_is_named_and_not_those_that_wait_for_it():
    run = planned()
    for number, at in enumerate((BACKWARD, LOG, BACKWARD)):
        take(StagedRank(run, number, 3), 2000, lambda n, at=at: {at: 8000 * (n >= 1000)}).save()
    (finding,) = WatchSource(run).health().findings
    assert (finding.rank, finding.location.line) == (1, 20)
    assert finding.message.endswith("on rank 1.")


@pytest.mark.parametrize(
    ("parts", "more"),
    [
        (pauses, {"calls": calls}),
        (pauses, {}),
        (lambda n: {EVALUATE: 1e5 * (n > 1500 and n % 50 == 0)}, {}),
        (lambda n: {EVALUATE: 60e6 * (n == 2999)}, {}),
        (lambda n: {FORWARD: 20_000 * 0.99**n}, {}),
        (lambda n: {LOG: 5000 * (1000 < n < 2000)}, {}),
        (lambda n: {LOG: 5000 * (n // 500 % 2)}, {}),
    ],
    ids=["evaluations", "checkpoints", "late", "at-the-end", "warm-up", "passed", "phases"],
)
def test_a_sound_job_raises_nothing(parts, more):
    health = health_of(3000, parts, **more)
    assert (health.findings, health.warnings) == ((), ())


def test_steps_that_we_slowed_do_not_count():
    run = planned()
    take(take(StagedRank(run), 1000), 1000, lambda n: {LOG: 9000}, disturbed=True).save()
    assert WatchSource(run).health().findings == ()


@pytest.mark.parametrize(
    ("added", "queued_us", "cause"),
    [(USUAL, 0, "no line grew more than the others"), ({BACKWARD: 9000}, 4e5, "waits for a core")],
)
def test_a_busier_machine_is_a_warning_and_no_finding(added, queued_us, cause):
    run = planned()
    take(take(StagedRank(run), 1000), 1000, lambda n: added, queued_us=queued_us).save()
    health = WatchSource(run).health()
    (warning,) = health.warnings
    assert (health.findings, warning.code) == ((), "slower-everywhere")
    assert cause in warning.message


def test_a_python_line_is_still_blamed_on_a_machine_that_has_become_busier():
    run = planned()
    rank = take(StagedRank(run), 1000)
    take(rank, 1000, lambda n: USUAL | {LOG: 20_000}, queued_us=5e5).save()
    (finding,) = WatchSource(run).health().findings
    assert (finding.location.line, "waits longer for a core" in finding.message) == (20, True)


def test_a_part_is_never_said_to_be_longer_than_the_step_that_has_eased_since():
    def parts(step):
        return {LOG: 0 if step < 1000 else 200_000 if step < 1900 else 90_000}

    (finding,) = health_of(2000, parts).findings
    step_ms, line_ms = map(float, re.findall(r"to ([\d.]+) ms", finding.message))
    assert 0.85 * step_ms < line_ms < step_ms


def test_a_rank_is_not_blamed_for_waiting_on_one_that_lacks_a_core():
    run = planned()
    for number, queued_us in enumerate((0, 4e5)):
        rank = take(StagedRank(run, number, 2), 1000)
        take(rank, 1000, lambda n: {BACKWARD: 9000}, queued_us=queued_us).save()
    health = WatchSource(run).health()
    assert health.findings == ()
    assert "rank 1 now waits for a core" in health.warnings[0].message
