"""The ranks of a job, as a folder of files or merged into one."""

import bz2
import gzip
import json
import lzma
import shutil

import pytest

from compiletui.errors import InputError, UsageError
from compiletui.profiling.analysis.timeline.communication import cpu_collectives
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.sources.opening import open_source
from compiletui.profiling.sources.pairs import pair_of
from compiletui.profiling.sources.parts import parts_of
from compiletui.profiling.trace.decode.content import zstd
from compiletui.profiling.trace.export.writer import export_trace
from compiletui.profiling.trace.read.reader import read_trace
from compiletui.profiling.views.formats import records
from tests.trace.building import (
    CASES,
    codes,
    column,
    document,
    kernel,
    launched,
    operator,
    rows,
    span,
    step,
)

MERGED = CASES / "merged-ranks.json"
FILES = {
    "rank0.json": bytes,
    "rank1.json.gz": gzip.compress,
    "rank2.json.zst": zstd.compress,
    "rank3.json.XZ": lzma.compress,
    "rank4.json.bz2": bz2.compress,
    "node1/deeper/rank5.json": bytes,
    "RANK6.JSON": bytes,
}


def view(path, name, rank=None):
    return open_source(str(path)).view(name, choose(rank))


def choose(rank):
    return Selection(params={} if rank is None else {"rank": (str(rank),)})


def events_of(rank):
    return [step(1, 100, 900), *launched(f"aten::op{rank}", "gemm", 110, 10 + rank)]


@pytest.fixture
def folder(tmp_path):
    for rank, (name, pack) in enumerate(FILES.items()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(pack(document(events_of(rank)).encode()))
    return tmp_path


def test_every_trace_in_a_folder_is_read_and_everything_else_is_named(folder):
    (folder / "config.json").write_text('{"model": "llama"}')
    (folder / "plan.json").write_text('{"stages": 4}')
    (folder / "train.log").write_text("loss 1.0")
    (folder / "latest.json").symlink_to("rank0.json")
    (folder / "node1" / "up").symlink_to("..")
    shutil.copy(MERGED, folder / "merged.json")
    found = view(folder, "ranks")
    assert column(records(found), "rank", "compute_us") == {n: 10 + n for n in range(7)}
    said = " ".join(notice.message for notice in found.warnings)
    for name in ("config.json", "plan.json", "train.log", "latest.json", "merged.json"):
        assert name in said


def test_a_lone_trace_beside_a_config_opens_as_a_trace(write):
    write('{"model": "llama"}', "config.json")
    found = view(write(events_of(0)).parent, "kernels")
    assert (records(found)[0]["step_us"], codes(found)) == (10, ["file-skipped"])


def test_a_damaged_run_is_not_taken_for_a_folder_of_traces(folder):
    (folder / "plan.json").write_text("{")
    (folder / "cells").mkdir()
    with pytest.raises(InputError, match=r"plan\.json"):
        view(folder, "ranks")


def test_any_view_works_on_one_rank_of_a_folder(folder):
    assert column(records(view(folder, "operators", 5)), "name", "step_us") == {"aten::op5": 15}
    pair = pair_of(open_source(str(folder)), open_source(str(folder)))
    assert records(pair.view("delta", choose(2)))[0]["after_us"] == 12
    with pytest.raises(UsageError, match="no rank 9; it has 0, 1, 2"):
        view(folder, "kernels", 9)
    with pytest.raises(UsageError, match="-p rank=N"):
        view(folder, "kernels")
    shutil.copy(folder / "rank0.json", folder / "rank0.again.json")
    with pytest.raises(UsageError, match="2 traces are of rank 0"):
        view(folder, "kernels", 0)


@pytest.mark.parametrize("pack", [zstd.compress, lzma.compress, bz2.compress])
def test_a_compressed_file_that_is_cut_short_says_so(read, pack):
    text = document([kernel("k", 10 * n + 1, 1, n) for n in range(400)]).encode()
    packed = pack(text[:20_000]) + pack(text[20_000:])
    assert len(read(packed).work) == 400
    assert "cut short" in read(packed[:-30]).warnings[0].message
    with pytest.raises(InputError, match="cut short"):
        read(packed[:20])


def test_a_merged_file_keeps_its_ranks_apart(tmp_path):
    whole = view(MERGED, "operators")
    assert column(records(whole), "name", "step_us") == {"aten::mm": 100, "aten::bmm": 300}
    assert codes(whole) == ["ranks-merged"]
    assert column(records(view(MERGED, "ranks")), "rank", "compute_us") == {0: 100, 1: 300}
    second = view(MERGED, "operators", 1)
    assert (column(records(second), "name", "step_us"), codes(second)) == ({"aten::bmm": 300}, [])

    export_trace(parts_of(open_source(str(MERGED)), choose(0)), tmp_path / "first.json")
    first = read_trace(tmp_path / "first.json")
    assert column(rows("operators", first), "name", "step_us") == {"aten::mm": 100}


@pytest.mark.parametrize(
    "labels", [("[TP00-DP00] ", "[TP01-DP00] ", "[TP00-DP01] "), ("rank0:", "rank1:", "rank2:"), ()]
)
def test_ranks_are_known_by_their_labels_or_by_their_place_in_the_file(write, labels):
    events = []
    for rank in range(3):
        for event in events_of(rank):
            own = event["pid"] + rank * (event["cat"] != "kernel")
            events.append(event | {"pid": f"{labels[rank]}{own}" if labels else own})
    path = write(json.dumps(events))
    for rank in range(3):
        found = column(records(view(path, "operators", rank)), "name", "step_us")
        assert found == {f"aten::op{rank}": 10 + rank}


def test_on_the_cpu_exposed_communication_is_a_part_of_that_within_the_steps(read):
    events = [step(1, 0, 100), operator("aten::mm", 0, 40)]
    events.append(span("user_annotation", "gloo:all_reduce", 30, 120, tid=10))
    found = cpu_collectives(read(events))
    assert (found.by_step, found.exposed) == ((70,), 60)
