"""The host's time by line, from one recording of a script that wastes it in several ways."""

import json
import multiprocessing
import sys
from dataclasses import replace

import pytest
import torch

from compiletui.profiling.capture.targets.script.stacks.sampler import key_of
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.trace.export.writer import export_trace
from compiletui.profiling.trace.read.reader import read_trace
from tests.support import frame_of, line_of, profile_of, write_file

SCRIPT = """
import gc, json, re, time
def simulate():
    until = time.thread_time() + 0.09
    while time.thread_time() < until: sum(range(100))
def holds_the_gil():
    token = "hf_abcdefghijklmnopqrstuvwxyz0123456789"; return sum(range(800_000))
class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6
    def __getitem__(self, index):
        time.sleep(0.006)
        return torch.ones(2)
def collate(samples):
    time.sleep(0.012)
    return torch.stack(samples)
model = nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.0)
for x in torch.utils.data.DataLoader(Samples(), 2, num_workers=1, collate_fn=collate):
    simulate()
    holds_the_gil()
    gc.collect(0)
    model(x).sum().backward()
    optimizer.step()
"""


def test_a_forked_worker_is_not_placed_on_the_line_that_started_it(tmp_path):
    ours, theirs = multiprocessing.Pipe()
    # A library's frame, as in torch's own collate function, with nothing of the user's below it.
    library = compile("send(key_of(sys._getframe())[0] is None)", torch.__file__, "exec")
    names = {"send": theirs.send, "key_of": key_of, "sys": sys}
    worker = multiprocessing.get_context("fork").Process(target=exec, args=(library, names))
    exec(compile("worker.start()", tmp_path / "train.py", "exec"), {"worker": worker})
    worker.join()
    assert ours.recv()


def test_slow_python_is_named_on_its_line_in_the_loop_and_in_workers(record_warm, project):
    script = write_file(project / "slow.py", SCRIPT)
    run = record_warm("python slow.py")
    wall_us = frame_of(run, "breakdown", "dynamo-eager")["step_us"].sum()
    rows = frame_of(run, "python", "dynamo-eager")
    loop, workers = (rows[rows["scope"] == name] for name in ("loop", "workers"))
    assert loop["host_us"].sum() == pytest.approx(wall_us)
    assert rows["exposed_us"].isna().all(), "there is no GPU to be idle"
    assert (loop.iloc[0]["function"], loop.iloc[0]["line"]) == (
        "simulate",
        line_of(script, "while"),
    )
    assert {"holds_the_gil", "garbage collection"} <= set(loop["function"])
    assert {"Samples.__getitem__", "collate"} <= set(workers["function"])
    assert "hf_abc" not in "".join(rows["text"].dropna())

    findings = frame_of(run, "findings", "dynamo-eager")
    first = findings[findings["code"] == "slow-python"].iloc[0]
    assert (first["file"], first["line"]) == (str(script), line_of(script, "while"))
    assert first["at_stake_us"] < wall_us
    part = frame_of(run, "breakdown", "eager").iloc[0]
    assert (part["part"], part["line"]) == ("python", line_of(script, "while"))

    parts = RunSource(run).export_parts(run.cells())
    export_trace(parts, project / "with.json")
    export_trace([replace(part, sampled={}) for part in parts], project / "without.json")
    text = (project / "with.json").read_text()
    events = json.loads(text)["traceEvents"]
    spans = [each for each in events if each.get("cat") == "sampled_python"]
    simulating = [each["dur"] for each in spans if each["name"] == "simulate"]
    assert simulating[1] == pytest.approx(loop["host_us"][loop["function"] == "simulate"].sum())
    assert any(each["args"].get("line") == line_of(script, "0.012") for each in spans)
    assert "eager: sampled Python, a mean of other steps" in text
    assert "hf_abc" not in text
    with_samples, without = (read_trace(project / f"{name}.json") for name in ("with", "without"))
    assert with_samples.host.drop(columns="event").equals(without.host.drop(columns="event"))
    assert with_samples.warnings == without.warnings


ACTING = """
import itertools, time
# Acting mostly moves the clocks, by far more than a busy machine could.
acted_s, real_ns, real_s = [0], time.perf_counter_ns, time.monotonic
time.perf_counter_ns = lambda: real_ns() + acted_s[0] * 10**9
time.monotonic = lambda: real_s() + acted_s[0]
def act():
    acted_s[0] += 2
    time.sleep(0.02)
    with torch.no_grad():
        model(torch.ones(2))
model = nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.0)
for step in itertools.count():
    if step % 24 == 0:
        act()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""


def test_the_samples_cover_a_period_that_shows_only_after_the_profile(record_warm, project):
    write_file(project / "acting.py", ACTING)
    run = record_warm("python acting.py", timing_s=20.0)
    for backend in ("eager", "dynamo-eager"):
        profile = profile_of(run, backend)
        assert profile.timing.period % 24 == 0
        assert profile.python_samples.main.steps % 24 == 0
        assert "act" in set(frame_of(run, "python", backend)["function"])


def test_a_quick_step_with_no_loader_is_sampled_again_once_the_script_has_proved_long(
    record_warm, project
):
    write_file(project / "serve.py", "m = nn.Linear(2, 2)\nwhile True:\n    m(torch.ones(2))\n")
    profile = profile_of(record_warm("python serve.py", timing_s=0.5), "eager")
    assert profile.python_samples.main.steps > 50
