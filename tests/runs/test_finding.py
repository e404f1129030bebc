"""A run is found by its own id only, and wherever it was saved."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from compiletui.profiling.runs import kept_commands, store
from tests import staging

OLD_ID, NEW_ID = "20260101-120000-aaaa", "20260101-130000-bbbb"


@pytest.fixture
def saved_in():
    staged = staging.planned(["eager"])
    plan = staged.plan
    store.delete(staged)
    return lambda folder, run_id: store.create(replace(plan, id=run_id), folder)


def test_a_run_whose_folder_was_used_again_is_gone(saved_in, command, tmp_path):
    shutil.rmtree(saved_in(tmp_path / "out", OLD_ID).folder.path)
    saved_in(tmp_path / "out", NEW_ID)
    assert [run.plan.id for run in store.saved()] == [NEW_ID]
    assert store.find("20260101").plan.id == NEW_ID
    code, _, error = command("diff", OLD_ID, NEW_ID)
    assert (code, error) == (2, f"compiletui: no such file, folder or run: {OLD_ID}\n")


def test_a_folder_that_may_not_be_read_is_named_and_hides_no_other_run(
    saved_in, command, tmp_path, monkeypatch
):
    closed = saved_in(tmp_path / "closed", NEW_ID).folder.path
    saved_in(tmp_path / "open", OLD_ID)
    real_stat = os.stat

    def stat(path, **options):
        """Root may read any folder, so a mode would not do."""
        if closed in Path(os.path.realpath(path)).parents:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real_stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stat)
        assert store.find("last").plan.id == OLD_ID
        for words in (["report"], ["run", "--resume"], ["watch", "--profile"]):
            code, _, error = command(*words, closed)
            assert (code, error.count("\n")) == (2, 1)
            assert f"cannot read {closed}: Permission denied" in error


def test_a_run_may_be_saved_in_a_folder_called_finals(saved_in, tmp_path):
    assert kept_commands.variables_of(saved_in(tmp_path / "finals" / "0", NEW_ID)) == {}
