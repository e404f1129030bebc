"""Versions take turns while their verdict is in doubt, but not up to a tuning's deadline."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from compiletui.profiling.capture.engine.samples import FEWEST_ROUNDS
from compiletui.profiling.capture.engine.steps import run_to_end
from compiletui.profiling.capture.supervise.versions import timer
from compiletui.profiling.records.launch import TakenTurns, TurnTime
from compiletui.profiling.records.messages import Limits
from compiletui.profiling.records.plan import Settings


class NoisyVersion:
    """Each of its turns takes a second."""

    def __init__(self, clock, steps_us):
        self.clock, self.steps_us, self.turns = clock, steps_us, TakenTurns()

    def take_turn(self, loop_period=1):
        self.told = loop_period
        self.clock.now += 1
        number = self.turns.count
        taken = TurnTime(number, self.steps_us[number % len(self.steps_us)], 0.0, 10)
        times = (*self.turns.times, taken) if number else ()
        self.turns = replace(self.turns, count=number + 1, times=times)
        yield


def seconds_and_rounds(monkeypatch, deadline, is_first_answer=False):
    clock = SimpleNamespace(now=0.0, time=lambda: clock.now, monotonic=lambda: clock.now)
    monkeypatch.setattr(timer, "time", clock)
    versions = [NoisyVersion(clock, (100, 140)), NoisyVersion(clock, (80, 150, 120))]
    limits = Limits(deadline, 0, 0, is_first_answer=is_first_answer)
    timing = timer.VersionTimer(None, Settings(timing_s=3.0), None, None, None, limits)
    (found,) = run_to_end(timing._take_turns(versions))
    return clock.now, len(found.backend.blocks_us)


def test_the_turns_end_in_time_for_their_result_to_be_saved(monkeypatch):
    assert seconds_and_rounds(monkeypatch, math.inf)[0] > 30
    assert 20 < seconds_and_rounds(monkeypatch, 30)[0] < 30


def test_a_deadline_never_gives_a_result_without_an_interval(monkeypatch):
    assert seconds_and_rounds(monkeypatch, 1)[1] == FEWEST_ROUNDS


def test_only_a_first_answer_may_rest_on_fewer_rounds(monkeypatch):
    assert seconds_and_rounds(monkeypatch, 1, is_first_answer=True)[1] == 3


@pytest.mark.parametrize(("slower", "period"), [(1, 100), (2.5, 100), (10, 1)])
def test_a_period_that_one_version_has_found_is_covered_by_the_other(slower, period):
    clock = SimpleNamespace(now=0.0)
    versions = [NoisyVersion(clock, (100 * slower,)), NoisyVersion(clock, (100,))]
    versions[0].turns = TakenTurns(step_us=100 * slower)
    versions[1].turns = TakenTurns(step_us=100, loop_period=100)
    timing = timer.VersionTimer(None, Settings(timing_s=1e-9), None, None, None, None)
    run_to_end(timing._take_turns(versions))
    assert [each.told for each in versions] == [period, 100]
