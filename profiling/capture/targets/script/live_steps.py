"""The steps of a live script, one at a time: which side each runs on, and how long it takes."""

import contextlib
import gc
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.engine.ranks import RankGroup
from compiletui.profiling.capture.engine.steps import Instant, RanStep, Steps
from compiletui.profiling.capture.hooks import inductor, live, switching
from compiletui.profiling.capture.hooks.watching import traffic
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.scopes.variant import EAGER, Variant
from compiletui.profiling.capture.targets.script import page_faults
from compiletui.profiling.capture.targets.script.kept_calls import CallKeeper, CallModes
from compiletui.profiling.capture.targets.script.padding import PaddingWatch
from compiletui.profiling.capture.targets.script.steps.finder import Callee
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.launch import STEPS_FOR_A_SIDE
from compiletui.profiling.records.measurements import LoaderSettings, PageFaults

_CALLS_LOOKED_AT = 8
_STEPS_BEFORE_COLLECTING = 1000
_STEPS_TO_COUNT_FAULTS = 4


@dataclass
class _CallsOfAKind:
    """A step's calls of one model in one mode. The sizes are those of the last one examined."""

    count: int
    size: int
    first_size: int
    """The elements in its first tensor."""
    modes: CallModes


class LiveSteps:
    """Switches a script between eager and a backend, and times its steps without stalling it.

    On a GPU, times come from CUDA events. The host may then run ahead as it always does, and a
    wait for data counts only as far as it leaves the GPU with nothing to do.
    """

    def __init__(
        self,
        device: torch.device,
        ranks: RankGroup,
        keeper: CallKeeper,
        compiles: Callable[[], int],
        profilers: Callable[[], int],
    ) -> None:
        """`compiles` counts compiles so far, and `profilers` the profilers that are running."""
        self.device, self.ranks, self.keeper = device, ranks, keeper
        self.backend: Variant = EAGER
        self.compiled = False
        """Which side the next step runs on."""
        self.replays_graphs = False
        """Whether the backend uses CUDA graphs."""
        self.marks_steps = False
        """Whether to tell CUDA graphs where each compiled step begins."""
        self.unwatched_calls: switching.CallListener | None = None
        """For compiled code that runs outside any watched model, such as a loss."""
        self.before_step: Callable[[], None] | None = None
        """Runs before each step's clock starts."""
        self.padding: PaddingWatch | None = None
        """Set only for steps that are neither timed nor profiled."""
        self.loader: LoaderSettings | None = None
        self.prefetched = 0
        self.script_profiles = False
        """Whether the script has started a profiler since this was last cleared."""
        self.our_profile: ProfiledSteps | None = None
        self.page_faults: PageFaults | None = None
        """Set if the steps had many before we began to work."""
        self._trimmer: page_faults.HeapTrimmer | None = None
        self._faults_in_last_step = 0
        self._paused_ns: int | None = None
        self._compiles, self._profilers = compiles, profilers
        self._count, self._collect_at = 0, _STEPS_BEFORE_COLLECTING
        self._thread = threading.get_ident()
        self._running: RanStep | None = None
        self._loader_state: live.LoaderState | None = None
        """The state, at the end of the last whole step, of the last loader that it read."""
        self._last_read: live.LoaderState | None = None
        self._iterator: Callable[[], object] = lambda: None
        self._batches_per_step = 1
        self._kinds: dict[tuple[int, bool, bool], _CallsOfAKind] = {}
        self.has_epochs = False
        if ranks.own_work:
            inductor.before_each_compile(ranks.own_work.begin)

    @property
    def runs_backend(self) -> bool:
        return self.compiled and self.backend is not EAGER

    @property
    def script_is_profiling(self) -> bool:
        return self._profilers() > 0 and not self._is_under_our_profile

    @property
    def _is_under_our_profile(self) -> bool:
        return self.our_profile is not None and self.our_profile.is_running

    @property
    def epoch_steps(self) -> int | None:
        """How many steps an epoch of the script's loader has, once one has been seen to end."""
        state = self._loader_state
        if state is None or state.length is None or not self.has_epochs:
            return None
        return state.length // self._batches_per_step

    @property
    def is_stepping(self) -> bool:
        """Whether this thread is in the middle of one of the script's steps."""
        return self._step_of_this_thread() is not None

    @property
    def batching_line(self) -> SourceLocation | None:
        """The loader's collate function if it is the user's, or else the line that reads it."""
        if self.loader is None or self._loader_state is None:
            return None
        reader = SourceLocation("", self.loader.file, self.loader.line)
        return sources.own_definition(self._loader_state.collate) or reader

    def steps_left(self) -> int | None:
        """How many steps the script's loader has batches for. None if there may be more."""
        state = self._loader_state
        if state is None or state.length is None or self.has_epochs:
            return None
        return (state.length - state.yielded) // self._batches_per_step

    def switch(self, compiled: bool) -> None:
        """Waits for the device to finish the steps so far, and sets the next ones' side."""
        self.synchronize()
        self._collect_if_due()
        self.compiled = compiled
        (self.backend if compiled else EAGER).activate()

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def one(self) -> Steps[RanStep]:
        if self.before_step:
            self.before_step()
        compiles, profiling = self._compiles(), self.script_is_profiling
        if self.marks_steps and self.compiled:
            torch.compiler.cudagraph_mark_step_begin()
        switching.listen(self.unwatched_calls if self.runs_backend else None)
        traffic_before = self._traffic()
        faults, self._paused_ns = self._faults_so_far(), None
        step = self._running = RanStep(self._count, self.compiled, self._now())
        self._count += 1
        yield
        step.ended, self._running = self._paused_ns or self._now(), None
        step.page_faults = self._faults_in_last_step = self._faults_so_far() - faults
        if self._trimmer and not (self.runs_backend or self._is_under_our_profile):
            self._trimmer.after_eager_step(step.page_faults)
        switching.listen(None)
        self._kinds.clear()
        self.keeper.step_ended(self.runs_backend)
        step.compiles = self._compiles() != compiles
        step.profiled_by_script = profiling or self.script_is_profiling
        step.communicates = traffic_before is None or self._traffic() != traffic_before
        self._follow_loader(len(step.waits))
        return step

    def several(self, count: int) -> Steps[list[RanStep]]:
        steps = []
        for _ in range(count):
            steps.append((yield from self.one()))
        return steps

    def script_pauses(self) -> None:
        """The host's clock stops here, and not once the task has been resumed."""
        if self.device.type != "cuda":
            self._paused_ns = time.perf_counter_ns()

    def script_resumes(self) -> None:
        if self.ranks.own_work and self._is_under_our_profile:
            self.ranks.own_work.begin()
        if self._running and self.device.type != "cuda":
            self._running.began = time.perf_counter_ns()
            if self._trimmer:
                self._trimmer.before_step()

    def count_page_faults(self) -> Steps[None]:
        """Takes a few more steps, if the last one had many faults. Call it before compiling."""
        left = self.steps_left()
        can_spare = left is None or left >= STEPS_FOR_A_SIDE + _STEPS_TO_COUNT_FAULTS
        if not self.ranks.any(can_spare and self._faults_in_last_step >= page_faults.FEWEST):
            return
        resident = page_faults.resident_pages()
        steps = yield from self.several(_STEPS_TO_COUNT_FAULTS)
        # Pages that stay belong to a heap that is still growing, which a plain run gets over too.
        kept = max(page_faults.resident_pages() - resident, 0)
        recurring = (sum(step.page_faults for step in steps) - kept) / len(steps)
        if recurring >= page_faults.FEWEST:
            self.page_faults = PageFaults(recurring, recurring, page_faults.cost_us())
            self._trimmer = page_faults.HeapTrimmer(recurring, self.page_faults.cost_us)

    def note_call(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """On the host's clock, the time that this takes is no part of the step."""
        began_ns, step = time.perf_counter_ns(), self._step_of_this_thread()
        if step is None:
            return
        self._count_call(step, callee, args, kwargs)
        if isinstance(step.began, int):
            step.began += time.perf_counter_ns() - began_ns

    def _count_call(
        self, step: RanStep, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """A step may make hundreds of tiny calls, so only the first few of a kind are looked at."""
        kind = id(callee), torch.is_grad_enabled(), getattr(callee, "training", False) is True
        step.call_count += 1
        calls = self._kinds.get(kind)
        if calls and calls.count >= _CALLS_LOOKED_AT:
            self.keeper.call_repeats(callee, args, kwargs, calls.modes)
        else:
            shapes = _input_shapes(args, kwargs)
            sizes = [shape.numel() for shape in shapes]
            count = calls.count + 1 if calls else 1
            modes = self.keeper.call_begins(callee, args, kwargs)
            first_size = sizes[0] if sizes else 0
            calls = self._kinds[kind] = _CallsOfAKind(count, sum(sizes), first_size, modes)
            if self.padding:
                self.padding.note_call(callee, args, kwargs)
            step.calls.add(kind)
            step.shapes = step.shapes or shapes
        step.size += calls.size
        if calls.first_size and step.first_callee in (None, id(callee)):
            step.first_callee = id(callee)
            step.fed += calls.first_size

    @contextlib.contextmanager
    def loading(self, iterator: Any) -> Iterator[None]:
        """Times the wait for one batch, unless another thread is prefetching it."""
        step = self._step_of_this_thread()
        if step is None:
            yield
            return
        began = self._now()
        try:
            yield
        finally:
            step.waits.append((began, self._now()))
        self._iterator = weakref.ref(iterator)
        self._note_loader(live.loader_state(iterator))

    def ready_batches(self) -> int:
        """How many are waiting in the loader that was read last."""
        return live.ready_batches(self._iterator())

    def profiler_starting(self) -> None:
        """Two profilers cannot run at once, so ours gives way to the script's."""
        self.script_profiles = True
        if self.our_profile:
            self.our_profile.stop()

    def _step_of_this_thread(self) -> RanStep | None:
        return self._running if threading.get_ident() == self._thread else None

    def _collect_if_due(self) -> None:
        """Our records of thousands of steps would bring on a full collection in a timed step."""
        if self._count >= self._collect_at and gc.isenabled():
            gc.collect()
            self._collect_at = 2 * self._count

    def _follow_loader(self, batches: int) -> None:
        """Compares the ends of two steps, since an evaluation's loader may be read between them."""
        if not batches:
            return
        last, state = self._loader_state, self._last_read
        self._loader_state = state
        if not (last and state and last.length == state.length):
            self._batches_per_step = batches
        elif state.yielded <= last.yielded:
            self.has_epochs = True
        else:
            self._batches_per_step = min(batches, state.yielded - last.yielded)

    def _note_loader(self, state: live.LoaderState) -> None:
        self._last_read = state
        if self.loader is None:
            reader = sources.calling_line()
            self.loader = LoaderSettings(state.workers, state.pin_memory, reader.file, reader.line)
            self.prefetched = state.prefetched

    def _traffic(self) -> dict[str, int] | None:
        return traffic.counts() if self.ranks.are_apart else {}

    def _faults_so_far(self) -> int:
        return page_faults.so_far() if self.device.type == "cpu" else 0

    def _now(self) -> Instant:
        if self.device.type != "cuda":
            return time.perf_counter_ns()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event


def _input_shapes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Size]:
    """Other objects are searched only if plain containers hold no tensor."""
    return list(_shapes((args, kwargs))) or traversal.shapes_in((args, kwargs))


def _shapes(value: Any, depth: int = 0) -> Iterator[torch.Size]:
    """The shapes of the tensors in plain containers. It must be quick: every call pays for it."""
    if isinstance(value, Tensor):
        if not value.is_nested:
            yield value.shape
    elif depth < 4 and isinstance(value, tuple | list | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        for item in items:
            yield from _shapes(item, depth + 1)
