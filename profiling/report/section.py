"""The part of a report about one comparison, or about one profile alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from compiletui.errors import CompiletuiError
from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis import checks, wall_time
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.measurements import Outcome, TensorOutcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.report import commands, source
from compiletui.profiling.report.fault import Fault, fault_of
from compiletui.profiling.report.tables import ReportTable, table_of, waterfall
from compiletui.profiling.speedup import Speedup, Verdict
from compiletui.profiling.views import formats, gains, registry, units
from compiletui.profiling.views.cells.check import extent
from compiletui.profiling.views.comparison.places import loader_waits
from compiletui.profiling.views.table import View
from compiletui.profiling.views.traces.headline import headline

_MOST_FINDINGS = 20
_SIDES = "before_us after_us delta_us"
_SIZES = "before_bytes after_bytes delta_bytes"
_FUSION = f"label repeats? {_SIDES} before_kernels?"

# For each view: the table's title, its columns, the column to draw as bars, and a second line.
_TABLES = {
    "divergence": ("Where it goes wrong", "place outcome error", "", "source"),
    "check": ("The check", "name outcome error allowed", "", "reason"),
    "folded": ("Fusion, with repeated layers added up", _FUSION, "delta_us", "after_names"),
    "delta": (
        "Matched work",
        f"label {_SIDES} before_kernels?",
        "delta_us",
        "shapes",
    ),
    "breakdown": ("Where the step goes", "part step_us share floor_us? where?", "step_us", ""),
    "families": ("By kind of kernel", f"label {_SIDES}", "delta_us", ""),
    "passes": ("By pass", f"label {_SIDES} before_kernels?", "delta_us", ""),
    "inputs": ("By input shape", "", "", ""),
    "peak": ("Peak memory", f"label kind {_SIZES}", "delta_bytes", ""),
    "compile": ("Graphs, breaks and recompiles", "where kind cost_us graph_s", "", "description"),
    "kernels": ("Kernels", "short_name family? step_us share step_calls? mean_us?", "step_us", ""),
    "idle": ("Why the GPU was idle", "cause step_us share longest_us?", "step_us", "meaning"),
    "communication": ("Communication", "state device? step_us share", "step_us", ""),
    "steps": ("Steps", "", "host_us", ""),
}
TONES = {Verdict.FASTER: "good", Verdict.SLOWER: "bad", Verdict.NOISE: ""}


@dataclass(frozen=True)
class KeyFigure:
    """A figure at the head of a section, with a few words on how to read it."""

    label: str
    value: str
    note: str = ""
    tone: str = ""


@dataclass
class Section:
    """What a report says of one cell or trace. Whatever could not be computed stays empty."""

    id: str
    title: str
    subtitle: str
    names: tuple[str, str]
    verdict: str = ""
    tone: str = ""
    remarks: list[str] = field(default_factory=list)
    """How to read the verdict and the figures, if that needs saying."""
    fault: Fault | None = None
    figures: list[KeyFigure] = field(default_factory=list)
    waterfall: ReportTable | None = None
    findings: list[dict[str, Any]] = field(default_factory=list)
    tables: dict[str, ReportTable] = field(default_factory=dict)
    """By the view's name."""
    excerpts: list[source.Excerpt] = field(default_factory=list)
    clock: str = ""
    snippet: str = ""
    warnings: list[Notice] = field(default_factory=list)


def section_of(comparison: Comparison, names: tuple[str, str], number: int = 0) -> Section:
    """A profile without a baseline is given as a comparison with itself."""
    profile, plan = comparison.after, comparison.after.plan
    plain_title = names[1] if comparison.before is profile else f"{names[1]} against {names[0]}"
    title = f"{plan.workload} on {plan.backend}" if plan else plain_title
    subtitle = units.assignments(plan.params) if plan else ""
    section = Section(f"cell-{number}", title, subtitle, names)
    offered: list[str] = []
    with _noting_damage(section):
        offered = registry.views_of(comparison)
    with _noting_damage(section):
        section.figures = _figures(comparison, names)
    for name in _views_to_show(comparison, offered):
        with _noting_damage(section):
            _add(section, name, comparison)
    if profile.state.status is not Status.OK:
        section.verdict, section.tone = _failure(profile), "bad"
        with _noting_damage(section):
            section.fault = fault_of(comparison)
        if "divergence" in section.tables:
            caption = "The step's largest error with only each part compiled"
            section.tables["divergence"] = replace(section.tables["divergence"], caption=caption)
        return section
    with _noting_damage(section):
        section.verdict = section.verdict or _plain_verdict(comparison, section)
        _say_if_unverified(section, profile)
    return section


