"""A row per cell: whether it worked, and how fast it was."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

from compiletui.errors import InputError
from compiletui.nouns import counted
from compiletui.profiling.analysis import checks, wall_time
from compiletui.profiling.analysis.findings import scope
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.step.throughput import Throughput, throughput
from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.measurements import StepBatch
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.request import BEFORE
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.views import gains, units
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.workloads.suites import SUITES

_MOST_NAMED = 2
_MOST_IN_FOOTER = 4

COLUMNS = (
    Column("workload", Kind.TEXT, "workload", "What was run."),
    Column("params", Kind.OBJECT, "parameters", "The values it was built with."),
    Column("backend", Kind.TEXT, "backend", "How it was compiled."),
    Column("device", Kind.TEXT, "device", "Where it ran.", brief=False),
    Column("ranks", Kind.COUNT, "ranks", "How many processes the job has.", brief=False),
    Column("status", Kind.TEXT, "status", "ok, or what became of the cell instead."),
    Column("error", Kind.TEXT, "error", "The cause of any other status.", brief=False),
    Column("check", Kind.TEXT, "check", "Whether results matched eager's.", brief=False),
    Column("checked_share", Kind.SHARE, "checked", "The share of tensors compared.", brief=False),
    Column("speedup", Kind.RATIO, "speed-up", "The ratio of the two mean step times."),
    Column("speedup_low", Kind.RATIO, "low", "The lower end of the 95% interval."),
    Column("speedup_high", Kind.RATIO, "high", "The upper end of the 95% interval."),
    Column("verdict", Kind.TEXT, "verdict", "noise: the interval holds 1, or the gap is under 2%."),
    Column("baseline_wall_us", Kind.MICROS, "baseline", "The step that its speed-up is over."),
    Column("wall_us", Kind.MICROS, "wall", "Time per step, back to back, with no profiler."),
    Column(
        "eager_wall_us",
        Kind.MICROS,
        "eager wall",
        "What its speed-up is over.",
        brief=False,
    ),
    Column("latency_us", Kind.MICROS, "latency", "The median time of a step alone.", brief=False),
    Column("flops", Kind.NUMBER, "FLOPs", "The model's, in one rank's step.", brief=False),
    Column("mfu", Kind.SHARE, "MFU", "FLOP/s over the data sheet's dense peak.", brief=False),
    Column("samples_per_s", Kind.NUMBER, "samples/s", "Of all ranks together.", brief=False),
    Column("throughput_note", Kind.TEXT, "note", "Why one of those is unknown.", brief=False),
    Column("busy_us", Kind.MICROS, "busy", "Per step, the time in which any kernel was running."),
    Column("kernels", Kind.COUNT, "kernels", "Kernels, copies and fills per step."),
    Column(
        "compile_s", Kind.SECONDS, "compile", "The first call, and any later one that compiled."
    ),
    Column("first_call_s", Kind.SECONDS, "first call", "The first step's time.", brief=False),
    Column("break_even_steps", Kind.COUNT, "break even", "Steps to repay compiling.", brief=False),
    Column("peak_bytes", Kind.BYTES, "peak", "Peak tensor memory in a step.", brief=False),
    Column("eager_peak_bytes", Kind.BYTES, "eager peak", "The same for eager.", brief=False),
    Column("max_error", Kind.NUMBER, "error", "The worst tensor's relative error.", brief=False),
    Column("graph_nodes", Kind.COUNT, "nodes", "Nodes in the captured graphs.", brief=False),
    Column("graph_breaks", Kind.COUNT, "breaks", "Places where capture stopped.", brief=False),
    Column("recompiles", Kind.COUNT, "recompiles", "Compiles after a guard failed.", brief=False),
)


def summary(
    run: RunProfiles, selection: Selection, name_of: Callable[[Cell], str] = attrgetter("title")
) -> View:
    """`name_of` gives the name by which warnings refer to a cell."""
    shown = selection.matching(run.cells)
    script, rows = run.plan.script, []
    warned: dict[Notice, list[str]] = {}
    rates: dict[Cell, tuple[str, Throughput]] = {}
    compared = VersionsResult.read(run.run) if run.plan.versions else None
    over = BEFORE if compared else selection.baseline
    for cell in shown:
        profile, baseline = run.profile(cell), run.baseline(cell, selection.baseline)
        row, notices = _cell_row(profile)
        if compared:
            row |= _of_version(compared, cell)
        elif baseline or selection.baseline == EAGER:
            # A damaged timing already has its warning.
            with contextlib.suppress(InputError):
                row |= _speedup(profile, baseline)
                if baseline:
                    notices += tuple(wall_time.host_shift(profile, baseline))
        try:
            rate = _throughput(run, cell, row.get("wall_us"))
        except InputError as error:
            rate, row["throughput_note"] = None, str(error)
        if rate:
            row |= _throughput_row(rate)
            if cell.state.status is not Status.WRONG:
                rates[cell] = profile.name, rate
        rows.append(row | {"ranks": script.ranks if script else 1})
        for notice in notices:
            warned.setdefault(notice, []).append(name_of(cell))
    caption, columns = _caption(run.plan, shown, over), _columns(run.plan, over)
    discarded = script.discarded.notices if script else ()
    view = View.of("summary", columns, rows, caption, (*_said_once(warned), *discarded))
    is_one_work = all(cell.key.same_work(shown[0].key) for cell in shown)
    if not is_one_work or len(rates) > _MOST_IN_FOOTER:
        return view
    # Eager's own cell was timed at another moment, so its rate could contradict a speed-up.
    of_backends = [rate for cell, rate in rates.items() if not cell.plan.is_control]
    return replace(view, footer=_footer(of_backends or list(rates.values())))


def _caption(plan: Plan, cells: list[Cell], over: str) -> str:
    on_cpu = all(cell.plan.device in ("cpu", "") for cell in cells)
    clock = "CPU time in operators" if on_cpu else "GPU time"
    caption = f"Per step; speed-ups over {over}; busy is {clock}"
    if plan.script and plan.script.step:
        caption += f". A step is {plan.script.step}"
    return caption


def _columns(plan: Plan, over: str) -> tuple[Column, ...]:
    """A suite's table also shows the columns that the suite is about, and a job's its ranks."""
    featured = SUITES[plan.suite].columns if plan.suite in SUITES else ()
    if plan.script and plan.script.ranks > 1:
        featured = ("ranks",)
    titles = {"baseline_wall_us": over}
    return tuple(
        replace(c, brief=c.brief or c.name in featured, title=titles.get(c.name, c.title))
        for c in COLUMNS
    )


def _throughput(run: RunProfiles, cell: Cell, wall_us: object) -> Throughput | None:
    if not (isinstance(wall_us, float) and wall_us):
        return None
    return throughput(run.profile(cell), run.model_work(cell), wall_us, _batches(run, cell))


def _batches(run: RunProfiles, cell: Cell) -> list[StepBatch | None]:
    timings = [cell.timing]
    if run.plan.script and run.plan.script.ranks > 1:
        folder = run.run.folder.cell(cell.plan.id)
        timings = [folder.rank(n).timing.read() for n in range(run.plan.script.ranks)]
    return [timing.batch if timing else None for timing in timings]


def _throughput_row(rate: Throughput) -> dict[str, object]:
    return {
        "flops": rate.flops.value,
        "mfu": rate.mfu.value,
        "samples_per_s": rate.samples_per_s.value,
        "throughput_note": " ".join(_unknowns(rate)) or None,
    }


def _unknowns(rate: Throughput) -> list[str]:
    figures = {"FLOPs are": rate.flops, "MFU is": rate.mfu, "Samples/s are": rate.samples_per_s}
    return [f"{name} unknown: {each.reason}." for name, each in figures.items() if each.reason]


def _footer(rates: list[tuple[str, Throughput]]) -> tuple[str, ...]:
    """The table has no room for these columns, so one workload's or script's go under it."""
    flops = next((rate.flops.value for _, rate in rates if rate.flops.value), None)
    known = [f"The model takes {units.operations(flops)} a step."] if flops else []
    for title, kind, figures in (
        ("MFU", Kind.SHARE, [(name, rate.mfu.value) for name, rate in rates]),
        ("Samples/s", Kind.NUMBER, [(name, rate.samples_per_s.value) for name, rate in rates]),
    ):
        said = [f"{name} {units.show(value, kind)}" for name, value in figures if value]
        if said:
            known.append(f"{title}: {', '.join(said)}.")
    unknown = dict.fromkeys(sentence for _, rate in rates for sentence in _unknowns(rate))
    return tuple(filter(None, (" ".join(known), *unknown)))


def _said_once(warned: dict[Notice, list[str]]) -> tuple[Notice, ...]:
    """Warnings that differ only in their figures are given once, with the first cell's figures."""
    same: dict[tuple[str, str], tuple[Notice, list[str]]] = {}
    for notice, names in warned.items():
        same.setdefault(notice.kind, (notice, []))[1].extend(names)
    found = []
    for notice, (first, *others) in same.values():
        also = f" (also {', '.join(others)})" if others else ""
        if len(others) > _MOST_NAMED:
            also = f" (also {counted(len(others), 'other cell')})"
        found.append(Notice(notice.code, f"{first}: {notice.message}{also}"))
    return tuple(found)


