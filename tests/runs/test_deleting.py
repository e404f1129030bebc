"""Deleting a run removes only the run's files."""

from dataclasses import replace

from compiletui.profiling.records.state import Status
from compiletui.profiling.runs import store
from tests import staging


def run_in(folder, directory):
    plan = replace(
        staging.planned(["eager"], f"beside-{folder.name}").plan,
        id=folder.name,
        directory=str(directory),
    )
    run = store.create(plan, folder)
    staging.put(run, "eager", Status.OK, 100, trace="eager")
    run.folder.log.touch()
    return run


def test_the_users_own_files_stay(tmp_path):
    run = run_in(tmp_path, directory=tmp_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "model.py").touch()
    store.delete(run)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.py", "notes"]
    assert [each.plan.id for each in store.saved()] == [f"beside-{tmp_path.name}"]


def test_a_folder_made_for_the_run_goes_and_the_working_folder_stays(tmp_path):
    store.delete(run_in(tmp_path / "out", directory=tmp_path))
    assert list(tmp_path.iterdir()) == []
    store.delete(run_in(tmp_path, directory=tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_nothing_is_deleted_through_a_link(tmp_path):
    run = run_in(tmp_path / "out", directory=tmp_path)
    cells = (tmp_path / "out" / "cells").rename(tmp_path / "kept")
    (tmp_path / "out" / "cells").symlink_to(cells)
    store.delete(run)
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]
    assert len(list(cells.glob("*/trace.json.gz"))) == 1
