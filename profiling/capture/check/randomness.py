"""Checks a step that draws random numbers, as dropout does.

Different draws prove nothing, so the aim is to make both sides draw the same. The build that is
timed is first screened for the faults that show under any draws. Then the backend is compiled again
to draw from torch's own generator. If the draws still differ, as they do when the two sides pick
different attention kernels, dropout is turned off: first in the layers that have weights of their
own, such as attention, and only as a last resort everywhere.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import nn

from compiletui.profiling.capture.check.judge import GROSS_ERROR, Judge
from compiletui.profiling.capture.check.observer import Observation, Observer
from compiletui.profiling.capture.check.rounding import SensitivityTest, has_suspects, trials
from compiletui.profiling.capture.check.sketch import Sketch
from compiletui.profiling.capture.hooks import rebuild
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import SEED
from compiletui.profiling.records.measurements import (
    TensorCheck,
    TensorKey,
    TensorOutcome,
    TensorRole,
)

_SAME_GENERATOR = "a second build, with fallback_random=True, which draws the same numbers as eager"
_OTHER_DRAWS = "it depends on random numbers, and the two sides could not be made to draw the same"
_ONLY_WITH_DROPOUT = (
    "differs from eager's only with dropout on, which may be a fault or may be other random numbers"
)
_LARGE = 64
"""So many elements do not agree by chance."""
_CONVINCING = 100
"""Outputs this many times nearer to eager's than another seed's are came from the same draws."""


@dataclass(frozen=True)
class Verdicts:
    """The outcome of each tensor on one input."""

    rows: list[TensorCheck]
    build: str | None = None
    """What was checked, if it was not what is timed."""
    doubt: str | None = None
    """A difference that is neither proven to be a fault nor explained. It rules out a pass."""

    @property
    def has_failed(self) -> bool:
        return any(row.outcome is TensorOutcome.FAILED for row in self.rows)


class RandomStepTest:
    """Compares the two sides of a step whose eager run draws random numbers."""

    def __init__(self, sensitivity: SensitivityTest) -> None:
        self._sensitivity = sensitivity
        self._drawing: dict[int, list[nn.Module]] = {}

    def compare(self, observer: Observer, expected: Observation, got: Observation) -> Verdicts:
        timed = self._sensitivity.judge(expected, got)
        if not has_suspects(observer, timed):
            return Verdicts(timed.rows())
        doubted: list[TensorKey] = []
        if _same_draws(observer, expected, got):
            self._sensitivity.explain(observer, timed)
            if self._is_settled(observer, timed):
                return Verdicts(timed.rows())
            doubted = _doubted(timed)
        screened = Verdicts(self._screen(observer, expected, got))
        if observer.any_rank(screened.has_failed):
            return screened
        return self._compare_other_builds(observer, screened, doubted)

    def _compare_other_builds(
        self, observer: Observer, screened: Verdicts, doubted: list[TensorKey]
    ) -> Verdicts:
        """The verdicts of the first build that settles it, or else those of the screening."""
        # The timed build does not count: drawing Inductor's seed can advance a GPU's generator just
        # as far as one small dropout does.
        in_step = False
        for build, modules in self._builds(observer):
            if in_step and len(modules) < len(self._modules_that_draw(observer)):
                # The generators were in step already, so only turning all dropout off can help.
                continue
            altered = observer.under(functools.partial(_rebuilt, modules))
            try:
                expected, got = _run_both(altered)
            except Exception as error:
                print(f"The check could not use {build}: {type(error).__name__}: {error}")
                continue
            if _same_draws(observer, expected, got):
                in_step = True
                judge = self._sensitivity.compare(altered, expected, got)
                if self._is_settled(altered, judge):
                    return _with_doubts(judge, build, doubted)
                doubted = doubted + _doubted(judge)
            elif not observer.any_rank(expected.drew or bool(doubted)):
                # The backend still draws, which may be harmless. Only agreement means anything.
                judge = self._sensitivity.compare(altered, expected, got)
                if not has_suspects(observer, judge):
                    return Verdicts(judge.rows(), build)
        if doubted:
            doubt = f"{doubted[-1].name} differs from eager's, perhaps by other random numbers"
            return replace(screened, doubt=doubt)
        return screened

    def _is_settled(self, observer: Observer, judge: Judge) -> bool:
        """Whether nothing fails, or else other draws cannot be the reason.

        Generators that are in step are no proof of that: the same numbers may have gone to other
        elements, if a tensor's layout differs. Outputs that agree closely are proof.
        """
        if not has_suspects(observer, judge) or not observer.any_rank(judge.expected.drew):
            return True
        reseeded = self._sensitivity.judge(judge.expected, judge.got)
        reseeded.allow(observer.run(observer.eager, SEED + 1, like=judge.expected))
        outputs = [row for row in judge.rows() if row.role is TensorRole.OUTPUT]
        random = [row for row in outputs if reseeded.spread(row.key)]
        is_proven = any(_is_large(judge, row) for row in random) and all(
            row.error is not None and _CONVINCING * row.error < reseeded.spread(row.key)
            for row in random
        )
        return observer.any_rank(is_proven)

    def _screen(
        self, observer: Observer, expected: Observation, got: Observation
    ) -> list[TensorCheck]:
        """Judges the timed build under its own draws. What depends on them cannot pass here."""
        redraws = got.drew_in_backward and not expected.drew_in_backward
        faults = self._redrawn(observer, got) if observer.any_rank(redraws) else {}
        judge = self._sensitivity.judge(expected, got)
        reseeded = []
        for trial in trials(observer, judge):
            reseeded.append(observer.run(observer.eager, SEED + trial, like=expected))
            judge.allow(reseeded[-1])
        random = {
            row.key
            for other in reseeded
            for row in self._sensitivity.judge(expected, other).rows()
            if row.outcome is not TensorOutcome.PASSED
        }
        self._sensitivity.explain(observer, judge)
        failed = set(judge.keys_with(TensorOutcome.FAILED))
        if observer.any_rank(bool(failed) or not got.drew):
            # One rare draw could put a sound backend outside eager's spread, but not three.
            others = [observer.run(observer.backend, SEED + n, like=got) for n in (1, 2)]
            for other in others:
                failed &= set(judge.with_result(other).keys_with(TensorOutcome.FAILED))
            repeats = (self._sensitivity.judge(got, other) for other in others)
            if not (got.drew or any(each.keys_with(TensorOutcome.FAILED) for each in repeats)):
                reason = "is the same under every seed, and eager's is random"
                # Gradients may have varied through atomic sums alone, so only outputs count.
                for key in random:
                    if key.role is TensorRole.OUTPUT:
                        faults[key] = TensorCheck.of(key, TensorOutcome.FAILED, reason=reason)
        exact = set(self._sensitivity.judge(expected, got).keys_with(TensorOutcome.PASSED))
        open_keys = (random | set(judge.keys_with(TensorOutcome.FAILED))) - failed - exact
        return [faults.get(row.key, row) for row in _unchecked(judge.rows(), open_keys)]

    def _redrawn(self, observer: Observer, got: Observation) -> dict[TensorKey, TensorCheck]:
        """The gradients that change when the generator is reseeded between forward and backward."""
        judge = self._sensitivity.judge(got, observer.run(observer.backend, SEED, got, SEED + 1))
        judge.allow(observer.run(observer.backend, like=got))
        reason = "uses random numbers that are drawn again in backward, and not forward's own"
        return {
            row.key: replace(row, reason=reason)
            for row in judge.rows()
            if row.outcome is TensorOutcome.FAILED and row.role.is_gradient
            if row.error is None or row.error > GROSS_ERROR
        }

    def _builds(self, observer: Observer) -> Iterator[tuple[str, list[nn.Module]]]:
        """Each build to try, with the modules whose dropout is off in it."""
        yield _SAME_GENERATOR, []
        drawing = self._modules_that_draw(observer)
        layers = [module for module in drawing if next(module.parameters(), None) is not None]
        if 0 < len(layers) < len(drawing):
            yield f"{_SAME_GENERATOR}, and with dropout off inside {_classes(layers)}", layers
        if drawing:
            yield f"a second build with dropout off in {_classes(drawing)}", drawing

    def _modules_that_draw(self, observer: Observer) -> list[nn.Module]:
        """The modules in training mode that draw in their own forward, and not in a child's."""
        if observer.index not in self._drawing:
            found: dict[nn.Module, None] = {}
            observer.under(functools.partial(_watching_draws, observer, found)).run(observer.eager)
            self._drawing[observer.index] = [module for module in found if module.training]
        return self._drawing[observer.index]