def _speedup(profile: Profile, baseline: Profile | None) -> dict[str, object]:
    gain = wall_time.speedup_of(profile, baseline)
    wall_us = wall_time.wall_us(profile)
    if gain is None or wall_us is None:
        return {}
    return _gain(gain, wall_us)


def _gain(gain: Speedup, wall_us: float) -> dict[str, object]:
    return gains.columns(gain) | {"baseline_wall_us": wall_us * gain.value}


def _of_version(result: VersionsResult, cell: Cell) -> dict[str, object]:
    """The second version's cell has the timing of both, and its baseline need not be eager."""
    side = int(cell.plan.version != BEFORE)
    walls_us = result.walls_us or (None, None)
    row: dict[str, object] = {"wall_us": walls_us[side], "peak_bytes": result.peaks_bytes[side]}
    row |= dict.fromkeys(("eager_wall_us", "eager_peak_bytes", "break_even_steps"))
    if side and result.outcome:
        row["check"] = result.outcome.value
    if side and result.gain and result.walls_us:
        row |= _gain(result.gain, result.walls_us[1])
    return row


def _cell_row(profile: CellProfile) -> tuple[dict[str, object], tuple[Notice, ...]]:
    plan, state = profile.cell.plan, profile.state
    row: dict[str, object] = {
        "workload": plan.workload,
        "params": plan.params,
        "backend": plan.backend,
        "device": plan.device,
        "status": state.status.value,
        "error": state.error,
    }
    notices = state.warnings
    # One damaged file costs its own columns, not the row or the run.
    for part in (_checked, _timed, _compiled, _profiled):
        try:
            row |= part(profile)
            if part is _compiled:
                notices += tuple(scope.warnings(profile))
            if part is _timed:
                notices += (*wall_time.timing_warnings(profile), *checks.mixed_verdicts(profile))
            if part is _profiled and profile.has_trace:
                notices += (*profile.totals.warnings, *wall_time.profile_warnings(profile))
        except InputError as error:
            notices += (Notice("damaged-run", str(error)),)
    return row, tuple(dict.fromkeys(notices))


