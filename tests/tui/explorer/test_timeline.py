"""The timeline."""

import json

from compiletui.tui.explorer.timeline import lane_text
from compiletui.tui.toolkit.drawing.spans import text_of
from tests.staging import EAGER
from tests.support import recorded
from tests.trace.building import launched, operator, step
from tests.tui.driving import using


def test_the_ruler_has_enough_digits_to_tell_its_ticks_apart():
    labels = text_of(lane_text.ruler(12_000_000_000, 4000, 100)).split("▏")[1:]
    assert len(labels) > 3
    assert len({label.strip() for label in labels}) == len(labels)


async def test_the_timeline_zooms_steps_searches_and_jumps():
    async with using(EAGER) as user:
        await user.sees("conv fprop")
        await user.press("2")
        await user.sees("step 3 of 5", "ProfilerStep#")
        assert "GPU0 s7" in user.cursor
        await user.type("/max_pool")
        await user.press("enter f")
        await user.until(lambda: "max_pool" in user.cursor)
        await user.press("c")
        await user.until(lambda: "CUDA" in user.cursor and "cudaLaunchKernel" in user.text)
        await user.press("c right")
        await user.sees_no("max_pool_forward_nchw<")
        await user.press("left t")
        await user.until(lambda: "per step" in user.text and "max_pool" in user.cursor)
        await user.press("g t")
        await user.sees("Timeline;", "conv fprop")
        await user.press("0")
        await user.until(lambda: user.text.count("▏Profiler") == 5)


async def test_the_gpu_says_what_it_is_doing_at_any_zoom():
    def lanes(name):
        return [line for line in user.lines if line[1:].startswith(name)]

    async with using(recorded("gpt-train").folder.path, size=(160, 40)) as user:
        await user.sees("faster")
        await user.press("enter 6")
        await user.sees("passes", "main ops", "autograd ops", "M matrix product")
        names = [line[1:15].strip() for line in user.lines[5:9]]
        assert names == ["critical", "passes", "modules", "GPU0 s7"]
        assert all(lane.index("forward") < lane.index("backward") for lane in lanes("passes"))
        coarse = lanes("modules")
        await user.type("/attention")
        await user.press("enter f")
        await user.until(lambda: lanes("modules") != coarse)
        await user.press("up")
        await user.sees("   module")
        assert "modules" in user.cursor


async def test_python_frames_stay_folded_until_asked_for(tmp_path):
    events = [step(1, 0, 100), *launched("aten::mm", "gemm", 10, 25)]
    events.append(operator("train.py(7): train_step", 5, 80) | {"cat": "python_function"})
    (tmp_path / "stack.json").write_text(json.dumps({"traceEvents": events}))
    async with using("stack.json") as user:
        await user.press("2 x")
        await user.sees("main ops", "p Python")
        assert "train_step" not in user.text
        await user.press("p")
        await user.sees("main python", "train_step")
