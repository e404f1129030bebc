"""What the report of a run, a trace or a comparison holds."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.profiles.selection import Selection, short_titles
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.request import AFTER, BEFORE
from compiletui.profiling.report import commands, overview
from compiletui.profiling.report.job import JobPart, job_part
from compiletui.profiling.report.patch import PatchPart, patch_part
from compiletui.profiling.report.section import Section, section_of
from compiletui.profiling.report.tables import ReportTable, table_of
from compiletui.profiling.report.versions import VersionsPart, part_of
from compiletui.profiling.report.watch import WatchPart, watch_part
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.sources.job import job_overview
from compiletui.profiling.sources.opening import Source
from compiletui.profiling.sources.runs import RunSource, VersionsSource
from compiletui.profiling.sources.traces import RanksSource, profile_of, refuse_cells, selected_rank
from compiletui.profiling.sources.watched import WatchSource
from compiletui.profiling.trace.decode.scan import Progress
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.views import formats, units
from compiletui.profiling.views.runs.handover import Handover
from compiletui.profiling.views.versions import answer

MOST_SECTIONS = 12
_MOST_NAMED = 3


@dataclass
class Report:
    """Everything that the templates print."""

    title: str
    sections: list[Section] = field(default_factory=list)
    overviews: list[ReportTable] = field(default_factory=list)
    """Tables about the source as a whole, which come before the sections."""
    verdict: str = ""
    code: str = ""
    """The Python to paste for that verdict."""
    environment: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    left_out: int = 0
    """How many cells have no section of their own."""
    versions: VersionsPart | None = None
    """The verdict on two versions of a job, which comes before all else."""
    job: JobPart | None = None
    """What the report of a whole recording opens on."""
    patch: PatchPart | None = None
    """What the report of a script's tuning opens on."""
    watch: WatchPart | None = None
    """The history and the findings of a watched job."""


def of_source(
    source: Source,
    selection: Selection,
    most_sections: int = MOST_SECTIONS,
    progress: Progress | None = None,
) -> Report:
    if isinstance(source, WatchSource):
        if "profile" not in selection.params:
            return _of_watched(source, selection)
        source, selection = source.of_selected_profile(selection)
    if isinstance(source, RunSource):
        if source.selected_trial(selection) is not None:
            source, selection = source.of_selected_trial(selection, "versions")
        source, selection = source.of_selected_rank(selection)
        if isinstance(source, VersionsSource):
            return _of_versions(source, selection)
        if source.is_tuning and selection == Selection():
            return _of_tuning(source)
        return _of_run(source, selection, most_sections, progress)
    if isinstance(source, RanksSource) and selected_rank(selection) is None:
        view = source.view("ranks", selection)
        warnings = [notice.message for notice in view.warnings]
        return Report(source.path.resolve().name, [], [table_of(view, "Ranks")], warnings=warnings)
    refuse_cells(selection, "a trace")
    profile = profile_of(source, selection)
    return of_comparison(Comparison(profile, profile), (profile.name, profile.name))


def of_comparison(comparison: Comparison, names: tuple[str, str]) -> Report:
    section, profile = section_of(comparison, names), comparison.after
    run = profile.run if isinstance(profile, CellProfile) else None
    if run and comparison.of_versions:
        return _of_versions(VersionsSource(run), Selection())
    return Report(
        section.title,
        [section],
        environment=_run_facts(run, [profile]) if run else _trace_facts(profile),
        warnings=_said_once((notice, "") for notice in section.warnings),
    )


