"""How many launches `compare` runs at once."""

import pytest

from compiletui import machine
from compiletui.profiling.capture.supervise.versions.room import LaunchRoom
from compiletui.profiling.records.versions.room import LaunchNeeds
from compiletui.profiling.records.versions.trajectory import Trajectory

GIB = 2**30


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 16)
    monkeypatch.setattr(machine, "free_memory", lambda: 100 * GIB)


def rank(cores=2, host=4, gpu=1):
    needs = LaunchNeeds(cores, host * GIB, gpu * GIB)
    return Trajectory((), needs=needs, gpu_available_bytes=80 * GIB)


@pytest.mark.parametrize(
    ("after", "launches"),
    [
        ([rank()], 8),
        ([rank(cores=6)], 2),
        ([rank(host=30)], 3),
        ([rank(gpu=40)], 1),
        ([rank(), rank()], 1),
        ([Trajectory(())], 1),
    ],
)
def test_the_version_that_needs_more_decides_once_both_have_run(after, launches):
    room = LaunchRoom(1, may_grow=True)
    room.note("before", [rank()])
    assert room.launches == 1
    room.note("after", after)
    assert room.launches == launches


def test_launches_that_write_to_the_users_files_never_run_together():
    room = LaunchRoom(1, may_grow=False)
    for version in ("before", "after"):
        room.note(version, [rank()])
    assert room.launches == 1