def _checked(profile: Profile) -> dict[str, object]:
    if profile.check is None:
        return {}
    return {
        "check": profile.check.outcome.value,
        "checked_share": checks.checked_share(profile.check),
        "max_error": profile.check.max_error,
    }


def _timed(profile: Profile) -> dict[str, object]:
    if profile.timing is None:
        return {}
    return {
        "wall_us": wall_time.wall_us(profile),
        "eager_wall_us": wall_time.eager_wall_us(profile),
        "latency_us": wall_time.latency_us(profile),
        "break_even_steps": wall_time.break_even_steps(profile),
        "peak_bytes": profile.timing.backend.peak_bytes,
        "eager_peak_bytes": profile.timing.eager.peak_bytes,
    }


def _compiled(profile: Profile) -> dict[str, object]:
    compilation = profile.compilation
    if compilation is None:
        return {}
    kinds = [event.kind for event in compilation.events if not event.hidden]
    return {
        "compile_s": compilation.compile_s,
        "first_call_s": compilation.first_call_s,
        "graph_nodes": compilation.graph_nodes,
        "graph_breaks": kinds.count(EventKind.BREAK) if compilation.dynamo else None,
        "recompiles": kinds.count(EventKind.RECOMPILE) if compilation.dynamo else None,
    }


def _profiled(profile: Profile) -> dict[str, object]:
    if not profile.has_trace:
        return {}
    return {"busy_us": profile.totals.busy_us, "kernels": profile.totals.kernels}
