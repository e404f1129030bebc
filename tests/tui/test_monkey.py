"""Random keys, clicks and sizes must never crash the app, wherever they lead.

MONKEY_SEED chooses other walks, and MONKEY_LONGER multiplies their length.
"""

import os
import random

import pytest

from compiletui.errors import UsageError
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.runs import recording
from compiletui.profiling.tuning import starting
from compiletui.tui.app import Compiletui
from compiletui.tui.toolkit.page import Page
from tests import staged_job, staging
from tests.support import recorded
from tests.tui.driving import using
from tests.tuning import staged_edits
from tests.tuning.staging import StagedTuning

SIZES = [(80, 24), (200, 50), (120, 30), (150, 36), (40, 12), (9, 4), (300, 8)]
ANY_KEY = "enter escape tab down right space backspace / a 0 . [ é 漢 pagedown end".split()  # noqa: SIM905
SEED = int(os.environ.get("MONKEY_SEED", 0))
LONGER = int(os.environ.get("MONKEY_LONGER", 1))


async def rampage(user, chance, keys):
    """Mostly keys that the screen says it takes, so that the walk gets somewhere."""
    app = user.app
    for _ in range(keys * LONGER):
        roll = chance.random()
        if roll < 0.05:
            await user.pilot.resize_terminal(*chance.choice(SIZES))
        elif roll < 0.08:
            spot = chance.randrange(app.size.width), chance.randrange(max(app.size.height - 1, 1))
            await user.pilot.click(offset=spot)
            await user.press("")
        else:
            available = [key for offer in app.screen.available() for key in offer.keys[:1]]
            key = chance.choice(available if roll < 0.75 else ANY_KEY)
            await user.press(key)
        assert app.is_running
        assert not app.jobs.faults


async def visit(user, way, keys=14):
    """Goes back to the first page, follows `way`, and rampages on each of that page's tabs."""
    app = user.app
    depth = len(app.screen_stack)

    async def arrive():
        while len(app.screen_stack) > depth:
            app.back()
        await user.press(way)

    await arrive()
    for tab in range(len(app.screen.tabs) if isinstance(app.screen, Page) else 1):
        await arrive()
        await user.press(str(tab + 1))
        await rampage(user, random.Random(f"{SEED} {way} {tab}"), keys)
    while len(app.screen_stack) > depth:
        app.back()
    await user.press("escape")


@pytest.fixture(autouse=True)
def staying(monkeypatch, no_runner):
    """The palette and the footer can also reach quitting, suspending, tuning and recording."""

    def refuse(*request):
        raise UsageError("this test starts no process")

    monkeypatch.setattr(starting, "start", refuse)
    for name in ("start", "extend", "repeat"):
        monkeypatch.setattr(recording, name, refuse)
    monkeypatch.setattr(Compiletui, "exit", lambda *_, **__: None)
    monkeypatch.setattr(Compiletui, "action_suspend_process", lambda _: None)


async def test_the_picker_and_an_empty_history():
    async with using() as user:
        for way in ("", "tab", "tab tab", "H"):
            await visit(user, way, keys=25)


async def test_a_run_that_went_wrong():
    staging.troubled()
    async with using("last") as user:
        await user.sees("WRONG")
        await visit(user, "")
        for backend in ("ind", "aot"):
            await visit(user, f"1 / {' '.join(backend)} enter enter", keys=4)


async def test_a_run_with_no_cells():
    staging.planned([])
    async with using("last") as user:
        await user.sees("Grid")
        await visit(user, "")


async def test_a_half_finished_run():
    run = staging.planned(["eager", "inductor", "reduce-overhead"])
    staging.put(run, "eager", Status.RUNNING, phase="timing")
    staging.put(run, "inductor", Status.OK, 500, trace="inductor")
    with staging.going(run):
        async with using("last") as user:
            await user.sees("1 running")
            await visit(user, "")
            await visit(user, "1 enter", keys=4)


async def test_a_recorded_scripts_job():
    staged_job.finished()
    async with using("last") as user:
        await user.sees("goes to")
        await visit(user, "", keys=8)
        await visit(user, "1 enter", keys=8)


async def test_a_recorded_run_and_the_pages_below_it():
    async with using(recorded("resnet18").folder.path) as user:
        await user.sees("faster")
        for way in ("enter", "enter 3 enter", "enter 2 enter"):
            await visit(user, way)


@pytest.mark.parametrize("name", ["h200/graph-break.inductor.json.gz", "odd/zero-timestamps.json"])
async def test_a_trace(name):
    async with using(staging.TRACES.parent / name) as user:
        await user.sees("Timeline")
        await visit(user, "")


async def test_a_tuning():
    tuning = StagedTuning(TuningStage.STOPPED).add("inductor+scope=blocks", 1.5, fused=True)
    tuning.add("max-autotune", status=Status.FAILED, error="out of memory")
    async with using("last") as user:
        await user.sees("Candidates")
        await visit(user, "")
        await visit(user, "g enter", keys=3)


async def test_a_scripts_patch():
    staged_edits.won(TuningStage.STOPPED).change(left_out=("workers:2",))
    async with using("last") as user:
        await user.sees("left out")
        await visit(user, "")
        await visit(user, "2 g enter", keys=3)
