"""Where one side's step goes."""

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.step import breakdown as analysis
from compiletui.profiling.analysis.step.parts import StepPart
from compiletui.profiling.analysis.text import duration, file_and_line
from compiletui.profiling.views.table import Column, Kind, View, location_columns

SHARED_GPU = "The GPU was shared, so any part may hold time that went to other processes"
SHARED_CPU = "The script often waited for a free core, so any part may hold that wait"
COLUMNS = (
    Column("part", Kind.TEXT, "part", "A kind of the host's work, or a family of kernels."),
    Column("step_us", Kind.MICROS, "per step", "The parts add up to the step without a profiler."),
    Column("share", Kind.SHARE, "share", "Of the step."),
    Column("floor_us", Kind.MICROS, "floor", "Its time at the device's measured limits."),
    Column("where", Kind.TEXT, "line", "The line that has the largest part of it."),
    Column("file", Kind.TEXT, "file", "That line's file.", brief=False),
    Column("line", Kind.COUNT, "number", "That line's number.", brief=False),
)
_IN_A_SENTENCE = {
    StepPart.DATA.value: "waiting for data",
    StepPart.PYTHON.value: "Python",
    StepPart.LAUNCH.value: "launching kernels",
    StepPart.SYNC.value: "idle time after the host has waited for the GPU",
    StepPart.TRANSFER.value: "transfers",
    StepPart.FURTHER_CALLS.value: "model calls that only some steps make",
    StepPart.CORE_WAIT.value: "waiting for a free core",
    StepPart.COMMUNICATION.value: "communication that nothing overlaps",
}


def part_in_a_sentence(part: str, on_gpu: bool) -> str:
    noun = "kernels" if on_gpu else "operators on the CPU"
    return _IN_A_SENTENCE.get(part, f"{part} {noun}")


def breakdown(profile: Profile) -> View:
    parts = analysis.breakdown(profile)
    wall_us = sum(part.step_us for part in parts)
    rows: list[dict[str, object]] = [
        {
            "part": part.part,
            "step_us": part.step_us,
            "share": part.step_us / wall_us,
            "floor_us": part.floor_us,
            **location_columns(part.location),
        }
        for part in parts
    ]
    largest = parts[0]
    cause = part_in_a_sentence(largest.part, profile.trace.on_gpu)
    if largest.location.file:
        cause += f", above all at {file_and_line(largest.location)}"
    name = f"the {profile.version} version" if profile.version else profile.name
    caption = (
        f"A step of {name} takes {duration(wall_us)}, "
        f"and {largest.step_us / wall_us:.0%} of that goes to {cause}"
    )
    if wall_time.waited_for_cores(profile.timing):
        caption += f". {SHARED_CPU}"
    if profile.shared_gpu:
        caption += f". {SHARED_GPU}"
    return View.of("breakdown", COLUMNS, rows, caption)
