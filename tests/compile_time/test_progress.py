"""What is shown while a cell compiles."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from compiletui.cli import progress
from compiletui.profiling.records import codec
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.state import (
    CompiledFunction,
    CompileProgress,
    Recompiling,
    Status,
)
from compiletui.profiling.runs import starting
from tests import staging
from tests.compile_time.conftest import PLANTED
from tests.support import cell_of, line_of

pytestmark = pytest.mark.xdist_group("compile_time")

FORWARD = CompiledFunction("Net.forward", SourceLocation("", "/project/train.py", 31), "0/2")


def test_each_compile_is_saved_as_it_begins_and_the_third_is_a_warning(planted):
    during = [codec.load(planted / f"compiling-{n}.json", CompileProgress) for n in (1, 3, 5)]
    assert [each.current.region for each in during] == ["0/0", "0/1", "0/2"]
    function = during[2].current
    assert (function.name, function.location.line) == ("greeting", line_of(PLANTED, "def greeting"))
    assert [each.recompiling and each.recompiling.compiles for each in during] == [None, None, 3]
    assert "word == 'a'" in during[2].recompiling.cause
    assert RunFolder(planted / "recompiles").cell("0").compile_progress.read().current is None


def test_the_checks_own_compiles_are_no_warning(planted):
    assert RunFolder(planted / "checking").cell("0").compile_progress.read().recompiling is None


def test_run_speaks_ever_more_seldom_but_warns_at_once(command, monkeypatch):
    run = staging.planned(["eager", "inductor"])
    staging.put(run, "inductor", Status.RUNNING, phase="compiling")
    file = cell_of(run, "inductor").folder.compile_progress
    compiling = CompileProgress(FORWARD, started=1000.0, earlier_s=1.0)
    clock = SimpleNamespace(time=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)

    def follow(run, report):
        with staging.going(run):
            for second in range(200):
                clock.now = 1000.0 + second
                again = Recompiling(FORWARD, 3 + second // 50, "self.calls == 2")
                file.write(replace(compiling, recompiling=again if second else None))
                report(run.cells())

    monkeypatch.setattr(starting, "start", lambda *_: run)
    monkeypatch.setattr(starting, "follow", follow)
    _, _, error = command("run", "resnet18")
    warning, *lines = (text.partition(": ")[2] for text in error.splitlines() if "Net." in text)
    assert warning == (
        "Net.forward (train.py:31) keeps recompiling: 3 compiles so far. "
        "The guard that failed: self.calls == 2"
    )
    assert lines == [
        f"compiling Net.forward (train.py:31), graph 0/2, for {total - 1} s; {total} s in all"
        for total in (5, 10, 20, 40, 80, 140, 200)
    ]
