"""Memory that grows or runs out, from staged histories."""

import math
import time
from dataclasses import replace

import pytest

from compiletui.profiling.records.compilation import StackFrame
from compiletui.profiling.records.watch.events import (
    AllocatingLine,
    AllocatorFigures,
    GrowingContainer,
    GrowthTrace,
    HeldBytes,
    HeldKind,
    MemoryFailure,
    MemoryPlace,
    ThreadStack,
)
from compiletui.profiling.records.watch.stretches import MemoryReading
from compiletui.profiling.runs import store
from compiletui.profiling.sources.watched import WatchSource
from tests.watch.staging import FILE, StagedRank, end, place, planned

MIB, GIB = 2**20, 2**30
FULL = AllocatorFigures(15 * GIB, 15 * GIB + MIB, MIB, 100 * MIB, 16 * GIB, 16 * GIB)
FAILURE = MemoryFailure(
    MemoryPlace.GPU,
    400,
    time.time(),
    GIB,
    ThreadStack("main", (StackFrame(FILE, 42, "Net.forward", True), StackFrame("torch/x", 1, "f"))),
    (HeldBytes(HeldKind.ACTIVATION, "head", 11 * GIB), HeldBytes(HeldKind.WEIGHT, "", 4 * GIB)),
    FULL,
)


def on_gpu(added):
    def reading(step):
        held = int(4 * GIB + added(step))
        return MemoryReading(held, peak_allocated=held + 2 * GIB, gpu_limit=16 * GIB)

    return reading


def leak(step):
    return 8 * MIB * max(step - 200, 0)


def findings_of(memory=None, **events):
    run = planned(f"watched-{len(store.saved())}")
    StagedRank(run).steps(400, 100_000, memory=memory).save({"beat": time.time()}, **events)
    return WatchSource(run).health().findings


def test_a_leak_has_its_start_rate_end_and_the_line_that_holds_it():
    trace = GrowthTrace(
        MemoryPlace.GPU,
        300,
        5,
        40 * MIB,
        (AllocatingLine(place(10), 40 * MIB),),
        (GrowingContainer("losses", 5, 40 * MIB, place(14)),),
    )
    (finding,) = findings_of(on_gpu(leak), growth=(trace,))
    assert (finding.code, finding.location.line) == ("memory-growth", 14)
    assert finding.step == pytest.approx(200, abs=10)
    assert "8.0 MiB a step" in finding.message
    assert "runs out in 108 s, or 1,081 steps. `losses` holds it" in finding.message

    for unrelated in (replace(trace, first_step=50), replace(trace, grown=GIB)):
        (finding,) = findings_of(on_gpu(leak), growth=(unrelated,))
        assert finding.location.line is None


@pytest.mark.parametrize(("line_mib", "named"), [(80, 10), (8, None)])
def test_a_line_is_judged_by_the_second_in_which_stacks_were_kept(line_mib, named):
    lines = (AllocatingLine(place(10), line_mib * MIB),)
    trace = GrowthTrace(MemoryPlace.GPU, 300, 80, 640 * MIB, lines)
    (finding,) = findings_of(on_gpu(leak), growth=(trace,))
    assert finding.location.line == named
    assert finding.details[0] == "Left over from about 1 s, from step 300:"


def test_ranks_that_leak_on_one_machine_use_it_up_together():
    run = planned()
    for number in range(2):
        rank = StagedRank(run, number, 2)
        rank.steps(
            400, 100_000, memory=lambda n: MemoryReading(host=GIB + n * MIB, host_available=GIB)
        )
        rank.save()
    (finding,) = WatchSource(run).health().findings
    assert "on ranks 0 and 1" in finding.message
    assert "would have run out after another 51 s, or 512 steps" in finding.message


@pytest.mark.parametrize(
    "added",
    [
        lambda n: 8 * MIB * min(n, 300),
        lambda n: 2 * GIB * (1 - math.exp(-n / 80)),
        lambda n: 16 * MIB * (n % 135),
        lambda n: GIB * ((n > 100) + (n > 300)),
        lambda n: 512 * n,
    ],
    ids=["filled", "levelling", "each-epoch", "two-jumps", "tiny"],
)
def test_memory_that_levels_off_or_is_given_back_raises_nothing(added):
    assert findings_of(on_gpu(added)) == ()


def test_a_small_worker_whose_allocator_settles_raises_nothing():
    def reading(step):
        return MemoryReading(workers=30 * MIB + step * 40_000, host_available=20 * GIB)

    assert findings_of(reading) == ()


def test_a_leak_is_still_known_once_the_script_has_freed_it_and_exited():
    run = planned()
    rank = StagedRank(run).steps(400, 100_000, memory=on_gpu(leak))
    rank.steps(5, 100_000, memory=on_gpu(lambda n: 0)).save({"ended": rank.now})
    end(run)
    assert [finding.code for finding in WatchSource(run).health().findings] == ["memory-growth"]


def test_a_leak_after_a_cache_has_filled_is_found():
    (finding,) = findings_of(on_gpu(lambda n: 64 * MIB * min(n, 50) + leak(n)))
    assert finding.step == pytest.approx(200, abs=20)


@pytest.mark.parametrize(
    ("changes", "evidence", "advice"),
    [
        ({}, "Fragmentation was not the cause", "`head` keeps most"),
        (
            {"allocator": replace(FULL, allocated=11 * GIB)},
            "Fragmentation was the cause: 4.0 GiB was free",
            "expandable_segments:True",
        ),
        (
            {"allocator": replace(FULL, allocated=5 * GIB, reserved=5 * GIB)},
            "Other processes or libraries held 10.9 GiB",
            "nvidia-smi",
        ),
        ({"training": False}, "activations 11.0 GiB, weights 4.0 GiB", "torch.no_grad()"),
        (
            {"shapes": "[8, 900]", "usual_shapes": "[8, 90]", "has_larger_inputs": True},
            "were [8, 900]",
            "size of a batch",
        ),
        ({"time": 0}, "caught the error, and went on", "smaller batch"),
    ],
)
def test_a_failed_allocation_gets_the_advice_for_its_cause(changes, evidence, advice):
    (finding,) = findings_of(memory_failures=(replace(FAILURE, **changes),))
    assert (finding.code, finding.step, finding.location.line) == ("out-of-memory", 400, 42)
    assert evidence in finding.message
    assert advice in finding.advice
    assert "11.0 GiB  activations of head" in finding.details[1]


def test_a_failure_after_a_leak_points_to_the_leak():
    failure, growth = findings_of(on_gpu(leak), memory_failures=(FAILURE,))
    assert growth.code in failure.advice


@pytest.mark.parametrize(("exit_code", "codes"), [(-9, ["out-of-memory"]), (0, [])])
def test_linux_killing_a_process_counts_only_if_the_job_failed(exit_code, codes):
    run = planned()
    StagedRank(run).steps(50, 100_000).save()
    end(run, exit_code, killed_for_memory=True)
    assert [finding.code for finding in WatchSource(run).health().findings] == codes