def _run_both(observer: Observer) -> tuple[Observation, Observation]:
    expected = observer.run(observer.eager)
    got = observer.run(observer.backend)
    if not _same_draws(observer, expected, got):
        # Compiling can draw numbers too, to benchmark kernels.
        got = observer.run(observer.backend)
    return expected, got


def _with_doubts(judge: Judge, build: str, doubted: list[TensorKey]) -> Verdicts:
    """Tensors that failed only in an earlier build, with more dropout on, do not pass."""
    if not doubted or judge.keys_with(TensorOutcome.FAILED):
        return Verdicts(judge.rows(), build)
    doubt = f"{doubted[-1].name} {_ONLY_WITH_DROPOUT}"
    return Verdicts(_unchecked(judge.rows(), doubted), build, doubt)


def _same_draws(observer: Observer, expected: Observation, got: Observation) -> bool:
    return not observer.any_rank(expected.generators != got.generators)


def _doubted(judge: Judge) -> list[TensorKey]:
    """Tensors that fail although large outputs agree. Turning dropout off must not clear them."""
    outputs = [row for row in judge.rows() if row.role is TensorRole.OUTPUT]
    agree = all(row.outcome is TensorOutcome.PASSED for row in outputs)
    is_telling = agree and any(_is_large(judge, row) for row in outputs)
    return judge.keys_with(TensorOutcome.FAILED) if is_telling else []


