"""Saying what a trace's figures are."""

from compiletui.profiling.trace.model import Trace


def per_step(trace: Trace, what: str = "") -> str:
    """Such as "GPU time per step, over 5 steps"."""
    what = what or trace.clock
    if trace.steps.empty:
        return f"{what} over the whole trace, which marks no steps"
    return f"{what} per step" + (f", over {len(trace.steps)} steps" if len(trace.steps) > 1 else "")
