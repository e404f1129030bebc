"""The Recorder around training loops that compiletui did not build."""

import gzip
import inspect
import json
import weakref

import pytest
import torch
from torch import nn

from compiletui.profiling.capture.recorder.memory import without_allocations
from compiletui.profiling.capture.recorder.profiler import pieces_of
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.records.layout import CellFolder
from tests.recorders import shared_recorder

CPU = torch.device("cpu")


@pytest.fixture
def training():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    return model, torch.optim.SGD(model.parameters(), 0.1), torch.randn(3, 4)


def saved(steps, path):
    folder = CellFolder(path)
    steps.save(folder)
    labels = folder.labels.read()
    places = {phase: set() for phase in Phase}
    for mark in labels.marks:
        places[mark.phase].add(labels.places[mark.place])
    return folder, labels, places


def lines_of(places, words):
    lines = inspect.getsource(inspect.getmodule(lines_of)).splitlines()
    return {p.module for p in places if p.file == __file__ and words in lines[p.line - 1]}


def test_a_plain_loop_gets_phases_modules_and_lines(training, tmp_path):
    model, optimizer, batch = training
    normalise = nn.Tanh()
    with shared_recorder().label(CPU, steps=1) as steps:
        while not steps.done:
            loss = model(normalise(batch)).square().mean()
            loss.backward()
            optimizer.step()
            steps.step()
    folder, labels, places = saved(steps, tmp_path)
    assert labels.classes == {
        "Tanh": "Tanh",
        "": "Sequential",
        "0": "Linear",
        "1": "ReLU",
        "2": "Linear",
    }
    assert lines_of(places[Phase.FORWARD], "loss = model") == {"", "Tanh", "0", "1", "2"}
    assert lines_of(places[Phase.BACKWARD], "loss.backward") == {""}
    assert lines_of(places[Phase.OPTIMIZER], "optimizer.step") == {""}
    assert {labels.places[m.place].module for m in labels.marks if m.parameter} == {"0", "2"}
    assert __file__ in folder.texts.read().sources
    assert folder.labelled_trace.exists()


def test_a_hook_can_drive_it_and_a_closure_counts_as_the_forward_pass(training, tmp_path):
    model, optimizer, batch = training
    steps = shared_recorder().label(CPU, steps=1, warm_up=0)
    calls = iter([steps.start, lambda: (steps.step(), steps.stop())])
    optimizer.register_step_post_hook(lambda *_: next(calls)())

    def closure():
        loss = model(batch).sum()
        loss.backward()

    for _ in range(2):
        optimizer.step(closure)
    _, _, places = saved(steps, tmp_path)
    assert lines_of(places[Phase.FORWARD], "loss = model") == {"", "0", "1", "2"}
    assert lines_of(places[Phase.BACKWARD], "loss.backward") == {""}
    assert lines_of(places[Phase.OPTIMIZER], "optimizer.step") == {""}


def test_a_long_python_loop_gets_few_marks_and_later_lines_keep_theirs(training, tmp_path):
    model, _, batch = training
    with shared_recorder().label(CPU, steps=1, warm_up=0) as steps:
        for _ in range(2):
            for number in range(20_000):
                abs(number)
            model(batch).sum().backward()
        steps.step()
    _, labels, places = saved(steps, tmp_path)
    (in_loop,) = (place for place in labels.places if lines_of([place], "abs(number)"))
    assert sum(labels.places[mark.place] == in_loop for mark in labels.marks) == 2 * 1000
    assert lines_of(places[Phase.FORWARD], "model(batch).sum().backward") == {"", "0", "1", "2"}


def test_released_steps_no_longer_hold_their_events(training, tmp_path):
    model, _, batch = training
    with shared_recorder().profile(CPU, steps=1) as steps:
        while not steps.done:
            model(batch)
            steps.step()
    folder = CellFolder(tmp_path)
    steps.save(folder)
    holder = weakref.ref(steps._profiler.profiler)
    steps.release()
    assert holder() is None
    events = json.loads(gzip.decompress(folder.trace.read_bytes()))["traceEvents"]
    assert sum(event["name"] == "aten::linear" for event in events) == 2


@pytest.mark.parametrize("least_bytes", [1, 333, 5000])
def test_a_trace_is_edited_in_pieces_as_it_would_be_whole(training, tmp_path, least_bytes):
    model, _, batch = training
    with torch.profiler.profile(profile_memory=True, record_shapes=True) as profile:
        model(batch).sum().backward()
    trace = tmp_path / "trace.json"
    profile.export_chrome_trace(str(trace))
    whole, pieces = trace.read_bytes(), list(pieces_of(trace, least_bytes))
    assert len(pieces) > 3
    assert b"".join(pieces) == whole
    assert all(piece.endswith(b"\n") for piece in pieces[:-1])
    assert b"".join(map(without_allocations, pieces)) == without_allocations(whole) != whole
