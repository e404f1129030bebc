"""Does the backend compute what eager does?

Both sides run from the same state and seed (`observer`), and every output, gradient and changed
tensor is compared (`judge`). A tensor that differs fails only when nothing else explains it: not
rounding (`rounding`), not other random numbers (`randomness`), not a tied token (`generation`).
"""

import functools
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch

from compiletui.profiling.capture.check import generation, perturb, report, sketch
from compiletui.profiling.capture.check.observer import Observation, Observer
from compiletui.profiling.capture.check.randomness import RandomStepTest, Verdicts
from compiletui.profiling.capture.check.report import CheckReport
from compiletui.profiling.capture.check.rounding import SensitivityTest, UnrepeatableError
from compiletui.profiling.capture.check.sketch import Sketch
from compiletui.profiling.capture.model.state import State, random_state_kept
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.storages import StorageSnapshot
from compiletui.profiling.records.measurements import Check, TensorCheck, TensorOutcome, TensorRole
from compiletui.profiling.records.notice import Notice
from compiletui.workloads.parameters import Mode

_MOST_INPUTS = 16


@dataclass(frozen=True)
class CheckSettings:
    """What a caller may ask of the check. The defaults are safe on a live script's model."""

    may_widen: bool = False
    """Allows a run in a wider type. Not under DDP: swapping parameters' data detaches its hooks."""
    exact_strides: bool = False
    """Whether outputs with other strides than eager's are wrong, and not just worth a warning."""
    is_control: bool = False
    """Whether the backend is eager itself, so that a difference is never a compiler's fault."""
    lower_precision: torch.dtype | None = None
    """A type whose rounding the backend's side is allowed, although eager does not use it."""
    is_frozen: bool = False
    """Whether the backend is known to ignore changes to the weights, so that no test is needed."""
    has_run_before: bool = False
    """Whether the state already holds what this very call writes, such as a row of a KV cache."""
    any_rank: Callable[[bool], bool] = bool
    """Whether a flag is set on any rank, so that all ranks take the same branch."""


@dataclass(frozen=True)
class CheckResult:
    """The check's record and warnings, and the names of the tensors that eager's step changes."""

    check: Check
    warnings: list[Notice]
    mutated: set[str]


def check(
    eager: Step,
    backend: Step,
    settings: CheckSettings | None = None,
    contents: StorageSnapshot | None = None,
) -> CheckResult:
    """Compares two steps of one workload, on any callable with its modules and inputs.

    Tensors, gradients, Python objects and random generators are left as they were found, also when
    it raises, and no version counter moves. `contents` are copies of the tensors as they are now,
    if the caller has some.
    """
    eager.variant.activate()
    subject = eager.subject
    if subject.rewind:
        subject.rewind()
    with random_state_kept(subject.device):
        try:
            return _Checker(eager, backend, settings or CheckSettings(), contents).run()
        finally:
            sketch.release()


