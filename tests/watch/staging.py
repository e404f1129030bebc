"""Watched runs from made-up steps.

run = planned()
rank = StagedRank(run)
rank.steps(1000, 10_000, main={site(12): 1.0})
rank.steps(1000, lambda step: 900_000 if step % 200 == 0 else 15_000, wait_us=5_000)
rank.save(recompiles=(...))
end(run)
"""

import shutil
import time
from dataclasses import replace
from pathlib import Path

from compiletui.profiling.records.environment import Device, Environment
from compiletui.profiling.records.host.samples import HostActivity, SampledPlace
from compiletui.profiling.records.labels import Texts
from compiletui.profiling.records.plan import FORMAT, Plan, WatchedCommand
from compiletui.profiling.records.watch.events import RankEvents
from compiletui.profiling.records.watch.folder import WatchFolder
from compiletui.profiling.records.watch.history import HistoryWriter
from compiletui.profiling.records.watch.status import NodeStatus, ProfileAnswer, RankStatus
from compiletui.profiling.records.watch.stretches import MemoryReading, SampledSite, stretch_of
from compiletui.profiling.runs import store
from tests.support import recorded

FILE = "/project/train.py"
SOURCE = "".join(f"line_{number}()\n" for number in range(1, 101))
STARTED = 1_767_225_600.0
NODE = "staged"


def place(line, function="train"):
    return SampledPlace(FILE, line, function, f"line_{line}()")


def site(line, function="train", activity=HostActivity.PYTHON):
    return SampledSite(place(line, function), None, activity)


def planned(name="watched"):
    plan = Plan(
        FORMAT,
        name,
        f"2026-01-01T00:00:{len(store.saved()):02}+00:00",
        cells=(),
        command="compiletui watch -- python train.py",
        directory=str(Path.cwd()),
        watched=WatchedCommand(("python", "train.py"), "train.py"),
    )
    run = store.create(plan)
    run.folder.watch.mkdir()
    devices = (Device("cuda:0", "Test device", 2**34, 132),)
    run.folder.environment.write(Environment("3.11", "2.11", "linux", devices))
    return run


def end(run, exit_code=0, **more):
    now = time.time()
    WatchFolder(run.folder).node(NODE).write(NodeStatus(NODE, STARTED, now, now, exit_code, **more))


def profiled(run, number, ranks=1):
    """Answers for each rank, with the eager cell of a recorded run as the profile."""
    folder, taken = WatchFolder(run.folder), recorded("pointwise")
    profile = folder.profile(number)
    shutil.copytree(taken.folder.path, profile.path, dirs_exist_ok=True)
    eager = tuple(cell for cell in taken.plan.cells if cell.backend == "eager")
    profile.plan.write(replace(taken.plan, cells=eager))
    for rank in range(ranks):
        folder.answer(number, rank).write(ProfileAnswer(100 * number, 3, 0.0))
    return profile.path


def _at(value, step):
    return value(step) if callable(value) else value


class StagedRank:
    """`now` is the made-up time at which its last step ended."""

    def __init__(self, run, rank=0, ranks=1, started=STARTED):
        self.folder = WatchFolder(run.folder).rank(rank)
        self.folder.path.mkdir(parents=True, exist_ok=True)
        self.folder.texts.write(Texts({FILE: SOURCE}))
        self.writer = HistoryWriter(self.folder.history)
        self.step, self.now = 0, started
        self._status = RankStatus(rank, ranks, started, started, node=NODE, device="cuda:0")

    def steps(self, count, us, wait_us=0, calls=1, memory=None, main=None, workers=None, **more):
        """Adds steps, in stretches of a second. `more` sets other fields of each stretch.

        `us`, `wait_us`, `calls`, `memory` and `main` may be functions of the step's number. `main`
        and `workers` give each site's time as a share of the step's.
        """
        last = self.step + count
        while self.step < last:
            first, times, total_us = self.step, [], 0
            while self.step < last and total_us < 1e6:
                times.append(_at(us, self.step))
                total_us += times[-1]
                self.step += 1
            self.now += total_us / 1e6
            numbers = range(first, self.step)
            waits, called = ([_at(each, n) for n in numbers] for each in (wait_us, calls))
            main_us, sites = self._sampled(main, numbers, times)
            reading = _at(memory, self.step - 1) or MemoryReading()
            stretch = replace(
                stretch_of(first, self.now, times, waits, called, sites),
                memory=reading,
                least_memory=reading,
                main_us=main_us,
                workers_us=self._sampled(workers, numbers, times)[0],
                **more,
            )
            self.writer.add(stretch)
        return self

    def save(self, status=None, **events):
        """`status` has fields of `RankStatus`. With `beat=time.time()` the job is running."""
        self.writer.save()
        self.folder.events.write(RankEvents(**events))
        usual = {"beat": self.now, "stepped": self.now, "description": "one iteration"}
        self.folder.status.write(replace(self._status, steps=self.step, **usual | (status or {})))
        return self

    def _sampled(self, shares, numbers, times):
        totals, sites = {}, {}
        if not shares:
            return totals, sites
        for number, us in zip(numbers, times, strict=True):
            keyed = {self.writer.key_of(at): share for at, share in _at(shares, number).items()}
            sites[number] = max(keyed, key=keyed.get)
            for key, share in keyed.items():
                totals[key] = totals.get(key, 0.0) + share * us
        return totals, sites


def slowed(rank):
    """800 steps of 10 ms, and 700 to which line 20 adds 5 ms."""
    memory = MemoryReading(2**30)
    rank.steps(800, 10_000, memory=memory, main={site(10): 1.0})
    return rank.steps(700, 15_000, memory=memory, main={site(10): 2 / 3, site(20, "log"): 1 / 3})