def _is_large(judge: Judge, row: TensorCheck) -> bool:
    value = judge.expected.values.get(row.key)
    return isinstance(value, Sketch) and value.numel >= _LARGE


def _unchecked(rows: list[TensorCheck], keys: Iterable[TensorKey]) -> list[TensorCheck]:
    chosen = set(keys)

    def unchecked(row: TensorCheck) -> TensorCheck:
        return TensorCheck.of(row.key, TensorOutcome.UNCHECKED, reason=_OTHER_DRAWS)

    return [unchecked(row) if row.key in chosen else row for row in rows]


def _classes(modules: list[nn.Module]) -> str:
    return " and ".join(sorted({type(module).__name__ for module in modules}))


@contextlib.contextmanager
def _rebuilt(modules: list[nn.Module], step: Step, _: object) -> Iterator[None]:
    """Restoring the state puts the modules back in training mode."""
    for module in modules:
        module.training = False
    with rebuild.with_eager_random_numbers(), step.rebuilt():
        yield


@contextlib.contextmanager
def _watching_draws(observer: Observer, found: dict[nn.Module, None], *_: object) -> Iterator[None]:
    subject = observer.eager.subject
    running: list[nn.Module] = []
    last: torch.Tensor | None = None

    def note_draws() -> None:
        nonlocal last
        on_gpu = subject.device.type == "cuda"
        now = torch.cuda.get_rng_state(subject.device) if on_gpu else torch.get_rng_state()
        if running and last is not None and not torch.equal(now, last):
            found[running[-1]] = None
        last = now

    def enter(module: nn.Module, *_: object) -> None:
        note_draws()
        running.append(module)

    def leave(*_: object) -> None:
        note_draws()
        running.pop()

    with contextlib.ExitStack() as hooks:
        for module in subject.modules.values():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(enter))
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield
