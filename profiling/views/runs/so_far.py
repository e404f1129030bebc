"""What is known of a cell that is running. It leaves pandas out, as others are being timed."""

from contextlib import suppress

from compiletui.errors import InputError
from compiletui.profiling import speedup
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.records.measurements import Timing
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.views import gains


def figures_so_far(cell: Cell) -> dict[str, str]:
    """A backend's figures in words, by name."""
    found: dict[str, str] = {}
    state = cell.state
    if cell.plan.is_control:
        return found
    with suppress(InputError):
        if (compilation := cell.compilation) and compilation.compile_s is not None:
            cached = ", with cached graphs" if compilation.cached_graphs else ""
            found["compile"] = f"compiled in {compilation.compile_s:.1f} s{cached}"
        if cell.check:
            found["check"] = f"check {cell.check.outcome}"
        # The warnings about a timing are saved when the next phase begins.
        if state.phase != "timing" and cell.timing and speedup.is_valid(state.status, cell.check):
            found["speedup"] = _speedup_text(cell.timing)
            if state.warnings:
                codes = dict.fromkeys(notice.code for notice in state.warnings)
                found["speedup"] += f" (warnings: {', '.join(codes)})"
    return found


def _speedup_text(timing: Timing) -> str:
    gain, wall_us = speedup.of(timing), speedup.wall_us(timing)
    verdict = str(gain.verdict)
    if gain.verdict is speedup.Verdict.SLOWER:
        verdict = f"so {gains.in_words(gain)}"
    return (
        f"speed-up {gain.value:.2f}x [{gain.low:.2f}, {gain.high:.2f}], {verdict}: "
        f"{duration(wall_us)} a step, eager {duration(wall_us * gain.value)}"
    )
