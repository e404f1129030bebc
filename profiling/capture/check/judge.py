"""Gives each tensor its outcome, from its distance to eager's and from eager's own spread.

Say that a gradient is 3% away from eager's. That is over bfloat16's tolerance of 0.8%, so it is a
suspect. Eager, run again with its roundings disturbed, lands 2% away from itself. The allowed error
becomes three times that, 6%, and the gradient passes. Had it been 10% too large instead, it would
fail even at a spread of 4%, because rounding scatters a tensor's elements and leaves its norm.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from compiletui.profiling.capture.check.observer import Observation
from compiletui.profiling.capture.check.sketch import BUCKETS, Sketch
from compiletui.profiling.records.measurements import TensorCheck, TensorKey, TensorOutcome

MARGIN = 3
"""How many times eager's own spread a backend's error may be."""
_TOLERANCES = {
    torch.float64: 1e-10,
    torch.complex128: 1e-10,
    torch.float16: 1e-3,
    torch.bfloat16: 8e-3,
}
"""Relative errors that rounding explains in any workload."""
_FLOAT32_TOLERANCE = 2e-5
_FLOAT8_TOLERANCE = 0.1
_NORM_TOLERANCE = 0.02
"""A constant that one side rounds and the other does not scales a whole tensor a little."""
_MOST_ERROR = 0.25
"""Above this a tensor counts as unchecked, even if rounding can explain its error."""
GROSS_ERROR = 0.05
"""The limit wherever rounding does not add up: in a norm, in one update of a weight, against a run
in higher precision, and between two runs of one backend."""
_ALL_NOISE = 0.5
"""A tensor that eager itself varies by this share of its norm is only rounding noise."""
_LONGEST_VALUE = 60


@dataclass(frozen=True)
class Gap:
    """How far one value lies from another, in the value's own units."""

    distance: float = 0.0
    """The norm of the difference. Infinite when there is a `problem`."""
    growth: float = 0.0
    """The difference of the norms."""
    problem: str | None = None
    """A difference that has no size, such as another shape."""
    is_excusable: bool = True
    """False if no rounding and no other random numbers could cause the problem."""


class Judge:
    """Compares one run with eager's. Each further run of eager widens what is allowed."""

    def __init__(
        self,
        expected: Observation,
        got: Observation,
        lowest: torch.dtype | None,
        any_dtype: bool = False,
    ) -> None:
        """`lowest` is the type that most of the arithmetic is done in.

        With `any_dtype`, a result may have another floating-point type than eager's.
        """
        self._any_dtype = any_dtype
        self.expected, self.got, self._lowest = expected, got, lowest
        expected.add_unchanged(got)
        got.add_unchanged(expected)
        keys = expected.values | got.values
        self._gaps = {key: _gap(key, expected.values, got.values, any_dtype) for key in keys}
        self._spreads = dict.fromkeys(keys, Gap())
        self._exact: Observation | None = None
        self._largest_gradient = max(
            (_typical(value) for key, value in expected.values.items() if key.role.is_gradient),
            default=0.0,
        )

    def allow_type(self, lowest: torch.dtype | None) -> None:
        """The arithmetic has turned out to be done in this type."""
        self._lowest = lowest

    def allow(self, other: Observation) -> None:
        """Takes `other` for a result that is as right as eager's."""
        for key, spread in self._spreads.items():
            if key in self.expected.values:
                gap = _gap(key, self.expected.values, other.values, any_dtype=True)
                if gap.problem:
                    self._spreads[key] = replace(spread, problem=gap.problem)
                else:
                    distance = max(spread.distance, gap.distance)
                    growth = max(spread.growth, abs(gap.growth))
                    self._spreads[key] = replace(spread, distance=distance, growth=growth)

    def allow_reference(self, exact: Observation) -> None:
        """Allows for a run in higher precision, unless that took another path than eager."""
        if exact.values.keys() == self.expected.values.keys():
            self.allow(exact)
            self._exact = exact

    def with_result(self, got: Observation) -> "Judge":
        """A judge of another run, which allows what this one does."""
        other = Judge(self.expected, got, self._lowest, self._any_dtype)
        other._spreads |= {key: gap for key, gap in self._spreads.items() if key in other._gaps}
        return other

    def spread(self, key: TensorKey) -> float:
        """The farthest that eager has been from itself, relative to the tensor's norm."""
        return _ratio(self._spreads[key].distance, self._scale(key))

    def rows(self) -> list[TensorCheck]:
        """A row for each tensor, and for each other value that differs."""
        return [
            self._row(key)
            for key, gap in self._gaps.items()
            if gap.problem or isinstance(self.expected.values.get(key), Sketch)
        ]

    def keys_with(self, outcome: TensorOutcome) -> list[TensorKey]:
        return [row.key for row in self.rows() if row.outcome is outcome]

    def _row(self, key: TensorKey) -> TensorCheck:
        gap, spread, value = self._gaps[key], self._spreads[key], self.expected.values.get(key)
        if gap.problem:
            is_new = key.role.is_state and key not in self.expected.changed
            if is_new and key not in self.got.values:
                return TensorCheck.of(key, TensorOutcome.UNCHECKED, reason="only eager makes it")
            if gap.is_excusable and spread.problem:
                reason = "a rounding error is enough to change it in eager too"
                return TensorCheck.of(key, TensorOutcome.UNCHECKED, reason=reason)
            return TensorCheck.of(key, TensorOutcome.FAILED, reason=gap.problem)
        assert isinstance(value, Sketch)
        if not value.is_inexact:
            return TensorCheck.of(key, TensorOutcome.PASSED, 0.0, 0.0)
        row = self._by_distance(key, value)
        if row.outcome is TensorOutcome.FAILED or 2 * value.nans <= value.numel:
            return row
        reason = "it is NaN in eager too, and NaN against NaN shows nothing"
        return replace(TensorCheck.of(key, TensorOutcome.UNCHECKED, reason=reason), is_nan=True)

    def _by_distance(self, key: TensorKey, value: Sketch) -> TensorCheck:
        gap, spread = self._gaps[key], self._spreads[key]
        scale, tolerance = self._scale(key), self._tolerance(value)
        error, growth = _ratio(gap.distance, scale), _ratio(abs(gap.growth), scale)
        allowed = max(tolerance, MARGIN * self.spread(key))
        # Random noise of relative size e adds about e**2 / 2 to a norm.
        least = max(tolerance, _NORM_TOLERANCE, self.spread(key) ** 2)
        allowed_growth = max(least, MARGIN * _ratio(spread.growth, scale))
        row = TensorCheck.of(key, TensorOutcome.PASSED, _finite(error), _finite(allowed))
        if error > allowed:
            if math.isinf(error):
                reason = "is not zero where eager's is"
            else:
                reason = f"differs from eager's by {error:.2g} of its norm"
            return replace(row, outcome=TensorOutcome.FAILED, reason=reason)
        if growth > allowed_growth:
            direction = "larger" if gap.growth > 0 else "smaller"
            reason = f"is {growth:.1%} {direction} than eager's"
            return TensorCheck.of(key, TensorOutcome.FAILED, growth, allowed_growth, reason)
        if error > max(tolerance, _MOST_ERROR) or growth > max(tolerance, GROSS_ERROR):
            reason = "it is too sensitive to rounding"
            unchecked = replace(row, outcome=TensorOutcome.UNCHECKED, reason=reason)
            return self._against_reference(row) or unchecked
        if scale != value.norm:
            reason = "it is zero but for rounding, so is judged by other gradients"
            return replace(row, reason=reason)
        return row

    def _against_reference(self, row: TensorCheck) -> TensorCheck | None:
        """A backend that keeps more precision than eager can be far from eager, and right."""
        if self._exact is None:
            return None
        gap = _gap(row.key, self._exact.values, self.got.values, any_dtype=True)
        error = _ratio(gap.distance, self._exact.values[row.key].norm)
        if error > GROSS_ERROR:
            return None
        reason = "eager is imprecise here, so the error is against a run in higher precision"
        return replace(row, error=error, allowed=GROSS_ERROR, reason=reason)

    def _scale(self, key: TensorKey) -> float:
        """The norm that errors are relative to.

        A gradient that should be zero, such as that of a bias before a norm, is all rounding noise.
        It is judged by the size of the largest gradient.
        """
        value = self.expected.values.get(key)
        if not isinstance(value, Sketch):
            return 1.0
        is_tiny = _typical(value) < max(self._tolerance(value), 1e-3) * self._largest_gradient
        is_noise = self._spreads[key].distance >= _ALL_NOISE * value.norm
        if key.role.is_gradient and is_tiny and is_noise:
            return self._largest_gradient * math.sqrt(value.numel)
        return value.norm

    def _tolerance(self, value: Sketch) -> float:
        return max(tolerance(value.dtype), tolerance(self._lowest or value.dtype))


