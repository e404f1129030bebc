"""Splitting a plain trace into passes, from the ranges that PyTorch records."""

from tests.trace.building import annotation, call, column, kernel, launched, operator, rows, step

NODE = "autograd::engine::evaluate_function: MmBackward0"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def differentiable(ts):
    forward, *launch = launched("aten::mm", "forward", ts, 7)
    forward.setdefault("args", {})["Sequence number"] = ts
    return [forward, *launch]


def micro_batch(at):
    """100 us of loading, 200 us of forward and 300 us of backward, on autograd's own thread."""
    return [
        annotation(LOADER, at, 100),
        *(
            call(at + 110, at + 110),
            kernel("Memcpy HtoD (Pageable -> Device)", at + 115, 3, at + 110),
        ),
        *differentiable(at + 150),
        operator(NODE, at + 300, 100, tid=10),
        *launched("aten::mm", "backward", at + 310, 11, tid=10),
        operator(NODE, at + 450, 150, tid=10),
    ]


def test_accumulation_clipping_and_logging_fall_into_their_passes(read):
    trace = read(
        [
            step(1, 0, 1500),
            *micro_batch(0),
            *micro_batch(600),
            *launched("aten::_foreach_norm", "clip", 1210, 2),
            annotation("Optimizer.step#SGD.step", 1250, 150),
            *launched("aten::_foreach_add_", "update", 1260, 5),
            *launched("aten::mean", "metric", 1450, 1),
        ]
    )
    table = rows("passes", trace, trace)
    assert column(table, "label", "after_host_us") == {
        "data": 200,
        "forward": 400,
        "backward": 600,
        "optimizer": 200,
        "other": 100,
    }
    assert column(table, "label", "after_us") == {
        "data": 6,
        "forward": 14,
        "backward": 22,
        "optimizer": 7,
        "other": 1,
    }


def test_the_passes_in_a_closure_are_not_the_optimizers(read):
    loading, *passes = micro_batch(0)
    update = annotation("Optimizer.step#SGD.step", 105, 695)
    work = launched("aten::_foreach_add_", "update", 660, 5)
    trace = read([step(1, 0, 900), loading, update, *passes, *work])
    table = rows("passes", trace, trace)
    host_us = {"data": 100, "forward": 200, "backward": 300, "optimizer": 200, "other": 100}
    assert column(table, "label", "after_host_us") == host_us
    kernels_us = column(table, "label", "after_us")
    assert [kernels_us[name] for name in ("forward", "backward", "optimizer")] == [7, 11, 5]


def test_a_step_without_backward_is_all_forward(read):
    trace = read([step(1, 0, 100), *launched("aten::mm", "forward", 10, 7)])
    found = {
        row["label"]: (row["after_host_us"], row["after_us"])
        for row in rows("passes", trace, trace)
    }
    assert {name: times for name, times in found.items() if any(times)} == {"forward": (100, 7)}
