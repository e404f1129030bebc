"""The head of the report of a script's tuning: its patch, how to apply it, and its check."""

import os
import shlex
from dataclasses import dataclass, field

from compiletui.nouns import capitalized
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.report import versions
from compiletui.profiling.report.section import KeyFigure
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.views.runs import diffs
from compiletui.profiling.views.runs.diffs import DiffStretch
from compiletui.profiling.views.runs.handover import Handover, ShownEdit
from compiletui.profiling.views.versions import wording
from compiletui.profiling.views.versions.curves import LossCurves


@dataclass(frozen=True)
class PrintedEdit:
    """One edit of the patch, in words and as a diff."""

    title: str
    where: str
    gain: str
    reason: str
    stretches: list[DiffStretch]

    @property
    def diff(self) -> str:
        lines = []
        for stretch in self.stretches:
            lines += [f"@@ {stretch.file} @@", *(sign + code for sign, code in stretch.lines)]
        return "\n".join(lines)


@dataclass
class PatchPart:
    """What the templates print of a patch, or of why there is none."""

    headline: str
    tone: str
    advice: str
    """What to do, unless that is to apply it."""
    edits: list[PrintedEdit]
    left_out: list[str]
    unwritten: list[str]
    commands: str = ""
    figures: list[KeyFigure] = field(default_factory=list)
    check: list[str] = field(default_factory=list)
    """Sentences on what the check covered."""
    curves: LossCurves | None = None


def patch_part(handover: Handover) -> PatchPart:
    run, result = handover.standings.run, handover.result
    advice = handover.obstacle_advice(f"Run `compiletui tune --resume {run.plan.id}`")
    part = PatchPart(
        handover.headline,
        handover.tone,
        "" if handover.tone == "good" or handover.is_beaten else advice,
        [_printed(edit) for edit in handover.edits if not edit.is_left_out],
        [edit.offered.title for edit in handover.edits if edit.is_left_out],
        [f"{capitalized(notice.message)}." for notice in handover.unwritten],
    )
    if result is None:
        return part
    part.commands = _commands(run, result.trial.folder)
    compared = VersionsResult.read(Run(run.folder.trial(result.number).path))
    verdict = versions.part_of(compared)
    if result.has_passed:
        part.figures, part.curves = verdict.figures, verdict.curves
        part.check = wording.coverage(compared)
        if compared.versions.allow:
            part.check.insert(0, wording.check_sentence(compared))
    return part


def _printed(edit: ShownEdit) -> PrintedEdit:
    offered = edit.offered
    return PrintedEdit(
        capitalized(offered.title),
        file_and_line(offered.location),
        edit.gain,
        offered.reason,
        diffs.stretches(offered.diff),
    )


def _commands(run: Run, folder: str) -> str:
    """They start from the folder in which the script was run, whose path no report has."""
    lines = [
        f"compiletui export {shlex.quote(run.plan.id)} -o faster.patch",
        "git apply faster.patch",
    ]
    if folder and folder != run.plan.directory:
        lines.insert(0, shlex.join(["cd", os.path.relpath(folder, run.plan.directory)]))
    return "\n".join(lines)