def _say_if_unverified(section: Section, profile: Profile) -> None:
    """A speed-up is no good news until its results are known to be right."""
    check = profile.check
    if check and check.outcome is Outcome.SKIPPED and not (profile.is_eager or profile.version):
        section.tone = "bad" if section.tone == "bad" else "warn"
        section.figures = [replace(f, tone="") if f.tone == "good" else f for f in section.figures]
        reason = (check.reason or "no reason was recorded").rstrip(".")
        section.remarks.append(f"Why results were not verified: {reason}.")


def gain_text(gain: Speedup) -> str:
    return gains.in_words(gain, if_noise="no clear change")


def speedup_figure(gain: Speedup) -> KeyFigure:
    interval = f"95%: {gains.interval(gain)}"
    return KeyFigure("speed-up", gain_text(gain), interval, TONES[gain.verdict])


@contextmanager
def _noting_damage(section: Section) -> Iterator[None]:
    """A damaged file costs the parts that need it, and not the report."""
    try:
        yield
    except CompiletuiError as error:
        section.warnings.append(Notice("damaged-run", str(error)))


def _views_to_show(comparison: Comparison, offered: list[str]) -> list[str]:
    profile = comparison.after
    wanted = ["divergence", "compile"]
    if profile.state.status is not Status.WRONG:  # Findings are about time, which is then moot.
        wanted.append("findings")
    if profile.check and any(row.outcome is not TensorOutcome.PASSED for row in profile.check.rows):
        wanted.append("check")
    if profile.state.status is Status.OK and profile.plan and profile.plan.in_script:
        wanted.append("breakdown")
    if profile.state.status is Status.OK and comparison.before is profile:
        wanted += ["kernels", "idle", "communication", "steps"]
    elif profile.state.status is Status.OK:
        wanted += ["why", "folded" if "folded" in offered else "delta", "passes", "lines"]
        wanted += ["inputs", "peak", "snippet"]
        if "why" not in offered:
            wanted.append("families")
    return [name for name in wanted if name in offered]


def _add(section: Section, name: str, comparison: Comparison) -> None:
    view = registry.fill(name, comparison)
    section.warnings += [each for each in view.warnings if each.code != "wrong"]
    if view.frame.empty:
        return
    if name == "why":
        gain = comparison.speedup
        section.verdict, section.tone = view.caption, TONES[gain.verdict] if gain else ""
        section.waterfall = waterfall(view, section.names, _noun(comparison.after))
    elif name == "findings":
        section.findings = _findings(view, comparison.after)
    elif name == "lines":
        section.excerpts = source.excerpts(view, comparison.sources, loader_waits(comparison))
        section.clock = comparison.after.trace.clock
    elif name == "snippet":
        section.snippet = view.frame["code"].iloc[0]
    else:
        section.tables[name] = _table(name, view, comparison.after, section.names)


def _table(name: str, view: View, profile: Profile, sides: tuple[str, str]) -> ReportTable:
    if name == "passes":
        has_time = view.frame[["before_us", "after_us"]].any(axis=1)
        view = view.with_rows(view.frame[has_time])
    title, columns, bar, note = _TABLES[name]
    titles = dict.fromkeys(("before_us", "before_bytes"), sides[0])
    titles |= dict.fromkeys(("after_us", "after_bytes"), sides[1])
    titles |= {"delta_us": "change", "delta_bytes": "change"}
    if "_kernels" in columns:
        titles["before_kernels"] = _noun(profile)
    if name == "kernels":
        titles["short_name"] = "kernel" if profile.trace.on_gpu else "operator"
        title = _noun(profile).title()
    table = table_of(view, title, columns, titles, bar, note)
    if "before_us" in columns:
        return replace(table, caption=f"{profile.trace.clock} per step")
    return table


