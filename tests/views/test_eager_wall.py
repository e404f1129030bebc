"""`eager_wall_us` means the same wherever it is shown."""

import json
import statistics

import pytest

import compiletui
from compiletui.profiling.records.measurements import InputTiming, Samples, Timing
from compiletui.profiling.sources.runs import RunSource
from compiletui.tui.results.snapshot import RunSnapshot
from tests.tuning.staging import StagedTuning


@pytest.mark.parametrize(
    ("is_mean", "figures"), [(True, [800, 1.75, 1400]), (False, [900, 2, 1800])]
)
def test_it_is_the_wall_time_times_the_speed_up_in_every_view_and_in_the_tui(is_mean, figures):
    # The host slows down, and the backend is held up in the middle third.
    eager = Samples((1000.0, 1200.0, 2000.0) * 4, 10)
    backend = Samples((500.0, 900.0, 1000.0) * 4, 10)
    run = StagedTuning().add("inductor", 2.0).run
    cell = run.cells()[-1]
    cell.folder.timing.write(
        Timing(eager, backend, inputs=(InputTiming("[8]", 1, eager, backend),), is_mean=is_mean)
    )

    results = compiletui.open(run.folder.path)
    views = ("summary", "inputs", "tuning")
    rows = [results.view(name, backend="inductor").iloc[0] for name in views]
    rows.append(RunSnapshot.read(RunSource(run)).figures[cell.plan.id])
    for row in rows:
        assert [row["wall_us"], row["speedup"], row["eager_wall_us"]] == pytest.approx(figures)
    assert statistics.median(eager.blocks_us) == 1200, (
        "the samples must tell the two meanings apart"
    )


@pytest.mark.parametrize("against", ["eager", "inductor"])
def test_a_speed_up_is_the_ratio_of_the_two_times_beside_it(command, against):
    chosen = "report", "demo-gpt-train", "--against", against
    row = next(line for line in command(*chosen)[1].splitlines() if " reduce-overhead  " in line)
    *_, speedup, _, _, _, baseline, _, wall = row.split()[:-6]
    assert speedup == f"{float(baseline) / float(wall):.2f}x"
    why = json.loads(
        command(*chosen, "--view", "why", "-b", "reduce-overhead", "--format", "json")[1]
    )
    sums = [sum(row[side] for row in why["rows"]) for side in ("before_us", "after_us")]
    assert sums == pytest.approx([float(baseline), float(wall)], abs=0.05)
