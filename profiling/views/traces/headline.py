"""What one profile comes to, in a few sentences: its step, its idle time and its communication."""

from compiletui.nouns import counted
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.timeline import traced_step
from compiletui.profiling.analysis.timeline.communication import breakdowns
from compiletui.profiling.views.traces.communication import exposure
from compiletui.profiling.views.units import duration


def headline(profile: Profile) -> str:
    trace, totals, wall_us = profile.trace, profile.totals, wall_time.wall_us(profile)
    if wall_us:
        step = f"A step takes {duration(wall_us)}"
        idle_share = max(1 - totals.busy_us / wall_us, 0.0) if trace.on_gpu else None
    else:
        subject = "The whole trace" if trace.steps.empty else "A step"
        step = f"{subject} takes {duration(traced_step.step_us(trace))} under the profiler"
        idle_share = traced_step.idle_share(trace)
    work = counted(totals.kernels, "kernel" if trace.on_gpu else "operator")
    sentences = [f"{step}, with {duration(totals.busy_us)} of {totals.clock} in {work}."]
    if idle_share is not None:
        sentences.append(f"The GPU idles for {idle_share:.0%} of it.")
    if wall_time.mostly_waits_for_data(profile):
        sentences.append(f"It waits for data {wall_time.data_wait_share(profile):.0%} of the time.")
    if trace.on_gpu and (profile.families == Family.COMMUNICATION).any():
        sentences.append(exposure(breakdowns(trace).values()))
    return " ".join(sentences)
