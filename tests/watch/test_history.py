"""A watched job's history is bounded, keeps its totals, and can be read at any moment."""

import errno
import time

import pytest

from compiletui.errors import UsageError
from compiletui.profiling import nofollow
from compiletui.profiling.records.watch.history import MOST_STRETCHES
from compiletui.profiling.records.watch.stretches import MemoryReading
from compiletui.profiling.runs import store
from compiletui.profiling.runs.watching.reading import WatchedRun
from tests.watch.staging import StagedRank, end, planned, site


def history_of(run):
    return WatchedRun(run).read().ranks[0].history


def test_thinning_keeps_the_totals_and_the_step_at_which_the_job_slowed():
    run = planned()
    rank = StagedRank(run).steps(3000, 100_000, main={site(5): 1.0})
    rank.steps(16_000, 130_000, 30_000, memory=lambda n: MemoryReading(n), main={site(9): 1.0})
    rank.save()

    history = history_of(run)
    stretches = history.stretches
    assert len(stretches) <= MOST_STRETCHES
    assert [each.first_step for each in stretches[1:]] == [s.last_step + 1 for s in stretches[:-1]]
    assert 3000 in {each.first_step for each in stretches}
    assert sum(each.wait_us for each in stretches) == 16_000 * 30_000
    assert history.sampled_us(stretches) == {site(5): 3000 * 100_000, site(9): 16_000 * 130_000}
    assert stretches[0].median_us == pytest.approx(100_000, rel=0.01)
    old = next(each for each in stretches if each.first_step == 3000)
    assert (old.least_memory.allocated, old.memory.allocated) == (3007, old.last_step)
    assert (old.each_us, stretches[-1].each_us) == ((), (130_000,) * 8)


def test_of_very_short_steps_only_the_latest_keep_their_own_times():
    run = planned()
    StagedRank(run).steps(120_000, 100).save()
    stretches = history_of(run).stretches
    assert sum(each.steps for each in stretches) == 120_000
    assert sum(len(each.each_us) for each in stretches) <= 100_000
    assert (stretches[0].each_us, len(stretches[-1].each_us)) == ((), stretches[-1].steps)


def test_a_growing_history_is_read_up_to_a_line_that_a_crash_cut_short():
    run = planned()
    rank, reader = StagedRank(run).steps(200, 10_000).save(), WatchedRun(run)
    assert reader.read().ranks[0].history.stretches[-1].last_step == 199
    rank.steps(200, 10_000).save()
    rank.folder.history.write_bytes(rank.folder.history.read_bytes()[:-30])
    assert reader.read().ranks[0].history.stretches[-1].last_step == 299


def test_what_a_full_disk_refused_is_saved_later(monkeypatch):
    def refuse(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = planned()
    rank = StagedRank(run).steps(100, 10_000).save()
    with monkeypatch.context() as full:
        full.setattr(nofollow, "open_log", refuse)
        with pytest.raises(OSError, match="No space"):
            rank.steps(100, 10_000).save()
    rank.steps(100, 10_000).save()
    assert [each.first_step for each in history_of(run).stretches] == [0, 100, 200]


def test_a_job_runs_until_its_command_ends_or_its_heartbeat_stops():
    run = planned()
    rank = StagedRank(run).steps(100, 10_000).save()
    assert not run.live
    rank.save({"beat": time.time()})
    with pytest.raises(UsageError, match="still going"):
        store.delete(run)
    end(run, 3)
    job = WatchedRun(run).read()
    assert (job.is_running, job.exit_code) == (False, 3)
    store.delete(run)
    assert not run.folder.path.exists()
