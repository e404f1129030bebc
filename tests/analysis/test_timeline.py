import pytest

from compiletui.profiling.analysis.explain.passes import kernel_passes
from compiletui.profiling.analysis.profile import TraceProfile
from compiletui.profiling.analysis.timeline import activity
from compiletui.profiling.analysis.timeline.lane import STREAM
from compiletui.profiling.analysis.timeline.lanes import Timeline
from compiletui.profiling.trace.read.reader import read_trace
from tests.trace.building import DATA, kernel, launched, operator, step


@pytest.fixture
def timeline(read):
    events = [step(1, 0, 100), operator("aten::linear", 9, 9)]
    events += [*launched("aten::mm", "gemm", 10, 25), *launched("aten::relu", "clamp", 65, 10)]
    return Timeline(read(events))


def drawn(lane, start_us, end_us, columns):
    line = [" "] * columns
    for span in lane.window(start_us * 1000, end_us * 1000, columns):
        line[span.column : span.column + span.width] = span.event.label[0] * span.width
    return "".join(line)


def test_the_gpu_comes_first_and_host_lanes_run_from_the_outside_in(timeline):
    assert [(lane.group, lane.level, len(lane)) for lane in timeline.lanes] == [
        (STREAM, 0, 2),
        ("steps", 0, 1),
        ("operators", 0, 2),
        ("operators", 1, 1),
        ("runtime", 0, 2),
    ]
    assert (timeline.start_ns, timeline.end_ns) == (0, 100_000)


def test_a_window_at_any_zoom(timeline):
    stream = timeline.lanes[0]
    assert drawn(stream, 0, 100, 10) == " ggg   c  "
    assert drawn(stream, 20, 21, 4) == "gggg"
    assert drawn(stream, -50, 0, 4) == "    "
    (span,) = stream.window(0, 100_000, 1)
    assert (span.event.name, span.busy) == ("gemm", 0.35)


def test_an_event_too_short_for_its_column_still_shows(read):
    (stream,) = Timeline(read([kernel("a", 1, 1), kernel("z", 501, 0), kernel("b", 991, 1)])).lanes
    assert drawn(stream, 0, 1000, 5) == "a z b"


def test_stepping_and_the_nearest_event(timeline):
    stream = timeline.lanes[0]
    nearest = [stream.nearest(us * 1000).name for us in (0, 50, 60, 999)]
    assert nearest == ["gemm", "gemm", "clamp", "clamp"]
    assert (stream.event(-1), stream.event(1).name, stream.event(2)) == (None, "clamp", None)


@pytest.mark.parametrize(
    ("backward", "expected"),
    [
        (False, ["aten::mm", "gemm", "clamp", "aten::mm"]),
        (True, ["clamp", "gemm", "aten::mm", "clamp"]),
    ],
)
def test_search_goes_through_all_lanes_in_time_and_wraps(timeline, backward, expected):
    found, event = [], None
    for _ in expected:
        event = timeline.search("M", timeline.lanes, event, backward=backward)
        found.append(event.name)
    assert found == expected
    assert timeline.search("nothing", timeline.lanes) is None


def test_a_layout_copy_is_found_by_the_name_that_it_is_drawn_with():
    timeline = Timeline(read_trace(DATA / "h200" / "resnet18.inductor.json.gz"))
    found = timeline.search("layout copy", timeline.lanes)
    assert found.label.startswith("layout copy #")
    assert "layout" not in found.name
    assert timeline.search(found.label, timeline.lanes).label == found.label


def test_from_an_operator_to_its_kernel_and_back_to_the_launch(timeline):
    clamp = timeline.linked(timeline.search("relu", timeline.lanes))
    launch = timeline.linked(clamp)
    assert (clamp.name, launch.name, launch.start_ns) == ("clamp", "cudaLaunchKernel", 66_000)


def ranged(name, category, start, duration, thread):
    return operator(name, start, duration) | {"cat": category, "tid": thread}


def stretches(lane):
    return [(event.name, event.start_ns // 1000, event.dur_ns // 1000) for event in lane]


@pytest.fixture
def training(read):
    main = operator("", 0, 0)["tid"]
    events = [step(1, 0, 200), ranged("nn.Module: Net_0", "python_function", 1, 60, main)]
    events += [ranged("nn.Module: Linear_0", "python_function", 2, 30, main)]
    events += [*launched("aten::mm", "gemm", 10, 8), *launched("aten::add", "add", 20, 8)]
    events += launched("aten::relu", "clamp", 40, 8)
    events += [ranged("autograd::engine::evaluate_function: MmBackward0", "cpu_op", 70, 30, 99)]
    events += [
        event if event["cat"] == "kernel" else event | {"tid": 99}
        for event in launched("aten::mm", "gemm", 80, 8)
    ]
    events += [ranged("Optimizer.step#SGD.step", "user_annotation", 110, 30, main)]
    profile = TraceProfile(read([*events, *launched("aten::add_", "add", 120, 8)]))
    return Timeline(profile.trace, activity.of_profile(profile, kernel_passes(profile)))


def test_passes_and_modules_span_their_kernels(training):
    stream = [event.start_ns // 1000 for event in map(training.lanes[0].event, range(5))]
    passes, outer, inner = (
        stretches(map(lane.event, range(len(lane))))
        for lane in (training.passes, *training.modules)
    )
    forward = stream[0], stream[2] + 8 - stream[0]
    assert passes == [
        ("forward", *forward),
        ("backward", stream[3], 8),
        ("optimizer", stream[4], 8),
    ]
    assert outer == [("Net_0", *forward)]
    assert inner == [("Net_0.Linear_0", stream[0], 18), ("Net_0", stream[2], 8)]


def test_threads_are_named_for_what_they_do(training):
    assert list(dict.fromkeys(lane.owner for lane in training.lanes[1:])) == ["main", "autograd"]


def test_a_column_goes_to_the_family_that_ran_longest_in_it(read):
    events = [kernel("sgemm", 1, 30), *(kernel("ncclAllReduce", 40 + n * 10, 5) for n in range(5))]
    (stream,) = Timeline(read(events)).lanes
    assert stream.main_kinds(0, 100_000, 1) == [("matrix product", 0.55)]
    assert stream.main_kinds(0, 100_000, 2)[1][0] == "communication"
