"""Finding the variable that holds growing memory, and keeping the script's signals its own."""

import functools
import signal
import weakref
from collections import defaultdict

import pytest
import torch
from torch import nn

from compiletui.profiling.capture.tasks.watch.events import EventLog
from compiletui.profiling.capture.tasks.watch.holders import Census
from compiletui.profiling.capture.tasks.watch.places import Places
from compiletui.profiling.records.watch.events import MOST_EVENTS

ROW_BYTES = 4 * 2**16


class Leaks:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(2, 2**16), nn.Tanh())
        self.history = defaultdict(list)
        self.running_total, self.seen_rows = torch.zeros(()), torch.zeros(1)

    def by_key(self, _):
        self.history["rate"].append(0.1)
        self.history["outputs"].append(self.model(torch.ones(2)).sum())

    def by_graph(self, _):
        self.running_total += self.model(torch.ones(2)).sum()

    def by_joining(self, _):
        self.seen_rows = torch.cat([self.seen_rows, torch.ones(2**16)])

    def by_cache(self, step):
        row_of(step)


@functools.cache
def row_of(step):
    return torch.ones(2**16)


@pytest.mark.parametrize(
    ("leak", "name", "words"),
    [
        (Leaks.by_key, "history", '["outputs"]'),
        (Leaks.by_graph, "running_total", "+="),
        (Leaks.by_joining, "seen_rows", "torch.cat"),
        (Leaks.by_cache, "cached", "functools.cache"),
    ],
)
def test_the_holder_and_its_line_are_found(monkeypatch, leak, name, words):
    from compiletui.profiling.capture.tasks.watch import variables

    leaks = Leaks()
    leaks.cached = row_of
    # The variables of pytest and of the other tests would use up the search.
    monkeypatch.setattr(variables, "_variables", lambda root: [(variables.Variable("", ""), root)])
    leak(leaks, -1)
    census = Census(leaks)
    for step in range(10):
        leak(leaks, step)
    first = census.grown(torch.device("cpu"), Places())[0]
    assert (first.name, words in first.place.text) == (name, True)
    assert first.size == pytest.approx(10 * ROW_BYTES, rel=0.05)
    row_of.cache_clear()


def test_looking_at_a_functions_variables_keeps_none_alive():
    batch = torch.ones(2)
    reference = weakref.ref(batch)
    Census()
    del batch
    assert reference() is None


def test_what_a_scripts_signal_handler_raises_is_never_swallowed():
    def preempted(*_):
        raise TimeoutError

    log, before = EventLog(), signal.signal(signal.SIGUSR2, preempted)
    try:
        with pytest.raises(TimeoutError), log.guarded("steps"):
            signal.raise_signal(signal.SIGUSR2)
        with log.guarded("steps"):
            raise TimeoutError
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert [each.code for each in log.events.warnings] == ["no-steps"]


def test_the_first_and_the_latest_events_are_kept():
    log, half = EventLog(), MOST_EVENTS // 2
    for number in range(1000):
        log.add("recompiles", number)
    assert log.events.recompiles == (*range(half), *range(1000 - half, 1000))
