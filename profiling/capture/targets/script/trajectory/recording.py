"""Turning a script's events into a trajectory.

Each event is sketched on the device, and then read. While the script captures a CUDA graph, the
sketching is captured too, and the reading is done after each replay.
"""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from compiletui.profiling.capture.hooks.watching import training
from compiletui.profiling.capture.targets.script.steps.finder import name_of
from compiletui.profiling.capture.targets.script.trajectory import (
    dropout,
    generators,
    settings,
    sketching,
)
from compiletui.profiling.capture.targets.script.trajectory.history import StepHistory
from compiletui.profiling.capture.targets.script.trajectory.needs import needs_and_gpu_room
from compiletui.profiling.capture.targets.script.trajectory.places import running_line
from compiletui.profiling.capture.targets.script.trajectory.rounds import UpdateRounds
from compiletui.profiling.capture.targets.script.trajectory.sketching import DeviceSketch
from compiletui.profiling.capture.targets.script.trajectory.updates import (
    SketchedGradients,
    SketchedUpdate,
    parameters_of,
)
from compiletui.profiling.capture.targets.script.trajectory.weights import WeightTracker
from compiletui.profiling.records.versions.trajectory import (
    Alignment,
    InnerOutput,
    ObservedCall,
    Trajectory,
    TrajectoryOrder,
)

_Event = Callable[[], None]
_MOST_INNER_OUTPUTS = 4000
_MOST_BATCH_TENSORS = 64
_SPARE_STEPS = 2
"""The last step must be seen to end, and two versions may count a first call differently."""
_CALLS_BEFORE_TRAINING, _SECONDS_BEFORE_TRAINING = 1000, 5.0
"""With no optimizer, how long calls may go on before they are taken for all that a job does."""
_SAFE_LOSS_SCALE = 2.0**10


