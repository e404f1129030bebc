"""What is known of a cell that is running. It leaves pandas out, as others are being timed."""

from contextlib import suppress

from compiletui.errors import InputError
from compiletui.profiling import speedup
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.runs.run import Cell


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
            gain = speedup.of(cell.timing)
            wall_us = speedup.wall_us(cell.timing)
            codes = ", ".join(dict.fromkeys(notice.code for notice in state.warnings))
            verdict = str(gain.verdict)
            if gain.verdict is speedup.Verdict.SLOWER:
                verdict = f"so {1 / gain.value:.2f}x slower"
            found["speedup"] = (
                f"speed-up {gain.value:.2f}x [{gain.low:.2f}, {gain.high:.2f}], {verdict}: "
                f"{duration(wall_us)} a step, eager {duration(wall_us * gain.value)}"
            ) + (f" (warnings: {codes})" if codes else "")
    return found
