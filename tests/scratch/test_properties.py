"""On a layer, random file operations act as on a plain copy, and nothing outside it changes."""

import os
import shutil
import subprocess
import sys

import pytest

from compiletui.profiling.records.scratch import LayerKind
from tests.scratch.conditions import PROGRAMS, in_a_container, on_layer, require
from tests.scratch.programs import operations

SEEDS = range(int(os.environ.get("SCRATCH_SEEDS", "20")))
STEPS = 60


def run_operations(prefix, top, native, *more):
    command = [*prefix, sys.executable, PROGRAMS / "operations.py", top, native, str(STEPS), *more]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=top)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


def assert_acts_as_a_copy(tmp_path, native, condition, name, *more):
    top = tmp_path / "trees"
    for seed in SEEDS:
        operations.plant(top, seed)
    before = operations.snapshot(top)
    seen = run_operations([*condition, *on_layer(name)], top, native, *more)
    assert operations.snapshot(top) == before
    # The same paths are used again, since links and results hold them.
    expected = run_operations(condition, top, native, *more)
    assert operations.snapshot(top) != before
    for line, plain_line in zip(seen, expected, strict=True):
        assert line == plain_line
    shutil.rmtree(top)


@pytest.mark.parametrize("kind", LayerKind)
def test_each_kind_of_layer(tmp_path, native, kind):
    require(kind)
    # In a user namespace, the kernel's overlay cannot rename a folder.
    more = ["keep-folders"] if kind is LayerKind.USER_OVERLAY else []
    assert_acts_as_a_copy(tmp_path, native, [], kind.name, *more)


def test_in_a_container_without_namespaces(tmp_path, native):
    assert_acts_as_a_copy(tmp_path, native, in_a_container(), "chosen")


def test_without_privilege_where_namespaces_are_allowed(tmp_path, native):
    require(LayerKind.USER_OVERLAY)
    as_a_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    assert_acts_as_a_copy(tmp_path, native, as_a_user, "chosen")
