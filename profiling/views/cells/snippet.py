"""The `snippet` view: a cell's code, with whatever its measurement says against using it."""

import contextlib
from collections import Counter
from dataclasses import replace

from compiletui.errors import InputError
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.folding import repeated_blocks
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.backends import ScopeName
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.records.compilation import ModuleGroup, Scope
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import Speedup, Verdict
from compiletui.profiling.tuning.standings import Standings, TriedCandidate
from compiletui.profiling.tuning.unknown import unknown_answer
from compiletui.profiling.views import gains
from compiletui.profiling.views.cells.snippet_lines import snippet_of
from compiletui.profiling.views.runs import patch
from compiletui.profiling.views.table import Column, Kind, View

COLUMNS = (Column("code", Kind.TEXT, "code", "Python that compiles and runs as the cell did."),)


def of_profile(profile: Profile) -> View:
    assert profile.plan is not None
    caption = f"{profile.plan.workload} on {profile.plan.backend}"
    return View.of("snippet", COLUMNS, [{"code": of_cell(profile)}], caption)


def of_cell(profile: Profile) -> str:
    """The code, under a comment if the measurement speaks against using it."""
    plan = profile.plan
    assert plan is not None
    run = profile.run if isinstance(profile, CellProfile) else None
    if run and run.folder.tuning.path.exists():
        standings = Standings(run)
        for entry in standings.entries:
            if entry.cell.plan.id == plan.id:
                return of_candidate(entry, standings)
    gain = None
    with contextlib.suppress(InputError):  # A damaged timing takes nothing from the code.
        gain = wall_time.speedup_of(profile)
    return _caveat(plan, profile.state.status, gain) + snippet_of(plan, profile.compilation)


def of_candidate(entry: TriedCandidate, standings: Standings) -> str:
    """As `of_cell`, with the tuning's figures. Eager is no advice while the answer is unknown."""
    cell, result, unknown = entry.cell, entry.result, unknown_answer(standings)
    if standings.patch and entry is standings.winner:
        return patch.as_python(standings.patch, standings.run.plan.id)
    if unknown and result is standings.ranking.baseline:
        next_step = unknown.next_step(standings.run.plan.id)
        return _comment(f"The answer is unknown: {unknown.reason}.") + _comment(next_step)
    caveat = _caveat(cell.plan, result.status, result.speedup)
    return caveat + snippet_of(cell.plan, cell.compilation)


def of_advice(profile: Profile, candidate: Candidate) -> str | None:
    """The code for a candidate that has not run. None if its scope's modules cannot be foreseen."""
    plan, compilation, spec = profile.plan, profile.compilation, profile.backend
    if plan is None or compilation is None or spec is None or profile.version:
        return None
    wanted = candidate.backend
    if wanted.skips != spec.skips:
        return None
    if wanted.scopes != spec.scopes:
        blocks = _blocks(profile) if wanted.scopes == (ScopeName.BLOCKS,) else ()
        if not blocks:
            return None
        scope = compilation.scope or Scope(calls_model=True)
        compilation = replace(compilation, scope=replace(scope, modules=blocks, functions=()))
    params = {**plan.params, **candidate.params}
    return snippet_of(replace(plan, backend=str(wanted), params=params), compilation)


def _blocks(profile: Profile) -> tuple[ModuleGroup, ...]:
    """The repeated blocks, going by the modules that eager's labels name."""
    if profile.eager is None or not profile.has_attribution:
        return ()
    classes = profile.eager.attribution.labelled.labels.classes
    if "" not in classes:  # It has several outermost modules.
        return ()
    counts = Counter(classes.values())
    return tuple(
        ModuleGroup("", name, tuple(paths), counts[name] == len(paths), name == "Sequential")
        for name, paths in repeated_blocks(classes).items()
    )


def _caveat(plan: CellPlan, status: Status, gain: Speedup | None) -> str:
    if plan.is_control:
        return ""
    if status is Status.WRONG:
        return _comment("Do not use this: its results differ from eager's.")
    if gain is None:
        return _comment(f"This has no measured speed-up: its status is `{status}`.")
    if gain.verdict is Verdict.SLOWER:
        return _comment(f"This measured {gains.in_words(gain)} than eager.")
    if gain.verdict is Verdict.NOISE:
        return _comment("This measured no faster than eager, beyond noise.")
    return ""


def _comment(text: str) -> str:
    """On one line, whatever a run folder has put into it."""
    return f"# {' '.join(text.split())}\n" if text else ""