def _findings(view: View, profile: Profile) -> list[dict[str, Any]]:
    stakes, found = formats.column_text(view, view.column("at_stake_us")), []
    run = profile.run if isinstance(profile, CellProfile) else None
    for row, stake in zip(formats.records(view), stakes, strict=True):
        command = ""
        if row["try_backend"] and run and profile.plan and not profile.version:
            params = row["try_params"] or {}
            command = commands.to_try(run.plan, profile.plan, row["try_backend"], params)
        found.append(row | {"stake": stake if row["at_stake_us"] else "", "command": command})
    return found[:_MOST_FINDINGS]


def _noun(profile: Profile) -> str:
    return "kernels" if profile.trace.on_gpu else "operators"


def _failure(profile: Profile) -> str:
    state = profile.state
    cause = state.error or "no cause was recorded"
    if state.status is Status.WRONG:
        return f"Wrong results, so its time is not shown: {cause.rstrip('.')}."
    return f"No result ({state.status}): {cause}" if state.status.finished else "Not measured yet."


def _plain_verdict(comparison: Comparison, section: Section) -> str:
    """The headline when there is no `why` view to supply one."""
    profile = comparison.after
    if comparison.before is not profile and (gain := comparison.speedup):
        section.tone = TONES[gain.verdict]
        return f"{capitalized(gain_text(gain))}. There is no profile to say why."
    if not profile.has_trace:
        return "It was timed, but not profiled."
    if comparison.before is profile:
        return headline(profile)
    totals = profile.totals
    per = "per step" if len(profile.trace.steps) else "in the whole trace"
    work = f"{units.duration(totals.busy_us)} of {totals.clock} {per}"
    return f"{work}, against {units.duration(comparison.before.totals.busy_us)} before."


def _figures(comparison: Comparison, names: tuple[str, str]) -> list[KeyFigure]:
    profile, baseline = comparison.after, comparison.before
    compared, found = baseline is not profile, []
    if compared and (gain := comparison.speedup) and (walls := comparison.walls_us):
        before, after = map(units.duration, walls)
        found.append(speedup_figure(gain))
        found.append(KeyFigure("step", after, f"{names[0]} {before}"))
    elif profile.state.status is Status.OK and (wall_us := wall_time.wall_us(profile)):
        found.append(KeyFigure("step", units.duration(wall_us)))
    if (check := profile.check) and not profile.is_eager:
        share = checks.checked_share(check)
        note = "" if share is None else f"{share:.0%} of tensors compared"
        if check.outcome is Outcome.SKIPPED:
            note = "results were not verified"
        elif check.outcome is Outcome.FAILED and check.rows:
            note = extent(check)
        tone = {Outcome.PASSED: "good", Outcome.FAILED: "bad"}.get(check.outcome, "warn")
        found.append(KeyFigure("check against eager", check.outcome.value, note, tone))
    if (compilation := profile.compilation) and compilation.compile_s is not None:
        steps = wall_time.break_even_steps(profile)
        note = f"repaid after {counted(steps, 'step')}" if steps else ""
        found.append(KeyFigure("compiling", units.seconds(compilation.compile_s), note))
        if compilation.dynamo:
            kinds = [event.kind for event in compilation.events if not event.hidden]
            breaks, again = kinds.count(EventKind.BREAK), kinds.count(EventKind.RECOMPILE)
            found.append(KeyFigure("graph breaks", str(breaks), counted(again, "recompile")))
    if (timing := profile.timing) and timing.backend.peak_bytes:
        theirs = timing.eager.peak_bytes if compared else None
        note = f"eager {units.size(theirs)}" if theirs else ""
        found.append(KeyFigure("peak memory", units.size(timing.backend.peak_bytes), note))
    return found