def _of_run(
    source: RunSource, selection: Selection, most: int, progress: Progress | None
) -> Report:
    profiles = source.profiles()
    summary = source.view("summary", selection)
    matching = selection.matching(profiles.cells)
    figures = dict(zip(matching, formats.records(summary), strict=True))
    cells = [cell for cell in matching if not _is_only_a_baseline(cell, profiles, figures)]
    titles = short_titles(matching)
    detailed = _most_telling(cells, figures, most)
    sections: dict[Cell, Section] = {}
    for number, cell in enumerate(detailed):
        if progress:
            progress(number / len(detailed))
        sections[cell] = _section(profiles, cell, number)
        sections[cell].title = titles[cell]
    workloads = list(dict.fromkeys(cell.plan.workload for cell in cells))
    report = Report(profiles.plan.suite or _named(workloads, "workload"), list(sections.values()))
    report.left_out = len(cells) - len(sections)
    report.environment = _run_facts(source.run, [profiles.profile(cell) for cell in cells])
    has_result = any(cell.state.status.measured for cell in matching)
    if profiles.plan.script and has_result and selection == Selection():
        report.job = job_part(job_overview(source))
        for cell, section in sections.items():
            if cell.plan.backend == profiles.own_backend:
                section.tables.pop("breakdown", None)
    if len(cells) > 1:
        report.overviews.append(overview.results(cells, figures, sections))
    elif sections and not report.job:
        report.title = report.sections[0].title

    by_cell: dict[Cell, Sequence[Notice]] = {cell: each.warnings for cell, each in sections.items()}
    by_cell |= {cell: _warnings_of(profiles, cell) for cell in matching if cell not in sections}
    warned = []
    for cell, notices in by_cell.items():
        name = "" if len(cells) == 1 else titles[cell]
        warned += [(notice, name) for notice in notices]
    script, traced = profiles.plan.script, [cell for cell in cells if cell.profiled]
    if script and script.ranks > 1 and traced:
        ranks = source.ranks_view(traced[0])
        report.overviews.append(table_of(ranks, "Ranks"))
        warned += [(notice, "") for notice in ranks.warnings]
    report.warnings = _said_once(warned)
    return report


def _of_tuning(source: RunSource) -> Report:
    """A script's patch, every candidate in a table, and the winner in detail."""
    profiles, standings = source.profiles(), Standings(source.run)
    handover = Handover(standings)
    view = handover.candidates
    cells = {cell.plan.id: cell for cell in profiles.cells}
    sections: dict[Cell, Section] = {}
    code = ""
    for row in formats.records(view):
        # Only the baseline has no check. If it wins, there is nothing to explain or to paste.
        if row["winner"] and row["check"] and row["cell"]:
            sections[cells[row["cell"]]] = section = _section(profiles, cells[row["cell"]], 0)
            section.title = f"The winner: {row['candidate']}"
            section.snippet, code = "", row["code"]
            if row["repeats"]:
                section.remarks.append(
                    "These figures are from the search, in which it was profiled. "
                    "Those in the table are from timing it again, and are the ones to quote."
                )
    own = [notice for section in sections.values() for notice in section.warnings]
    own = [notice for notice in own if notice.code not in {each.code for each in view.warnings}]
    name = profiles.cells[0].plan.workload if profiles.cells else profiles.plan.id
    report = Report(
        f"Tuning {name}",
        list(sections.values()),
        verdict=f"{view.caption.rstrip('.')}.",
        code=code,
        environment=_run_facts(source.run, [profiles.profile(cell) for cell in profiles.cells[:1]]),
    )
    if not view.frame.empty:
        trials = standings.edits.results if standings.edits else ()
        report.overviews.append(overview.candidates(view, sections, trials))
    notices = [*view.warnings, *own]
    if standings.edits:
        report.patch = patch_part(handover)
        notices = [notice for notice in notices if notice not in handover.unwritten]
        if not handover.is_beaten:
            report.verdict, report.code = "", ""
    report.warnings = _said_once((notice, "") for notice in notices)
    if standings.patch:
        trial = source.trial(standings.patch.number)
        compared = _of_versions(trial, Selection())
        report.sections = compared.sections
        report.warnings = list(dict.fromkeys([*report.warnings, *compared.warnings]))
    return report


def _of_versions(source: RunSource, selection: Selection) -> Report:
    """The verdict and, unless the versions train differently, why the time changed."""
    profiles, result = source.profiles(), VersionsResult.read(source.run)
    selection.matching(profiles.cells)  # It refuses a choice that the run does not have.
    report = Report(f"Comparing {result.after.plan.workload}", versions=part_of(result))
    report.environment = _run_facts(source.run, [profiles.profile(c) for c in profiles.cells])
    notices = list(answer.warnings(result))
    if result.gain and all(cell.profiled for cell in profiles.cells):
        section = section_of(profiles.comparison(profiles.cells[-1]), (BEFORE, AFTER))
        section.title, section.subtitle, section.figures = "Why the time changed", "", []
        report.sections.append(section)
        notices += section.warnings
    report.warnings = _said_once((notice, "") for notice in notices)
    return report


