"""Exporting traces."""

import json
import urllib.request

import pytest

from compiletui.profiling.records.jobs.bisection import WrittenReproducer
from compiletui.profiling.runs import bisecting
from compiletui.profiling.sources.kernels import CellKernel
from compiletui.profiling.trace.read.reader import read_trace
from tests import staging
from tests.staging import EAGER, INDUCTOR
from tests.support import recorded
from tests.tui.driving import using


async def test_both_sides_are_exported_and_served(tmp_path):
    async with using(EAGER, against=INDUCTOR) as user:
        await user.sees("-161.5 us")
        await user.press("e b o t h enter")
        await user.type("both.json")
        await user.press("enter")
        await user.sees("Exported", "scp ")
        await user.press("s")
        await user.sees("ssh -N -L", "ui.perfetto.dev")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(user.app.screen.server.url) as answer:
            assert json.load(answer) == json.loads((tmp_path / "both.json").read_text())
    sides = sum(len(read_trace(path).work) for path in (EAGER, INDUCTOR))
    assert len(read_trace(tmp_path / "both.json").work) == sides


async def test_a_report_is_written_of_two_traces_and_of_a_whole_run(tmp_path):
    async with using(EAGER, against=INDUCTOR) as user:
        await user.sees("-161.5 us")
        await user.press("e r e p o r t enter")
        await user.type("two.md")
        await user.press("enter")
        await user.sees("Exported", "scp ")
        assert "Perfetto" not in user.text
    assert "GPU time per step" in (tmp_path / "two.md").read_text()

    async with using(recorded("resnet18").folder.path) as user:
        await user.sees("faster")
        await user.press("e enter")
        await user.sees("Exported")
    (page,) = tmp_path.glob("*.html")
    assert "Where the time went" in page.read_text()


async def test_a_reproducer_carries_real_data_only_after_a_yes(tmp_path, monkeypatch):
    staging.troubled()
    written = WrittenReproducer("it failed", "the step", carries_data=True)
    monkeypatch.setattr(bisecting, "reproducer", lambda *_: (written, b"script", b"tensors"))
    async with using("last") as user:
        await user.press("enter e enter enter")
        await user.sees("May it carry your weights and inputs?")
        await user.press("enter")
        await user.sees("shows only with your weights or inputs")
        assert not list(tmp_path.glob("reproducer.*"))
        await user.press("escape e enter enter down enter")
        await user.sees("Exported", "It carries your weights or data")
    assert (tmp_path / "reproducer.pt").read_bytes() == b"tensors"


@pytest.mark.parametrize(("answer", "real_data"), [("enter", False), ("down enter", True)])
async def test_so_does_a_kernels_script(monkeypatch, answer, real_data):
    asked = []

    def export(kernel, path, force, relay, real_data):
        asked.append(real_data)
        return []

    monkeypatch.setattr(CellKernel, "export", export)
    async with using(recorded("pointwise").folder.path) as user:
        await user.press("enter 2")
        await user.sees("(Triton)")
        await user.press(f"enter w enter {answer}")
        await user.sees("Exported")
    assert asked == [real_data]
