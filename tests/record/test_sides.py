"""Several backends take turns in one launch, and each loses only its own cell."""

import itertools
import re
from pathlib import Path

import pytest

from tests.record.checks import (
    TORCHRUN,
    assert_same_losses,
    assert_stopped_cleanly,
    outcomes,
    verdict_row,
    view,
)
from tests.support import cell_of, until


def launches(run):
    return run.output().count("Namespace(")


def statuses(run):
    return {backend: status for backend, (status, _) in outcomes(run).items()}


def assert_only_one_cell_is_lost(run, faulty, status, cause):
    assert statuses(run) == {"eager": "ok", "dynamo-eager": "ok", faulty: status, "aot_eager": "ok"}
    assert cause in outcomes(run)[faulty][1]
    assert cell_of(run, "aot_eager").check.outcome == "passed"
    assert_stopped_cleanly()


def test_more_sides_than_the_recompile_limit_each_run_their_own_code(record_warm):
    names = [f"side{number}" for number in range(9)]
    backends = [f"sides.py:named+name={name}" for name in names]
    run = record_warm("python loop.py", backends)
    assert launches(run) == 1
    ran = re.findall(r"^ran (\w+)", run.output(), re.MULTILINE)
    assert [name for name, _ in itertools.groupby(ran)] == names
    for backend, name in zip(backends, names, strict=True):
        cell = cell_of(run, backend)
        assert (cell.state.status, cell.check.outcome) == ("ok", "passed")
        assert [event.kind for event in cell.compilation.events] == ["graph"]
        assert ran.count(name) > len(cell.timing.backend.blocks_us)
    assert_same_losses(run, "python loop.py")


def test_scopes_and_compiled_optimizers_do_not_leak_between_sides(record_warm):
    whole, blocks = "dynamo-eager", "dynamo-eager+scope=blocks"
    with_optimizer = ["dynamo-eager+optimizer=true", "aot_eager+optimizer=true"]
    run = record_warm("python loop.py", [blocks, *with_optimizer, whole, "aot_eager+scope=Nothing"])
    assert launches(run) == 1
    assert "Nothing" in outcomes(run)["aot_eager+scope=Nothing"][1]
    assert list(statuses(run).values()) == [*["ok"] * 5, "failed"]
    alone = record_warm("python loop.py", [whole])
    nodes = {
        name: cell_of(run, name).compilation.graph_nodes
        for name in (blocks, whole, *with_optimizer)
    }
    assert nodes[blocks] < nodes[whole] == cell_of(alone, whole).compilation.graph_nodes
    assert nodes[with_optimizer[0]] == nodes[with_optimizer[1]] > nodes[whole]
    assert set(view(run, "lines", whole).frame["line"].dropna()) == set(
        view(alone, "lines", whole).frame["line"].dropna()
    )
    assert "check-partial" not in {each.code for each in cell_of(run, whole).state.warnings}


@pytest.mark.parametrize(
    ("fault", "status", "cause", "count"),
    [
        ("wrong", "wrong", "differ", 1),
        ("ruins", "wrong", "NaN", 2),
        # After another side it is tried alone, before it is blamed.
        ("raises", "failed", "no such kernel", 3),
    ],
)
def test_a_faulty_side_loses_only_its_own_cell(record_warm, fault, status, cause, count):
    faulty = f"sides.py:{fault}"
    run = record_warm("python loop.py", ["dynamo-eager", faulty, "aot_eager"])
    assert_only_one_cell_is_lost(run, faulty, status, cause)
    assert launches(run) == count


FAST_CLOCK = """
import os, sys, time

def monotonic(real=time.monotonic, skipped_s=[0]):
    if sys._getframe(1).f_code.co_filename.endswith("supervisor.py") and os.path.exists("hurry"):
        skipped_s[0] += 2000
        if skipped_s[0] == 4000:
            os.remove("hurry")
    return real() + skipped_s[0]

if "record" in sys.orig_argv:
    time.monotonic = monotonic
"""


@pytest.mark.usefixtures("record_warm")
def test_a_side_that_hangs_loses_only_its_own_cell(record, warm_python, project, monkeypatch):
    """On seeing `hurry`, the supervisor's clock jumps twice, so once within a cell's time."""
    faulty = "sides.py:hangs"
    (project / "site").mkdir()
    (project / "site/sitecustomize.py").write_text(FAST_CLOCK)
    monkeypatch.setenv("PYTHONPATH", str(project / "site"), prepend=":")
    with warm_python.waiting_for_the_end():
        backends = ["dynamo-eager", faulty, "aot_eager"]
        run = record("python loop.py", backends, wait=False, timeout_s=1000)
        until(lambda: Path("hanging").exists() and cell_of(run, faulty).state.phase == "compiling")
        Path("hurry").touch()
        until(lambda: not run.live)
    assert_only_one_cell_is_lost(run, faulty, "timeout", "sides.py")
    assert launches(run) == 2


@pytest.mark.parametrize("ending", ["--steps 75", "--fault raise --at 75"])
def test_a_script_that_ends_in_a_later_turn_is_launched_again_for_it(record_warm, ending):
    run = record_warm(f"python loop.py --steady 1 {ending}", ["dynamo-eager", "aot_eager"])
    assert launches(run) == 2
    assert cell_of(run, "dynamo-eager").profiled
    assert cell_of(run, "aot_eager").profiled


def test_ranks_change_sides_together(record_warm):
    run = record_warm(f"{TORCHRUN} loop.py --wrap ddp", ["dynamo-eager", "aot_eager"])
    assert launches(run) == 2  # Each rank prints its arguments.
    for backend in ("dynamo-eager", "aot_eager"):
        assert verdict_row(run, backend)["check"] == "passed"