class TrajectoryRecorder:
    """Is told of each event by `TrajectoryHooks`."""

    def __init__(self, order: TrajectoryOrder) -> None:
        self._order = order
        self._history, self._weights = StepHistory(), WeightTracker(order)
        self.arithmetic = settings.Arithmetic(order.in_float32)
        is_aligned = order.alignment is not Alignment.NONE
        self._scalers = training.watch_scalers(_SAFE_LOSS_SCALE if is_aligned else None)
        self._model_generators = generators.ModelGenerators() if is_aligned else None
        if is_aligned:
            generators.separate_loaders()
            dropout.replace_dropout()
            training.compile_with_eager_random_numbers()
        self.is_updating = False
        """Whether an optimizer's step is running."""
        self._began_s: float | None = None
        self._events = self._backward_passes = self._optimizers = self._loader_workers = 0
        self._has_searched = self._has_own_graph = self._has_setup = self._may_have_moved = False
        self._updated: set[str] = set()
        """The weights that an optimizer has stepped since the last look."""
        self._created: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._rounds = UpdateRounds()
        self._last_scale: float | None = None
        self._inner_outputs: list[InnerOutput] = []
        self._safeguards: dict[str, bool] = {}
        self._layer_settings: dict[str, str] = {}
        self._schedulers: list[str] = []
        self._captured: list[_Event] | None = None
        self._end_call: Callable[[Any, Mapping[str, Any]], None] = lambda *_: None
        self._read_update: _Event = lambda: None
        self._passes_at_update = self._state_before_backward = 0
        self._drawing_has_grad: bool | None = None
        """Whether a model's call with gradients has drawn random numbers. None if no call has."""
        self._numbers_of_replay = contextlib.ExitStack()

    @property
    def steps(self) -> int:
        return self._history.number

    @property
    def awaits_optimizer(self) -> bool:
        """Whether it is to be told of nothing else for now."""
        return self._order.skips_setup and not self._optimizers

    @property
    def is_complete(self) -> bool:
        order, history = self._order, self._history
        if self._captured is not None:
            return False
        if order.most_events and self._events > order.most_events:
            return True
        if history.updates:
            return len(history.updates) > order.steps
        if self._optimizers or self._backward_passes or self._began_s is None:
            return False
        waited_s = time.monotonic() - self._began_s
        has_waited = waited_s > _SECONDS_BEFORE_TRAINING or self._events > _CALLS_BEFORE_TRAINING
        return has_waited and len(history.inference) > order.steps + _SPARE_STEPS

    def trajectory(self, has_ended: bool) -> Trajectory:
        history = self._history
        if self._updated:
            history.add_update(self._updated)
        trains = bool(history.updates or self._backward_passes)
        steps = history.updates[: self._order.steps]
        rates = {group.values.get("lr") for step in steps for group in step.groups[:1]}
        schedulers = dict.fromkeys(self._schedulers, len(rates) > 1)
        needs, gpu_available_bytes = needs_and_gpu_room(self._loader_workers)
        return Trajectory(
            tuple(steps if trains else history.inference[: self._order.steps + _SPARE_STEPS]),
            self._weights.starts(),
            tuple(self._inner_outputs),
            trains=trains,
            has_optimizer=any(step.groups for step in steps),
            has_setup=self._has_setup,
            has_own_graph=self._has_own_graph,
            has_ended=has_ended,
            events=self._events,
            loader_workers=self._loader_workers,
            arithmetic=self.arithmetic.coarsest(trains),
            layer_settings=self._layer_settings,
            safeguards=self._safeguards | schedulers,
            needs=needs,
            gpu_available_bytes=gpu_available_bytes,
        )

    def look(self) -> None:
        """Ends a step if weights were updated. It comes late, to include what follows an update."""
        if self._captured is not None or self.is_updating or not self._may_have_moved:
            return
        history, updated = self._history, self._updated
        self._may_have_moved, self._updated = False, set()
        moved = self._weights.movements()
        history.pending.movements = (history.pending.movements or {}) | moved
        if self._order.resets_weights and (not updated or self._ends_a_round(updated)):
            self._weights.undo_updates()
        updated = updated or {name for name, _ in self._weights.trainable() if name in moved}
        if updated:
            history.add_update(updated)
            if len(history.updates) == 1 and self._optimizers:
                self._schedulers = settings.schedulers()

    def optimizer_created(self, optimizer: Optimizer) -> None:
        self._has_setup |= bool(self._events) and not self._optimizers
        self._optimizers += 1
        self._created.add(optimizer)
        if self._backward_passes or self._history.updates:
            return
        # Any call so far was only to try the model out.
        self._has_searched = False
        self._weights.start_again()
        self._inner_outputs.clear()
        if self._model_generators:
            generators.seed_all("loop", self._optimizers)

    def batch_loaded(self, batch: Any, workers: int) -> None:
        self.look()
        self._loader_workers = max(self._loader_workers, workers)
        pending = self._history.pending
        if len(pending.batches) < _MOST_BATCH_TENSORS and self._captured is None:
            # For 256 images the CPU would take a second, which is several of the job's own steps.
            sketches = sketching.of_leaves(batch, "batch", sketching.gpu_in_use())
            pending.batches += sketching.saved(sketches)

    def call_begins(self, callee: Any, args: Any, kwargs: Any) -> None:
        is_module, has_grad = isinstance(callee, nn.Module), torch.is_grad_enabled()
        self._begin_event(callee if is_module else None)
        self.arithmetic.before_call(self._weights.modules())
        # An edit that keeps the arithmetic then gives equal results, and needs no control runs.
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False  # Its search takes long, and its choice varies.
        mode = callee.training if is_module else None
        new_call = functools.partial(ObservedCall, name_of(callee), running_line(), has_grad, mode)
        if self._captured is not None:
            self._capture_call(callee, new_call, args, kwargs)
            return
        call = new_call()
        is_kept = self._add_call(call, callee)
        if is_kept:
            call.inputs = sketching.saved(_inputs(args, kwargs))
            call.loop_state = generators.checksum()
        own_numbers = contextlib.ExitStack()
        if self._model_generators:
            own_numbers.enter_context(self._model_generators.in_use(self._step_key, has_grad))
        if is_kept:
            call.state_before = generators.torch_checksum()

        def end(result: Any, late_kwargs: Mapping[str, Any]) -> None:
            with own_numbers:
                if is_kept:
                    call.state_after = generators.torch_checksum()
                    if call.state_after != call.state_before:
                        self._drawing_has_grad = self._drawing_has_grad or has_grad
                    call.inputs += sketching.saved(_inputs((), late_kwargs))
                    call.outputs = sketching.saved(self._outputs(result))
            # A job that calls `autograd.grad` trains with no backward pass that we see.
            self._may_have_moved |= has_grad and not (self._optimizers or self._backward_passes)
            if not has_grad:
                self._reseed_loop()

        self._end_call = end

    def call_ended(self, result: Any, late_kwargs: Mapping[str, Any]) -> None:
        """A module hook sees keyword arguments only now."""
        end, self._end_call = self._end_call, lambda *_: None
        end(result, late_kwargs)

    def inner_call_ended(self, module: nn.Module, result: Any) -> None:
        history = self._history
        is_first = not history.updates and (self._optimizers or len(history.inference) == 1)
        if self._captured is not None or not is_first:
            return
        path = self._weights.path_of(module)
        is_training = torch.is_grad_enabled() or not self._optimizers
        if path is None or not is_training or len(self._inner_outputs) >= _MOST_INNER_OUTPUTS:
            return
        first = [tensor for _, tensor in sketching.tensors_in(result, "")][:1]
        for tensor in sketching.saved(self._outputs(first)):
            self._inner_outputs.append(InnerOutput(running_line(path), tensor))

    def backward_begins(self, roots: Sequence[Any]) -> None:
        self._begin_event()
        if not self._optimizers and not self._history.updates and self._captured is None:
            for leaf in training.leaves_behind(roots):
                self._weights.name_of(leaf)
            self._weights.take_start(may_have_changed=False)
        self._backward_passes += 1
        if self._captured is None:
            self._state_before_backward = generators.torch_checksum()
        scalars = [each for each in roots if isinstance(each, Tensor) and each.numel() == 1]
        losses, place = [sketching.of(each) for each in scalars], running_line()
        scale = training.loss_scale(self._scalers)

        def read() -> None:
            self._events += 1
            pending = self._history.pending
            factor = 1.0 if scale is None else float(scale)
            pending.overflows += factor < (self._last_scale or 0.0)
            self._last_scale = factor
            for _, total, non_finite, *_ in sketching.fetched(losses):
                value = float("nan") if non_finite else total / factor
                pending.loss = (pending.loss or 0.0) + value
                pending.loss_place = place

        self._now_or_in_replays(read)

    def backward_ended(self) -> None:
        if self._captured is None and generators.torch_checksum() != self._state_before_backward:
            self._history.pending.draws_in_backward = True
        self._reseed_loop()
        if self._optimizers:
            return
        gradients = SketchedGradients(dict(self._weights.trainable()))

        def read() -> None:
            gradients.read_into(self._history.pending)
            self._may_have_moved = True

        self._now_or_in_replays(read)

    def update_begins(self, optimizer: Optimizer) -> None:
        self._find_weights()
        if not self._updated.isdisjoint(parameters_of(optimizer, self._weights)):
            self.look()
        if self._captured is None:
            self._weights.take_start(may_have_changed=False)
        self._passes_at_update = self._backward_passes
        self._read_update = self._sketch_update(optimizer)

    def update_ended(self, optimizer: Optimizer) -> None:
        if self._backward_passes > self._passes_at_update:
            # A closure has computed the gradients, as in Lightning and LBFGS.
            self._read_update = self._sketch_update(optimizer)
        self._now_or_in_replays(self._read_update)

    def clipped(self, limit: float, norm: Tensor) -> None:
        name, total = f"clip_grad_norm_({limit:g})", sketching.of(norm)

        def read() -> None:
            self._safeguards[name] = self._safeguards.get(name, False) or float(total[0]) > limit

        self._now_or_in_replays(read)

    def capture_starting(self) -> None:
        self.look()
        self._captured = []

    def capture_ended(self) -> list[_Event]:
        events, self._captured = self._captured or [], None
        return events

    def replay_begins(self) -> None:
        """A graph draws all its numbers from one generator, which is the models' if they draw."""
        self.look()
        if self._model_generators and self._drawing_has_grad is not None:
            own = self._model_generators.in_use(self._step_key, self._drawing_has_grad)
            self._numbers_of_replay.enter_context(own)

    def replayed(self, events: Sequence[_Event]) -> None:
        self._numbers_of_replay.close()
        self._has_own_graph = True
        for event in events:
            event()

    @property
    def _step_key(self) -> int:
        return len(self._history.updates) if self._optimizers else self.steps

    def _ends_a_round(self, updated: set[str]) -> bool:
        optimized = {name for each in self._created for name in parameters_of(each, self._weights)}
        return self._rounds.ends_with(updated, optimized)

    def _begin_event(self, module: nn.Module | None = None) -> None:
        if self._captured is not None:
            return
        self._began_s = self._began_s or time.monotonic()
        self.look()
        self._find_weights()
        if module is not None:
            self._weights.add_module(module)
        is_untrained = not (self._backward_passes or self._history.updates)
        self._weights.take_start(may_have_changed=is_untrained and not self._may_have_moved)

    def _find_weights(self) -> None:
        if not self._has_searched and self._captured is None:
            self._has_searched = True
            self._weights.add_all_modules()
            self._layer_settings = settings.layer_settings(self._weights.modules())

    def _add_call(self, call: ObservedCall, callee: Any) -> bool:
        self._events += 1
        return self._history.add_call(call, id(callee), self._order.steps + _SPARE_STEPS)

    def _capture_call(
        self, callee: Any, new_call: Callable[[], ObservedCall], args: Any, kwargs: Any
    ) -> None:
        inputs = _inputs(args, kwargs)

        def end(result: Any, late_kwargs: Mapping[str, Any]) -> None:
            every_input, outputs = inputs + _inputs((), late_kwargs), self._outputs(result)

            def read() -> None:
                call = new_call()
                if self._add_call(call, callee):
                    call.inputs, call.outputs = map(sketching.saved, (every_input, outputs))

            self._now_or_in_replays(read)

        self._end_call = end

    def _outputs(self, result: Any) -> list[DeviceSketch]:
        for _, tensor in sketching.tensors_in(result, ""):
            self.arithmetic.note_type(tensor.dtype)
        return sketching.of_leaves(result, "output")

    def _sketch_update(self, optimizer: Optimizer) -> _Event:
        update = SketchedUpdate(optimizer, self._weights)
        if self._captured is None:
            self._weights.nudge_gradients(update.parameters)

        def read() -> None:
            if update.read_into(self._history.pending):
                self._updated.update(update.parameters)
                self._may_have_moved = True

        return read

    def _now_or_in_replays(self, event: _Event) -> None:
        if self._captured is None:
            event()
        else:
            self._captured.append(event)

    def _reseed_loop(self) -> None:
        if self._order.alignment is Alignment.RESEEDED:
            is_training = self._optimizers or self._backward_passes
            progress = self._backward_passes if is_training else self.steps
            generators.seed_all("loop", "after", progress)


def _inputs(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[DeviceSketch]:
    found = sketching.of_leaves(args, "input")
    for name, value in kwargs.items():
        found += sketching.of_leaves(value, name)
    return found
