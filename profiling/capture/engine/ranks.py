"""Keeping the ranks of a job in step, for as long as the script itself does.

Ranks that are in step decide everything together, so they switch sides at the same steps. Ranks
that are apart each measure by themselves, and none ever waits for another.
"""

import contextlib
import inspect
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import torch.distributed as dist

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.engine.calls import CannotReplayError
from compiletui.profiling.capture.engine.meetings import Meetings
from compiletui.profiling.capture.engine.own_work import OwnWork
from compiletui.profiling.capture.hooks import live

T = TypeVar("T")

_WAIT_FOR_THE_CAUSE_S = 1.0
"""The rank whose error has stranded the others gets this long to report it first."""


class OtherRankError(CannotReplayError):
    """Another rank has left an `inseparable` block with an error."""


def is_in_a_job() -> bool:
    return dist.is_available() and dist.is_initialized()


class RankGroup:
    """This process's place in its job. A script without torch.distributed is rank 0 of 1."""

    def __init__(
        self, alone: bool = False, give_up: Callable[[Exception], NoReturn] | None = None
    ) -> None:
        """With `alone`, a process group that the code has made for itself is ignored.

        `give_up` ends the job, once its ranks' collectives no longer match.
        """
        in_a_job = not alone and is_in_a_job()
        self.rank = dist.get_rank() if in_a_job else 0
        self.size = dist.get_world_size() if in_a_job else 1
        self._give_up = give_up
        self._meetings: Meetings | None = None
        self.own_work: OwnWork | None = None
        if self.size > 1:
            store = live.job_store()
            self._meetings, self.own_work = Meetings(store, self.rank, self.size), OwnWork(store)
        self._are_in_step = self._are_inseparable = False

    @property
    def are_apart(self) -> bool:
        return self.size > 1 and not self._are_in_step

    def join(self, trains: bool, communicates: bool) -> None:
        """Begins a measurement. The ranks are in step if all communicate, and all or none train.

        So a rank waits here only if its script waits for other ranks in every step anyway.
        """
        if self._meetings is None:
            return
        self._meetings.catch_up()
        self._set_in_step(communicates and self._meetings.are_all_present)
        if len(set(self.gather(trains))) > 1:
            self._set_in_step(False)

    def may_have_waited_for_us(self) -> bool:
        """For steps that communicated. Ranks in step do our work together, between steps."""
        return self.own_work is not None and self.are_apart and self.own_work.may_have_held_up()

    def leave(self) -> None:
        """Ends a measurement that was cut short. This rank may `join` again."""
        self._are_in_step = False
        if self._meetings:
            self._meetings.stays_away = False

    def close(self) -> None:
        if self._meetings:
            self._meetings.close()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, which must be plain JSON. Once they are apart, only this one's."""
        return self._meet(_call_site(), value) if self._are_in_step else [value]

    def any(self, flag: bool) -> bool:
        return any(self.gather(flag))

    def decide(self, value: T) -> T:
        """Rank 0's value, for decisions that rest on times, which differ from rank to rank."""
        return self.gather(value)[0]

    @contextlib.contextmanager
    def inseparable(self) -> Iterator[None]:
        """For collectives of our own, which ranks that are in step run together.

        After an error on one rank, the others raise `OtherRankError` at their next meeting. If
        they cannot get there, because they are in a collective, the job is given up.
        """
        if self.size == 1:
            yield
            return
        self._are_inseparable = True
        try:
            yield
            self._meet("the end", None)
        except OtherRankError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, CannotReplayError) else failures.cause(error)
            with contextlib.suppress(OtherRankError):
                self._meet("an error", None, cause)
            raise
        finally:
            self._are_inseparable = False

    def _meet(self, place: str, value: T, error: str | None = None) -> list[T]:
        """Ranks that come from different places in our code have lost each other."""
        assert self._meetings is not None
        answers: list[Any] = self._meetings.hold([place, value, error]) or []
        for rank, (_, _, cause) in enumerate(answers):
            if cause:
                raise OtherRankError(f"on rank {rank}, {cause}")
        if {their_place for their_place, _, _ in answers} == {place}:
            return [their_value for _, their_value, _ in answers]
        self._set_in_step(False)
        if self._are_inseparable:
            self._end_the_job(error)
        return [value]

    def _set_in_step(self, are_in_step: bool) -> None:
        assert self._meetings is not None
        self._are_in_step, self._meetings.stays_away = are_in_step, not are_in_step

    def _end_the_job(self, error: str | None) -> NoReturn:
        assert self._give_up is not None
        if error:
            message = f"its replay for the check failed while others were in a collective: {error}"
        else:
            time.sleep(_WAIT_FOR_THE_CAUSE_S)
            message = "the ranks took different paths through the check"
        self._give_up(CompiletuiError(message))


def _call_site() -> str:
    frames = traceback.walk_stack(inspect.currentframe())
    frame, line = next(each for each in frames if each[0].f_code.co_filename != __file__)
    return f"{frame.f_code.co_name}:{line}"
