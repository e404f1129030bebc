"""The sensitivity test: can rounding explain why a backend's results differ from eager's?

It can if eager moves as far when its own roundings fall otherwise. That needs no memory beyond the
step's own, and works with dropout on, since the seed stays the same.

Some of eager's errors are the same in every such run. A cuBLAS matmul that adds up its partial sums
in bfloat16 drops small terms each time, which has put a gradient of GPT-2 3.6% off. So eager is
also run more precisely: with those sums in float32, and then as a whole in a wider type.
"""

import collections
import contextlib
import functools
import resource
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from compiletui.profiling.capture.check import perturb
from compiletui.profiling.capture.check.judge import Judge
from compiletui.profiling.capture.check.observer import Observation, Observer
from compiletui.profiling.capture.device import precision
from compiletui.profiling.capture.hooks.tensors import operators_called
from compiletui.profiling.capture.model import storages
from compiletui.profiling.capture.model.state import State
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.records.measurements import TensorOutcome

_MOST_TRIALS = 16
_FEWEST_TRIALS = 4
_TRIALS_S = 30
"""Slow steps stop after this long, once they have had the fewest trials."""
_ATOMICS = 10
"""On a GPU, atomic sums make eager differ from itself by up to this many rounding errors."""
_GROWTH = {torch.float64: {"cpu": 4, "cuda": 16}, torch.float32: {"cpu": 2, "cuda": 3}}
"""How many times a step's memory must be free. A GPU has no fused attention in float64."""
_LINALG_ERROR = torch.linalg.LinAlgError  # type: ignore[attr-defined]


class UnrepeatableError(Exception):
    """Eager gives different results from the same state and seed, so nothing can be compared."""