def tolerance(dtype: torch.dtype) -> float:
    usual = _FLOAT32_TOLERANCE if dtype.itemsize >= 4 else _FLOAT8_TOLERANCE
    return _TOLERANCES.get(dtype, usual)


def _gap(
    key: TensorKey,
    expected: dict[TensorKey, Any],
    got: dict[TensorKey, Any],
    any_dtype: bool = False,
) -> Gap:
    backend, eager = got.get(key), expected.get(key)

    def problem(text: str, is_excusable: bool = True) -> Gap:
        return Gap(math.inf, math.inf, text, is_excusable)

    if key.role.is_state and (backend is None) != (eager is None):
        text = "is unchanged, and eager updates it" if eager else "is changed, and not by eager"
        return problem(text)
    is_zero = isinstance(backend, Sketch) and not backend.norm and backend.specials is None
    if key.role.is_gradient and eager is None and is_zero:
        # AOTAutograd gives zeros where eager gives no gradient at all.
        return Gap()
    if not (isinstance(eager, Sketch) and isinstance(backend, Sketch)):
        if type(backend) is type(eager) and backend == eager:
            return Gap()
        return problem(f"is {_described(backend)}, and eager's is {_described(eager)}")
    if backend.dtype != eager.dtype and not (any_dtype and backend.is_inexact and eager.is_inexact):
        return problem(f"is {backend.dtype}, and eager's is {eager.dtype}", is_excusable=False)
    if backend.shape != eager.shape:
        return problem(f"has shape {list(backend.shape)}, and eager's has {list(eager.shape)}")
    if not eager.is_inexact:
        differing = int((backend.buckets != eager.buckets).sum())
        count = f"{differing}" if eager.numel <= BUCKETS else f"at least {differing}"
        text = f"differs from eager's in {count} of its {eager.numel} elements"
        return problem(text) if differing else Gap()
    if not backend.has_same_specials(eager):
        if eager.specials is None:
            return problem("is not finite where eager's is")
        return problem("holds NaN or infinity in other places than eager's")
    return Gap(eager.distance(backend), backend.norm - eager.norm)


def _described(value: Any) -> str:
    if value is None:
        return "missing"
    if isinstance(value, Sketch):
        return "a tensor"
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _typical(value: Sketch) -> float:
    return value.norm / math.sqrt(value.numel or 1)


def _ratio(distance: float, scale: float) -> float:
    if scale:
        return distance / scale
    return math.inf if distance else 0.0


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