def _of_watched(source: WatchSource, selection: Selection) -> Report:
    health = source.selected_health(selection)
    report = Report(f"Watching {health.name}", watch=watch_part(health))
    report.environment = _run_facts(source.run, [])
    report.warnings = _said_once((notice, "") for notice in health.warnings)
    return report


def _warnings_of(profiles: RunProfiles, cell: Cell) -> Sequence[Notice]:
    """Of a baseline, only what casts doubt on the other cells is worth saying."""
    found = overview.warnings_of(profiles.profile(cell))
    return [each for each in found if cell.plan.backend != EAGER or each.code == "control-failed"]


def _is_only_a_baseline(cell: Cell, profiles: RunProfiles, shown: Container[Cell]) -> bool:
    is_sound_eager = cell.plan.backend == EAGER and cell.state.status is Status.OK
    return is_sound_eager and any(c in shown for c in profiles.same_work(cell) if c is not cell)


def _most_telling(cells: list[Cell], figures: dict[Cell, Any], most: int) -> list[Cell]:
    """Wrong cells first, then each workload's fastest, then each one's second fastest, and so on.

    A cell with no measurement has only its error to show, which the overview does.
    """
    measured = [cell for cell in cells if cell.state.status.measured or len(cells) == 1]
    fastest = sorted(measured, key=lambda cell: -(figures[cell]["speedup"] or 0))
    rank, faster = {}, Counter[str]()
    for cell in fastest:
        rank[cell] = faster[cell.plan.workload]
        faster[cell.plan.workload] += 1
    chosen = sorted(measured, key=lambda c: (c.state.status is not Status.WRONG, rank[c]))[:most]
    return [cell for cell in cells if cell in chosen]


def _section(profiles: RunProfiles, cell: Cell, number: int) -> Section:
    profile = profiles.profile(cell)
    comparison = Comparison(profiles.baseline(cell, EAGER) or profile, profile)
    # A backend with its options is too long for the head of a column.
    name = cell.plan.backend if len(cell.plan.backend) <= 16 else "compiled"
    return section_of(comparison, (EAGER, name), number)


def _said_once(warned: Iterable[tuple[Notice, str]]) -> list[str]:
    """Warnings that differ only in their figures are given once, with the first one's figures."""
    same: dict[tuple[str, str], list[tuple[Notice, str]]] = {}
    for notice, name in warned:
        same.setdefault(notice.kind, []).append((notice, name))
    found = []
    for pairs in same.values():
        notices, names = zip(*pairs, strict=True)
        message = notices[0].message.rstrip(".")
        first, *others = dict.fromkeys(names)
        also = f" (also {_named(others, 'other cell')})" if others else ""
        found.append(f"{first}: {message}{also}." if first else f"{capitalized(message)}.")
    return found


def _named(names: Sequence[str], noun: str) -> str:
    return ", ".join(names) if len(names) <= _MOST_NAMED else counted(len(names), noun)


def _run_facts(run: Run, profiles: Sequence[Profile]) -> dict[str, str]:
    plan, environment = run.plan, run.environment
    devices = dict.fromkeys(profile.device for profile in profiles)
    facts: dict[str, str | None] = {
        "device": ", ".join(f"{d.model} ({units.size(d.memory_bytes)})" for d in devices if d)
    }
    if environment:
        facts |= {
            "torch": environment.torch,
            "Triton": environment.triton,
            "CUDA": environment.cuda,
            "cuDNN": environment.cudnn,
            "Python": environment.python,
            "platform": environment.platform,
        }
    if plan.script:
        facts["step"] = plan.script.step
        if plan.script.ranks > 1:
            facts["ranks"] = f"{plan.script.ranks}; the figures are those of rank {run.rank}"
    facts["measured"] = f"{plan.created[:16].replace('T', ' ')} UTC"
    facts |= {"run": plan.id, "command": commands.shown(plan)}
    return {label: value for label, value in facts.items() if value}


def _trace_facts(profile: Profile) -> dict[str, str]:
    trace = profile.trace
    facts = {
        "device": ", ".join(dict.fromkeys(device.name for device in trace.devices)),
        "trace": profile.name,
        "steps": str(len(trace.steps) or "none are marked"),
        "rank": "" if trace.rank is None else str(trace.rank),
    }
    return {label: value for label, value in facts.items() if value}
