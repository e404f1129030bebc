"""Journeys through trace files. The figures are those of the files' `expected.tsv`."""

import shutil
import threading

import pytest

from compiletui.errors import InputError
from compiletui.profiling.sources import traces
from compiletui.profiling.trace.read.reader import read_trace
from tests.staging import DATA, EAGER, INDUCTOR
from tests.tui.driving import using


async def test_two_traces_are_compared_down_to_their_kernels():
    async with using(EAGER) as user:
        await user.sees("conv fprop")
        await user.press("D")
        await user.type(INDUCTOR)
        await user.press("enter")
        await user.sees("423.9 us", "262.4 us", "-161.5 us")
        assert "layout conversion" in user.cursor
        await user.press("enter")
        await user.sees("nchw_to_nhwc", "layout copy")
        await user.press("x enter")
        await user.sees("A kernel of before")
        await user.press("escape escape 4")
        await user.until(lambda: user.text.count("GPU0 s7") == 2)


async def test_one_step_can_be_chosen():
    async with using(EAGER) as user:
        await user.sees("over 5 steps")
        await user.press("u down enter")
        await user.sees(" only", "conv fprop")
        assert "over 5 steps" not in user.text


async def test_two_files_of_one_name_are_known_by_their_folders(tmp_path):
    files = [tmp_path / run / "cell" / "trace.json.gz" for run in ("monday", "friday")]
    for file, original in zip(files, (EAGER, INDUCTOR), strict=True):
        file.parent.mkdir(parents=True)
        file.write_bytes(original.read_bytes())
    async with using(files[0], against=files[1]) as user:
        await user.sees("monday vs friday", "-161.5 us")


async def test_a_folder_of_ranks_opens_each_rank(tmp_path):
    for rank, path in enumerate((EAGER, INDUCTOR)):
        shutil.copy(path, tmp_path / f"rank{rank}.json.gz")
    async with using(tmp_path) as user:
        await user.sees("rank0.json.gz", "rank1.json.gz", "GPU time")
        await user.press("down enter")
        await user.sees("layout copy")
        await user.press("escape c up c")
        await user.sees("rank1 vs rank0", "+161.5 us")


@pytest.mark.usefixtures("impatient")
async def test_reading_shows_progress_and_can_be_given_up(monkeypatch):
    stopped = threading.Event()

    def endless(path, progress):
        try:
            while not stopped.wait(0.01):
                progress(0.42)
        finally:
            stopped.set()

    monkeypatch.setattr(traces, "read_trace", endless)
    async with using(EAGER) as user:
        await user.sees("Reading", "42%")
        await user.press("escape")
        await user.sees("Nothing is open. Press o")
        await user.until(stopped.is_set)


async def test_names_stay_text():
    async with using(DATA / "odd" / "markup-in-names.json") as user:
        await user.sees("[/")
        assert "\x1b" not in user.text


async def test_a_mended_file_says_so():
    async with using(DATA / "odd" / "cut-short.json") as user:
        await user.sees("warning:")
        await user.press("!")
        await user.sees("Warnings", read_trace(DATA / "odd" / "cut-short.json").warnings[0].code)


async def test_a_file_that_is_no_trace_gets_its_cause_and_a_way_on(tmp_path):
    (tmp_path / "notes.json").write_text('{"hello": 1}')
    with pytest.raises(InputError) as refusal:
        read_trace("notes.json")
    async with using("notes.json", size=(160, 24)) as user:
        await user.sees(str(refusal.value)[:50])
        await user.press("enter o")
        await user.type(EAGER)
        await user.press("enter")
        await user.sees("conv fprop")


async def test_a_servers_trace_opens_on_its_decode_steps():
    async with using(DATA / "cases" / "vllm-steps.json") as user:
        await user.sees("decode steps only", "per decode step", "100")
        await user.press("u down enter")
        await user.sees("prefill steps only", "800")


async def test_a_merged_file_opens_on_its_ranks():
    async with using(DATA / "cases" / "merged-ranks.json") as user:
        await user.sees("Time per step on each rank")
        await user.press("c down c")
        await user.sees("rank0 vs rank1", "+200")
