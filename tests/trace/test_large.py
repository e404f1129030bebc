"""What only large traces use: workers, progress and the cache."""

import gzip
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from compiletui.errors import InputError
from compiletui.profiling.trace.decode import pool
from compiletui.profiling.trace.read import cache, reader
from compiletui.profiling.trace.read.reader import decode_trace, read_trace
from tests.trace.building import DATA, document, kernel, recorded, totals

RESNET = DATA / "h200" / "resnet18.eager.json.gz"


def assert_same(first, second):
    for name in ("work", "host", "steps", "memory"):
        pd.testing.assert_frame_equal(
            getattr(first, name), getattr(second, name), check_categorical=False, check_dtype=False
        )
    for name in ("on_gpu", "threads", "devices", "rank", "origin_ns", "warnings"):
        assert getattr(first, name) == getattr(second, name)


def test_workers_started_from_a_thread_read_the_same_trace(monkeypatch):
    monkeypatch.setattr(pool, "read_batch", None)  # So that only the subprocesses can decode.
    with ThreadPoolExecutor() as threads:
        trace = threads.submit(decode_trace, RESNET, slice_bytes=50_000, workers=2).result()
    assert_same(trace, recorded("resnet18.eager"))


def test_workers_pass_on_false_boundaries_and_refusals(write):
    events = [kernel("k", n + 1, 1, x=[{"name": 1}, {"name": 2}]) for n in range(20)]
    assert totals(decode_trace(write(events), slice_bytes=100, workers=2))["kernel_us"] == 20
    with pytest.raises(InputError, match="nested deeper"):
        decode_trace(write(document(events).replace('"x": ', '"x": ' + "[" * 99_999, 1)), workers=2)


@pytest.mark.parametrize("python", ["/nonexistent/python", "false"])
def test_workers_that_cannot_run_cost_only_time(monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    assert_same(decode_trace(RESNET, workers=2), recorded("resnet18.eager"))


def test_progress_rises_to_one_and_can_cancel():
    seen = []
    decode_trace(RESNET, seen.append, slice_bytes=50_000)
    assert seen == sorted(seen)
    assert seen[0] < seen[-1] == 1
    with pytest.raises(ZeroDivisionError):
        decode_trace(RESNET, lambda _: 1 / 0, workers=2)


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILETUI_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache" / "traces").glob("*"))


@pytest.fixture
def large(write):
    def large():
        path = write(gzip.decompress(RESNET.read_bytes())[:-3000])  # Cut, so that it has a warning.
        time.sleep(0.03)  # A file that was written this instant is not cached.
        return path

    return large


def test_a_second_read_comes_from_the_cache(entries, large, monkeypatch):
    path = large()
    first = read_trace(path)
    monkeypatch.setattr(reader, "decode_trace", None)
    second = read_trace(path)
    assert first.warnings
    assert_same(first, second)
    assert (second.path, second.fingerprint, len(entries())) == (path, first.fingerprint, 1)


def test_a_trace_can_be_cached_ahead_and_a_bad_one_raises_nothing_yet(entries, large, write):
    bad = write(b"no trace" * 2**18)
    for path in (large(), bad, bad.with_name("missing.json")):
        reader.cache_ahead(path)
    assert len(entries()) == 1


def test_a_change_that_keeps_size_and_modification_time_is_noticed(entries, large):
    path = large()
    before, stat = read_trace(path), path.stat()
    path.write_bytes(path.read_bytes().replace(b'"cat": "kernel"', b'"cat": "memcpy"', 1))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert totals(read_trace(path))["kernel_calls"] == totals(before)["kernel_calls"] - 1


@pytest.mark.parametrize(
    "spoil", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-999] + bytes(999)]
)
def test_a_spoilt_entry_is_not_believed(entries, large, spoil):
    path = large()
    first = read_trace(path)
    (entry,) = entries()
    entry.write_bytes(spoil(entry.read_bytes()))
    assert_same(read_trace(path), first)


def test_the_least_recently_used_entry_makes_room(entries, large, monkeypatch):
    kept, dropped = large(), large()
    read_trace(kept)
    (entry,) = entries()
    monkeypatch.setattr(cache, "BUDGET_BYTES", int(2.5 * entry.stat().st_size))
    read_trace(dropped)
    time.sleep(0.03)
    read_trace(kept)
    read_trace(large())
    assert len(entries()) == 2
    assert entry in entries()


def test_a_cache_that_cannot_be_written_is_no_error(large, write, monkeypatch):
    monkeypatch.setenv("COMPILETUI_CACHE", str(write("a file, not a folder")))
    assert totals(read_trace(large()))["kernel_calls"] == 510


def test_workers_read_their_slices_of_a_plain_file_themselves(write, monkeypatch):
    monkeypatch.setattr(pool, "read_batch", None)
    path = write(b"\xef\xbb\xbf" + gzip.decompress(RESNET.read_bytes()))
    assert_same(decode_trace(path, slice_bytes=50_000, workers=2), recorded("resnet18.eager"))
