"""Turns the outcomes of single tensors, on several inputs, into the outcome of the check."""

from dataclasses import replace

import torch

from compiletui.nouns import counted
from compiletui.profiling.records.measurements import (
    Check,
    Outcome,
    TensorCheck,
    TensorKey,
    TensorOutcome,
    nan_results,
)
from compiletui.profiling.records.notice import Notice

_LEAST_SHARE = 0.75
"""A check passes only if at least this share of the tensors was really compared."""
_FULL_SHARE = 0.95
FROZEN = "it keeps the weights that it was compiled with, and ignores any that are loaded later"
_SEVERITY = {TensorOutcome.PASSED: 0, TensorOutcome.UNCHECKED: 1, TensorOutcome.FAILED: 2}


class CheckReport:
    """Each tensor's worst result so far."""

    def __init__(self) -> None:
        self._rows: dict[TensorKey, TensorCheck] = {}
        self._builds: dict[str, None] = {}

    @property
    def has_failed(self) -> bool:
        return bool(self._with(TensorOutcome.FAILED))

    def add(self, rows: list[TensorCheck], build: str | None, when: str) -> None:
        """`when` ends the reasons, as in " on input 2"."""
        for row in rows:
            if row.outcome is not TensorOutcome.PASSED:
                row = replace(row, reason=f"{row.reason}{when}")
            self._rows[row.key] = max(self._rows.get(row.key, row), row, key=badness)
        if build:
            self._builds[build] = None

    def void(self, reason: str) -> None:
        """Withdraws all results, since they turned out to say nothing about the backend."""
        self._rows = {
            key: TensorCheck.of(key, TensorOutcome.UNCHECKED, reason=reason) for key in self._rows
        }

    def check(self, reference: torch.dtype | None, obstacle: str | None) -> Check:
        """`obstacle` is a reason not to pass, such as one that kept the check from finishing."""
        outcome, reason = self._outcome(obstacle)
        compared = [r for r in self._rows.values() if r.outcome is not TensorOutcome.UNCHECKED]
        measured = [row for row in compared if row.error is not None]
        worst = max(measured, key=lambda row: row.error or 0.0, default=None)
        return Check(
            outcome,
            reason,
            worst.error if worst else None,
            worst.name if worst else None,
            str(reference or "eager").removeprefix("torch."),
            len(compared),
            tuple(self._rows.values()),
            "; ".join(self._builds) or None,
        )

    def _outcome(self, obstacle: str | None) -> tuple[Outcome, str | None]:
        if failed := self._with(TensorOutcome.FAILED):
            # An error flows forward to the outputs, and backward to the earlier layers' gradients.
            # So an output is named if one is wrong, and otherwise the last gradient that is.
            first = failed[-1] if all(row.role.is_gradient for row in failed) else failed[0]
            return Outcome.FAILED, f"{first.name} {first.reason}"
        if obstacle or not self._rows:
            return Outcome.SKIPPED, obstacle or "the step returns no tensor and changes none"
        if nans := nan_results(tuple(self._rows.values())):
            return Outcome.SKIPPED, (
                f"the model has diverged: eager's own {nans[0].name} is NaN, and NaN against NaN "
                "shows nothing"
            )
        unchecked = self._with(TensorOutcome.UNCHECKED)
        if not unchecked:
            return Outcome.PASSED, None
        reason = (
            f"{len(unchecked)} of {counted(len(self._rows), 'tensor')} could not be compared, "
            f"such as {unchecked[0].name}: {unchecked[0].reason}"
        )
        is_enough = 1 - len(unchecked) / len(self._rows) >= _LEAST_SHARE
        return Outcome.PASSED if is_enough else Outcome.SKIPPED, reason

    def _with(self, outcome: TensorOutcome) -> list[TensorCheck]:
        return [row for row in self._rows.values() if row.outcome is outcome]


def notices(check: Check) -> list[Notice]:
    """The warnings that tell a reader how far to trust the outcome."""
    found = []
    if check.reason and check.outcome is Outcome.SKIPPED:
        found.append(Notice("check-skipped", check.reason))
    is_partial = check.tensors < _FULL_SHARE * len(check.rows)
    if check.reason and check.outcome is Outcome.PASSED and is_partial:
        found.append(Notice("check-partial", check.reason))
    if check.frozen:
        found.append(Notice("frozen-weights", FROZEN))
    if check.checked_build:
        found.append(Notice("check-differs", f"the check compared {check.checked_build}"))
    return found


def badness(row: TensorCheck) -> tuple[int, float]:
    """An input that gives NaN takes nothing from what another input has shown."""
    if row.is_nan:
        return -1, 0.0
    return _SEVERITY[row.outcome], row.error or 0.0
