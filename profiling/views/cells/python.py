"""The host's time by source line."""

import pandas as pd

from compiletui.errors import UsageError
from compiletui.nouns import counted
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.step.python_lines import LIBRARY_PLACE, PLACE, sampled_lines
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.host.samples import HostActivity
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.trace.export.mean_step import SampledSpan
from compiletui.profiling.views.table import Column, Kind, View

_FEW_SAMPLES = 25
"""With fewer, a share is not known to within a fifth of the step."""

COLUMNS = (
    Column("host_us", Kind.MICROS, "host", "Per step, with the libraries that the line calls."),
    Column("exposed_us", Kind.MICROS, "GPU idle", "The part in which the GPU had nothing to do."),
    Column(
        "scope",
        Kind.TEXT,
        "in",
        "loop: these add up to the step. workers: summed over a loader's workers. "
        "library: a line whose time one of the user's lines has too.",
    ),
    Column("where", Kind.TEXT, "where", "Its file and line."),
    Column("function", Kind.TEXT, "function", "Its function, or `garbage collection`."),
    Column("text", Kind.TEXT, "source", "The line as it was when it ran."),
    Column("file", Kind.TEXT, "file", "Its file.", brief=False),
    Column("line", Kind.COUNT, "line", "Its number.", brief=False),
)


def python(profile: Profile) -> View:
    samples = profile.python_samples
    if samples is None:
        raise UsageError(
            f"{profile.title} has no samples of Python; only `record` and `compare` take them, "
            "if the script steps on its main thread and has steps left"
        )
    lines = sampled_lines(profile)
    lines.loc[lines["activity"] == HostActivity.GARBAGE, "function"] = HostActivity.GARBAGE.value
    own = lines.assign(scope=lines["in_worker"].map({False: "loop", True: "workers"}))
    inside = lines[lines["library_file"] != ""].drop(columns=PLACE).assign(scope="library")
    inside = inside.rename(columns=dict(zip(LIBRARY_PLACE, PLACE, strict=True)))
    groups = pd.concat([own, inside] if len(inside) else [own]).groupby([*PLACE, "scope"])
    rows = groups[["host_us", "exposed_us"]].sum(min_count=1).reset_index()
    rows = rows.sort_values("host_us", ascending=False)
    places = zip(rows["file"], rows["line"], strict=True)
    rows["where"] = [file_and_line(SourceLocation("", *place)) for place in places]
    rows = rows.mask(rows.isin({name: ["", 0] for name in (*PLACE, "where")}))
    count = samples.main.samples
    caption = (
        f"The host's time per step by line, from {counted(count, 'sample')} "
        f"over {counted(samples.main.steps, 'step')}"
    )
    few = Notice(
        "few-samples", "so few samples give only a rough picture; let the script run longer"
    )
    return View.of("python", COLUMNS, rows, caption, (few,) if count < _FEW_SAMPLES else ())


def export_tracks(profile: Profile) -> dict[str, list[SampledSpan]]:
    """For an exported trace: each function, its lines, and the libraries' lines inside those."""
    if profile.python_samples is None:
        return {}
    lines = sampled_lines(profile)
    lines.loc[lines["activity"] == HostActivity.GARBAGE, "function"] = HostActivity.GARBAGE.value
    lines["host_ns"] = (lines["host_us"] * 1000).round()
    tracks = {}
    for in_worker, rows in lines.groupby("in_worker"):
        name = "the loader's workers, summed" if in_worker else "the loop"
        tracks[name] = [
            SampledSpan(str(function) or "no line of yours", _total_ns(own), {}, _spans(own, PLACE))
            for (_, function), own in rows.groupby(["file", "function"])
        ]
    return tracks


def _spans(lines: pd.DataFrame, place: list[str]) -> list[SampledSpan]:
    spans = []
    for _, rows in lines.groupby(place):
        file, line, _, text = rows[place].iloc[0]
        inside = _spans(rows, LIBRARY_PLACE) if place is PLACE else []
        if not file:
            spans += inside
            continue
        arguments: dict[str, object] = {"file": file, "line": int(line)}
        if rows["exposed_us"].notna().any():
            arguments["exposed_us"] = float(rows["exposed_us"].sum())
        name = f"{file_and_line(SourceLocation('', file, int(line)))} {text}"
        spans.append(SampledSpan(name, _total_ns(rows), arguments, inside))
    return spans


def _total_ns(lines: pd.DataFrame) -> int:
    return int(lines["host_ns"].sum())
