"""Bisecting in this process, on backends that compile in no time."""

import math
import random
from pathlib import Path

import pytest

from compiletui.profiling.capture.tasks.bisect.reproducer import writing
from compiletui.profiling.capture.tasks.bisect.search import narrow
from compiletui.profiling.records.jobs.bisection import Stage
from tests.bisecting.cases.planted import Fault

CASES = Path(__file__).with_name("cases")
AWKWARD, PLANTED = CASES / "awkward.py", CASES / "planted.py"


def line_of(mark):
    lines = AWKWARD.read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if text.endswith(f"# here: {mark}"))


def place(found):
    return found.culprit.module, found.culprit.line, found.phase


@pytest.mark.parametrize("length", [1, 2, 7, 100, 4096])
def test_any_stretch_is_found_in_a_logarithmic_number_of_trials(length):
    draw = random.Random(length)
    for _ in range(50):
        first, last = sorted(draw.randrange(length) for _ in range(2))
        last = first if draw.random() < 0.5 else last
        trials = []

        def fails(span, first=first, last=last, trials=trials):
            trials.append(span)
            return first in span and last in span

        assert narrow(range(length), fails) == range(first, last + 1)
        assert len(trials) <= 2 * math.ceil(math.log2(length)) + 2


def test_of_several_faults_the_first_in_the_order_of_the_pass_is_found():
    def fails(span):
        return any(fault in span for fault in (3, 20, 41))

    assert narrow(range(50), fails) == range(3, 4)
    assert narrow(range(50), fails, last_first=True) == range(41, 42)


@pytest.mark.parametrize("seed", range(6))
def test_a_planted_fault_is_found_and_cured(bisected, seed):
    """These seeds give each kind of fault in each pass. benchmarks/bisect_faults.py has more."""
    fault = Fault.of(seed, 2)
    found = bisected(PLANTED, f"{PLANTED}:faulty", seed=seed, depth=2).bisection
    assert place(found) == (fault.module, fault.line, fault.phase)
    assert found.stage is (Stage.DYNAMO if fault.kind == "traced" else Stage.BACKEND)
    assert found.cure == f"{PLANTED}:faulty+skip={fault.module}"
    assert bool(found.needed) == bool(found.limits) == (fault.kind == "fused")


@pytest.mark.parametrize(
    ("workload", "backend", "module"),
    [
        ("breaking", "wrong_sine", "1.inner"),
        ("breaking", "wrong_sine+scope=Sine", "1.inner"),
        ("two_sizes", "wrong_sine_of_any_size", "1"),
    ],
)
def test_graph_breaks_scopes_and_dynamic_shapes_hide_nothing(bisected, workload, backend, module):
    found = bisected(f"{AWKWARD}:{workload}", f"{AWKWARD}:{backend}").bisection
    assert place(found) == (module, line_of("sine"), "forward")
    assert found.culprit.operator == "sin"
    assert found.cure


@pytest.mark.parametrize(
    ("workload", "mark", "phase"),
    [
        ("omitting", "omitted", "forward"),
        ("detour", "after a detour", "forward"),
        ("own_backward", "own backward", "backward"),
    ],
)
def test_code_that_differs_when_traced_is_named_by_its_line(bisected, workload, mark, phase):
    found = bisected(f"{AWKWARD}:{workload}", "dynamo-eager").bisection
    assert place(found) == ("1", line_of(mark), phase)
    assert (found.stage, found.cure) == (Stage.DYNAMO, "dynamo-eager+skip=1")


def test_the_cure_for_the_codes_own_compile_call_is_a_line_of_python(bisected, intercepted):
    found = bisected(f"{AWKWARD}:compiling_itself", "as-written").bisection
    assert "torch.compiler.disable" in found.cure
    assert found.cure.endswith("where m is the module 1")


def test_a_fault_that_needs_a_changing_float_names_the_lines_that_use_it(bisected, intercepted):
    found = bisected(f"{AWKWARD}:counting", "as-written", mode="inference").bisection
    assert found.culprit.line == line_of("second use")
    assert [each.line for each in found.needed] == [line_of("first use")]
    assert "in a tensor" in found.cure


@pytest.mark.usefixtures("warm")
def test_a_backend_that_cannot_compile_an_operator_gets_a_reproducer(bisected, tmp_path):
    result = bisected(f"{AWKWARD}:sine", f"{AWKWARD}:no_sine", tmp_path / "bug.py")
    found = result.bisection
    assert found.raises
    assert "no kernel for sine" in found.symptom
    assert place(found) == ("1", line_of("sine"), "forward")
    assert found.cure.endswith("+skip=1")
    assert "no kernel for sine" in result.reproducer.failure
    assert "Linear" not in (tmp_path / "bug.py").read_text()


def test_a_graph_break_under_fullgraph_is_dynamos(bisected):
    found = bisected(f"{AWKWARD}:breaking", "aot_eager+fullgraph=true").bisection
    assert place(found) == ("1", line_of("break"), "forward")
    assert (found.stage, found.cure) == (Stage.DYNAMO, "aot_eager")


@pytest.mark.usefixtures("warm")
def test_a_reproducer_carries_data_only_when_random_data_hides_the_fault(bisected, tmp_path):
    result = bisected(f"{AWKWARD}:seven", f"{AWKWARD}:wrong_at_seven", tmp_path / "bug.py")
    assert result.reproducer.carries_data
    assert not result.reproducer.packages
    assert "carries real weights or input data" in " ".join(
        (tmp_path / "bug.py").read_text().split()
    )


def test_a_reproducer_is_tried_with_the_packages_on_pythonpath_but_not_the_users_code(
    tmp_path, monkeypatch
):
    for folder in ("packages/library", "packages/library-1.dist-info", "project/model"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/project:{tmp_path}/packages")
    assert writing._passes("import library", tmp_path / "bug.py")
    assert not writing._passes("import model", tmp_path / "bug.py")


def test_a_fault_that_does_not_come_back_is_not_placed(bisected):
    found = bisected(f"{AWKWARD}:sine", "dynamo-eager").bisection
    assert (found.symptom, found.culprit, found.compiles) == (None, None, 1)
