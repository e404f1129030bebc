"""A row per cell that two runs share: how it changed, and whether that is a regression."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict

from compiletui.errors import InputError, UsageError
from compiletui.nouns import counted
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.regression import gate
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellKey
from compiletui.profiling.views.table import Column, Kind, View

USUAL_PERCENT = 5.0

COLUMNS = (
    Column("workload", Kind.TEXT, "workload", "What was run."),
    Column("params", Kind.OBJECT, "parameters", "The values it was built with."),
    Column("backend", Kind.TEXT, "backend", "How it was compiled."),
    Column("before_status", Kind.TEXT, "status", "In the first run.", brief=False),
    Column("after_status", Kind.TEXT, "now", "In the second run.", brief=False),
    Column("before_speedup", Kind.RATIO, "over eager", "Over eager, in the first run."),
    Column("after_speedup", Kind.RATIO, "now", "Over eager, in the second run."),
    Column("before_wall_us", Kind.MICROS, "wall", "Per step, in the first run."),
    Column("after_wall_us", Kind.MICROS, "now", "Per step, in the second run."),
    Column("before_busy_us", Kind.MICROS, "busy", "Time in kernels, in the first run."),
    Column("after_busy_us", Kind.MICROS, "now", "Time in kernels, in the second run."),
    Column("regressed", Kind.FLAG, "regressed", "Whether it trips the gate, if that is known."),
    Column("judged", Kind.FLAG, "judged", "False if the two cannot be compared.", brief=False),
    Column("reason", Kind.TEXT, "reason", "Why, and on which lines; or why it cannot be judged."),
)


def changes(
    before: RunProfiles, after: RunProfiles, selection: Selection, percent: float = USUAL_PERCENT
) -> View:
    shared = [cell for cell in selection.matching(after.cells) if before.find(cell.key)]
    if not shared:
        raise UsageError(
            "the runs share no cell: none has the same workload, parameters and backend"
        )
    rows = []
    warnings = list(_differences(before, after, shared[0].key))
    for cell in shared:
        comparison = after.comparison_with(before, cell)
        found = gate.judge(comparison, percent / 100)
        row: dict[str, object] = {
            "workload": cell.plan.workload,
            "params": cell.plan.params,
            "backend": cell.plan.backend,
            "judged": found.obstacle is None,
            "regressed": None if found.obstacle else bool(found.reasons),
            "reason": found.obstacle or "; ".join(found.reasons) or None,
        }
        rows.append(
            row | _figures("before", comparison.before) | _figures("after", comparison.after)
        )
        warnings += [Notice(w.code, f"{cell.title}: {w.message}") for w in found.warnings]
    for side, run, other in (("first", before, after), ("second", after, before)):
        if alone := [cell for cell in run.cells if other.find(cell.key) is None]:
            message = (
                f"only the {side} run has {counted(len(alone), 'cell')}, such as {alone[0].title}"
            )
            warnings.append(Notice("cells-differ", message))
    tripped = sum(bool(row["regressed"]) for row in rows)
    clock = "CPU time in operators" if shared[0].plan.device == "cpu" else "GPU time"
    compared = counted(len(rows), "cell")
    caption = f"{tripped} of {compared} regressed by more than {percent:g}%"
    if unjudged := sum(not row["judged"] for row in rows):
        caption += f", and {unjudged} cannot be judged"
    caption += f"; busy is {clock}"
    # In the caption too, so that a pull request's Markdown carries it.
    caption += "".join(f"; {w.message}" for w in warnings if w.code == "environment-differs")
    return View.of("changes", COLUMNS, rows, caption, tuple(warnings))


def _figures(side: str, profile: Profile) -> dict[str, object]:
    figures: dict[str, object] = {f"{side}_status": profile.state.status.value}
    with contextlib.suppress(InputError):  # The row's reason names the damaged file.
        gain = wall_time.speedup_of(profile)
        figures[f"{side}_speedup"] = gain.value if gain else None
        figures[f"{side}_wall_us"] = wall_time.wall_us(profile)
        if profile.has_trace and not profile.damage:
            figures[f"{side}_busy_us"] = profile.totals.busy_us
    return figures


def _differences(before: RunProfiles, after: RunProfiles, shared: CellKey) -> Iterator[Notice]:
    first, second = _environment(before, shared), _environment(after, shared)
    if first is None or second is None:
        return
    changed = [f"{key} {was} to {second[key]}" for key, was in first.items() if was != second[key]]
    if changed:
        yield Notice("environment-differs", f"the environment changed: {'; '.join(changed)}")


def _environment(profiles: RunProfiles, key: CellKey) -> dict[str, object] | None:
    """Its versions, with the models of the cell's device and of the CPU in place of all devices."""
    environment, cell = profiles.run.environment, profiles.find(key)
    assert cell is not None
    if environment is None:
        return None
    device, cpu = environment.device(cell.plan.device), environment.device("cpu")
    facts = {"device" if name == "devices" else name: v for name, v in asdict(environment).items()}
    return facts | {"device": device and device.model, "CPU": cpu and cpu.model}