class SensitivityTest:
    """Runs eager again, as often as it takes to clear a judge's suspects or to give up."""

    def __init__(
        self,
        subject: BuiltWorkload,
        may_widen: bool,
        lower_precision: torch.dtype | None = None,
    ) -> None:
        self._subject, self._may_widen = subject, may_widen
        self._lower_precision = lower_precision
        self._rounding: float | None = None
        self._lowest = self._declared_type()
        """The half-precision type that the step computes in, as far as is known yet."""
        self.reference: torch.dtype | None = None
        """The wider type in which eager has been run, if any."""

    def judge(self, expected: Observation, got: Observation) -> Judge:
        return Judge(expected, got, self._lowest, any_dtype=self._lower_precision is not None)

    def compare(self, observer: Observer, expected: Observation, got: Observation) -> Judge:
        judge = self.judge(expected, got)
        self.explain(observer, judge)
        return judge

    def explain(self, observer: Observer, judge: Judge) -> None:
        if not has_suspects(observer, judge):
            return
        self._find_arithmetic(observer)
        judge.allow_type(self._lowest)
        self._require_repeatable(observer, judge)
        if self._lowest and self._subject.device.type == "cuda":
            exact_sums = observer.under(lambda *_: precision.matmul_sums_in_float32())
            judge.allow(exact_sums.run(observer.eager, like=judge.expected))
        for trial in trials(observer, judge):
            disturbed = observer.under(functools.partial(self._disturbed, observer, trial))
            # Changed inputs may break what the workload assumes, such as a matrix's symmetry.
            with contextlib.suppress(_LINALG_ERROR, ValueError, AssertionError):
                judge.allow(disturbed.run(observer.eager, like=judge.expected))
        unsettled = any(row.outcome is not TensorOutcome.PASSED for row in judge.rows())
        # Another type draws other random numbers.
        if unsettled and self._may_widen and not judge.expected.drew:
            self._try_wider_type(observer, judge)

    def _require_repeatable(self, observer: Observer, judge: Judge) -> None:
        """Eager runs twice, since state that alternates would repeat after the backend's run."""
        assert self._rounding is not None
        slack = _ATOMICS * self._rounding if self._subject.device.type == "cuda" else 0.0
        for _ in range(2):
            again = observer.run(observer.eager, like=judge.expected)
            differing = [
                row
                for row in self.judge(judge.expected, again).rows()
                if row.outcome is TensorOutcome.FAILED and not row.role.is_gradient
                if row.error is None or row.error > slack
            ]
            if observer.any_rank(bool(differing)):
                raise UnrepeatableError(differing[0].name if differing else "another rank's result")
            judge.allow(again)

    @contextlib.contextmanager
    def _disturbed(self, observer: Observer, trial: int, *_: object) -> Iterator[None]:
        assert self._rounding is not None
        perturb.by_rounding(self._subject, observer.state, self._rounding, trial)
        yield

    def _try_wider_type(self, observer: Observer, judge: Judge) -> None:
        """It shows the errors that a disturbance repeats, such as those of a rounded constant."""
        device = self._subject.device
        room = storages.free_bytes(device) / max(_step_bytes(device, observer.state), 1)
        tensors = observer.state.tensors.values()
        is_half = self._lowest or any(t.is_floating_point() and t.itemsize < 4 for t in tensors)
        wider_types = (torch.float64, torch.float32) if is_half else (torch.float64,)
        for dtype in wider_types:
            if room < _GROWTH[dtype][device.type]:
                continue
            widened = functools.partial(self._widened, observer, dtype)
            try:
                exact = observer.under(widened).run(observer.eager, like=judge.expected)
            except Exception as error:
                # It may not fit, or may use an operator or a fixed type that rules this one out.
                print(f"No reference in {dtype}: {type(error).__name__}: {error}")
            else:
                judge.allow_reference(exact)
                self.reference = dtype
                return

    def _widened(
        self, observer: Observer, dtype: torch.dtype, *_: object
    ) -> contextlib.AbstractContextManager[None]:
        return perturb.widened(self._subject, observer.state, dtype)

    def _declared_type(self) -> torch.dtype | None:
        """The autocast type, or else the type of most weights if that is a half-precision one."""
        declared = self._lower_precision or self._subject.autocast
        if declared:
            return declared
        sizes = collections.Counter[torch.dtype]()
        for weight in self._subject.weights.values():
            sizes[weight.dtype] += weight.numel()
        common = max(sizes, key=sizes.__getitem__, default=None)
        return common if common in (torch.float16, torch.bfloat16) else None

    def _find_arithmetic(self, observer: Observer) -> None:
        """Learns the size of a rounding error in the coarsest arithmetic that the step really uses.

        The weights' type may not tell: FSDP2 keeps them in float32, and casts them for each call.
        """
        if self._rounding is not None:
            return
        operators: dict[str, set[torch.dtype]] = {}
        if observer.any_rank(self._lowest is None):
            try:
                with operators_called() as operators:
                    observer.run(observer.eager)
            except Exception as error:
                # Some operators refuse to be watched.
                print(f"The step's operators are unknown: {type(error).__name__}: {error}")
                operators |= {name: set() for name in ("convolution", "mm")}
        self._lowest = self._lowest or precision.half_type_of_products(operators)
        self._rounding = precision.rounding(self._subject.device, self._lowest, operators)


def has_suspects(observer: Observer, judge: Judge) -> bool:
    return observer.any_rank(bool(judge.keys_with(TensorOutcome.FAILED)))


def trials(observer: Observer, judge: Judge) -> Iterator[int]:
    """Counts from 1 for as long as a tensor would fail, up to a limit."""
    deadline = time.monotonic() + _TRIALS_S
    for trial in range(1, _MOST_TRIALS + 1):
        is_late = trial > _FEWEST_TRIALS and time.monotonic() > deadline
        if observer.any_rank(is_late) or not has_suspects(observer, judge):
            return
        yield trial


def _step_bytes(device: torch.device, state: State) -> int:
    """An estimate of the memory that a step needs, from the most that the process has held."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with contextlib.suppress(OSError):
        # What is resident between steps is mostly torch itself, which float64 does not enlarge.
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        return peak - resident + storages.size_of(state.tensors.values())
    return peak
