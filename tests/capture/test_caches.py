"""Repairing the compile cache after a kill, while other runs are using it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._filelock import FileLock

from compiletui.profiling.capture.supervise import caches
from compiletui.profiling.records.jobs.folder import JobFolder
from tests.support import until


def unfinished_library(cache):
    library = cache / "inductor/ab/key.main.so"
    library.parent.mkdir(parents=True)
    library.touch()
    return library


def test_a_sweep_that_was_killed_leaves_no_broken_files_in_the_cache(tmp_path):
    library = Path(torch._C.__file__).read_bytes()
    files = {
        "inductor/a/whole.so": library,
        "inductor/a/empty.so": b"",
        "inductor/a/cut.so": library[: len(library) // 2],
        "inductor/a/empty.o": b"",
        "tmp/reserved.o": b"",
        "tmp/h/whole.gch": b"gpch+014" + bytes(100),
        "tmp/h/cut.gch": b"gpcWrite" + bytes(100),
        "tmp/h/being-written.gch": b"gpcWrite",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    if (killed := os.fork()) == 0:
        with caches.in_use(tmp_path):
            os._exit(0)
    os.waitpid(killed, 0)
    with (tmp_path / "tmp/h/being-written.gch").open("ab"), caches.in_use(tmp_path):
        left = [name for name in files if (tmp_path / name).exists()]
    assert left == [
        "inductor/a/whole.so",
        "tmp/reserved.o",
        "tmp/h/whole.gch",
        "tmp/h/being-written.gch",
    ]


def test_what_a_worker_is_still_building_goes_before_it_is_killed(tmp_path):
    library = unfinished_library(tmp_path)
    with library.open("wb"), FileLock(tmp_path / "inductor/locks/key.lock"):
        caches.CacheUse(tmp_path).remove_unfinished()
        assert library.exists()
        caches.CacheUse(tmp_path).remove_unfinished(doomed=[os.getpid()])
        assert not library.exists()


@pytest.mark.parametrize("written", [b"gpch+014 and the rest", b"gpcWrite"])
def test_what_another_run_writes_during_a_repair_stays(tmp_path, monkeypatch, written):
    (header := tmp_path / "tmp/h/prefix.gch").parent.mkdir(parents=True)
    header.write_bytes(b"gpcWrite")
    os.utime(header, (0, 0))

    def open_files_once_it_is_written(_):
        header.write_bytes(written)
        return set()

    monkeypatch.setattr(caches, "_open_files", open_files_once_it_is_written)
    caches.CacheUse(tmp_path).remove_unfinished()
    assert header.read_bytes() == written


def test_what_another_machine_is_building_stays(tmp_path):
    """None of our processes has it open, and only Inductor's lock shows that it is in work."""
    library = unfinished_library(tmp_path)
    with FileLock(tmp_path / "inductor/locks/key.lock"):
        caches.CacheUse(tmp_path).remove_unfinished()
        assert library.exists()
    caches.CacheUse(tmp_path).remove_unfinished()
    assert not library.exists()


def test_a_linkers_output_stays_although_it_closes_an_input_meanwhile(tmp_path, monkeypatch):
    library, readlink = unfinished_library(tmp_path), os.readlink

    def closed_first(link):
        if Path(link) == Path(f"/proc/{os.getpid()}/fd/0"):
            raise FileNotFoundError(link)
        return readlink(link)

    with library.open("wb"), monkeypatch.context() as patch:
        patch.setattr(os, "readlink", closed_first)
        caches.CacheUse(tmp_path).remove_unfinished()
    assert library.exists()


def test_a_killed_run_is_repaired_after_whatever_process_id_or_host_name_it_had(tmp_path):
    """In containers, the next run often has the same id and another name."""
    with pytest.raises(KeyboardInterrupt), caches.in_use(tmp_path):
        raise KeyboardInterrupt
    library = unfinished_library(tmp_path)
    with caches.in_use(tmp_path):
        assert not library.exists()
        library.touch()
        with caches.in_use(tmp_path):
            assert library.exists(), "a run that is still going was taken for a killed one"


CANCELLED_JOB = """
import signal, sys
from compiletui.profiling.capture.tasks import table
from compiletui.profiling.capture.supervise import job
from pathlib import Path
table.function_of = lambda _: lambda folder: (folder.say("compiling"), signal.pause())
job.main(Path(sys.argv[1]), "inspect", sys.argv[1])
"""


def test_a_cancelled_job_leaves_no_broken_files_in_the_cache(tmp_path):
    with subprocess.Popen([sys.executable, "-c", CANCELLED_JOB, tmp_path], stdin=subprocess.PIPE):
        until(lambda: JobFolder(tmp_path).doing)
        library = unfinished_library(tmp_path)
    with caches.in_use(tmp_path):
        assert not library.exists()
