"""The speed-up on each shape of a workload's inputs."""

from compiletui.errors import UsageError
from compiletui.profiling.analysis import checks
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.views import gains
from compiletui.profiling.views.table import Column, Kind, View

COLUMNS = (
    Column("shapes", Kind.TEXT, "shapes", "The shape of each tensor argument."),
    Column("inputs", Kind.COUNT, "inputs", "How many of the inputs have these shapes."),
    Column("speedup", Kind.RATIO, "speed-up", "The ratio of the two mean step times."),
    Column("speedup_low", Kind.RATIO, "low", "The lower end of the 95% interval."),
    Column("speedup_high", Kind.RATIO, "high", "The upper end of the 95% interval."),
    Column("verdict", Kind.TEXT, "verdict", "noise: the interval holds 1, or the gap is under 2%."),
    Column("wall_us", Kind.MICROS, "wall", "Time per step on these inputs, back to back."),
    Column("eager_wall_us", Kind.MICROS, "eager wall", "The eager step that its speed-up is over."),
)
_NO_ROWS = "Shapes are timed apart only for a workload whose list of inputs has several"


def inputs(profile: Profile) -> View:
    if profile.timing is None:
        raise UsageError(f"{profile.title} was not timed: {profile.state.cause}")
    rows = []
    for each in checks.by_input(profile):
        row: dict[str, object] = dict(vars(each))
        if each.gain:
            row |= gains.columns(each.gain)
        rows.append(row)
    caption = "Per step, on each shape of the inputs; speed-ups over eager"
    return View.of("inputs", COLUMNS, rows, caption if rows else _NO_ROWS)