class _Checker:
    def __init__(
        self, eager: Step, backend: Step, settings: CheckSettings, contents: StorageSnapshot | None
    ) -> None:
        self._subject, self._settings = eager.subject, settings
        state = State(eager.subject, contents)
        self._observer = Observer(eager, backend, state, settings.any_rank, settings.has_run_before)
        self._sensitivity = SensitivityTest(
            eager.subject, settings.may_widen, settings.lower_precision
        )
        self._random_test = RandomStepTest(self._sensitivity)
        self._report = CheckReport()
        self._warnings: dict[str, Notice] = {}
        self._mutated: set[str] = set()
        self._obstacle: str | None = None
        self._is_frozen = settings.is_frozen and bool(eager.subject.weights)

    def run(self) -> CheckResult:
        try:
            if not self._check_unless_out_of_memory():
                self._observer.state.contents.leave_gpu()
                gc.collect()
                if not self._check_unless_out_of_memory():
                    self._obstacle = "the check ran out of GPU memory"
        except UnrepeatableError as error:
            self._obstacle = (
                f"eager does not repeat itself: {error} changes from the same state and seed, so "
                "the step depends on something that cannot be restored, such as an iterator"
            )
            self._report.void("eager does not repeat itself")
        record = self._report.check(self._sensitivity.reference, self._obstacle)
        record = replace(record, frozen=self._is_frozen)
        warnings = [*self._warnings.values(), *report.notices(record)]
        return CheckResult(record, warnings, self._mutated)

    def _check_unless_out_of_memory(self) -> bool:
        try:
            self._check_all_inputs()
        except torch.OutOfMemoryError:
            return False
        return True

    def _check_all_inputs(self) -> None:
        for when, observer in self._cases():
            verdicts = self._compare(observer)
            failed = [row.name for row in verdicts.rows if row.outcome is TensorOutcome.FAILED]
            self._report.add(verdicts.rows, verdicts.build, when)
            self._obstacle = self._obstacle or verdicts.doubt
            if failed and self._settings.is_control:
                raise UnrepeatableError(failed[0])
            if observer.any_rank(self._report.has_failed):
                return
        is_known = self._settings.is_frozen or self._settings.is_control
        if self._subject.mode is Mode.INFERENCE and not is_known:
            self._is_frozen = self._ignores_new_weights()

    def _ignores_new_weights(self) -> bool:
        """Whether a backend that is right with these weights is wrong once they are changed.

        In training that is a fault. In inference it is one only if the weights are ever changed.
        """
        updated = perturb.updated_weights(self._subject)
        if not self._observer.any_rank(bool(updated)):
            return False
        steady = frozenset(self._observer.state.tensors.keys() - self._mutated)
        observer = replace(self._observer, updated=True, steady=steady)
        expected = observer.run(observer.eager)
        verdicts = self._judge(observer, expected, observer.run(observer.backend))
        return observer.any_rank(verdicts.has_failed)

    def _cases(self) -> Iterator[tuple[str, Observer]]:
        """The inputs are spread over the list, since it is often sorted by size."""
        last = len(self._subject.calls) - 1
        for index in sorted({n * last // (_MOST_INPUTS - 1) for n in range(_MOST_INPUTS)}):
            when = f" on input {index}" if index else ""
            yield when, replace(self._observer, index=index)
        if self._observer.backend.copies_inputs:
            steady = frozenset(self._subject.inputs.keys() - self._mutated)
            scaled = functools.partial(perturb.with_new_inputs, self._subject, self._observer.state)
            yield " on new inputs", replace(self._observer, steady=steady).under(scaled)
        if self._subject.mode is not Mode.INFERENCE:
            steady = frozenset(self._subject.trained.keys() - self._mutated)
            yield " after a parameter update", replace(self._observer, updated=True, steady=steady)

    def _compare(self, observer: Observer) -> Verdicts:
        expected = observer.run(observer.eager)
        got = observer.run(observer.backend)
        self._mutated.update(expected.changed.values())
        self._warn_of_non_finite(expected)
        verdicts = self._judge(observer, expected, got)
        return replace(verdicts, rows=self._with_strides(verdicts.rows, expected, got))

    def _judge(self, observer: Observer, expected: Observation, got: Observation) -> Verdicts:
        try:
            if observer.any_rank(expected.drew):
                verdicts = self._random_test.compare(observer, expected, got)
            else:
                verdicts = Verdicts(self._sensitivity.compare(observer, expected, got).rows())
        except UnrepeatableError:
            self._report.add(self._sensitivity.judge(expected, got).rows(), None, "")
            raise
        if observer.any_rank(_needs_logits(verdicts, expected)):
            verdicts = generation.compare(observer, self._sensitivity) or verdicts
        return verdicts

    def _with_strides(
        self, rows: list[TensorCheck], expected: Observation, got: Observation
    ) -> list[TensorCheck]:
        result = []
        for row in rows:
            ours, theirs = got.strides.get(row.key), expected.strides.get(row.key)
            if ours != theirs and row.outcome is TensorOutcome.PASSED:
                problem = f"has strides {ours}, and eager's has {theirs}"
                if self._settings.exact_strides:
                    row = replace(row, outcome=TensorOutcome.FAILED, reason=problem)
                else:
                    self._warn("strides-differ", f"{row.name} {problem}")
            result.append(row)
        return result

    def _warn_of_non_finite(self, expected: Observation) -> None:
        for key, value in expected.values.items():
            if isinstance(value, Sketch) and not value.is_finite:
                self._warn("non-finite", f"eager's {key.name} holds NaN or infinity")

    def _warn(self, code: str, message: str) -> None:
        self._warnings.setdefault(code, Notice(code, message))


def _needs_logits(verdicts: Verdicts, expected: Observation) -> bool:
    """Whether nothing failed, but all results are integers, or an integer result is unchecked."""
    if verdicts.has_failed:
        return False
    outputs = {key for key in expected.values if key.role is TensorRole.OUTPUT}
    discrete = {key for key in outputs if not _is_inexact(expected.values[key])}
    unchecked = {row.key for row in verdicts.rows if row.outcome is TensorOutcome.UNCHECKED}
    return discrete == outputs or bool(discrete & unchecked)


def _is_inexact(value: object) -> bool:
    return isinstance(value, Sketch) and value.is_inexact
