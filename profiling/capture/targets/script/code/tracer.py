"""Following the user's own lines and calls. It slows Python severalfold, so nothing is timed."""

import contextlib
import hashlib
import multiprocessing
import os
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, cast

import torch

from compiletui import machine
from compiletui.profiling.capture import python_profiler, sources
from compiletui.profiling.capture.device import precision
from compiletui.profiling.capture.process import process_tree
from compiletui.profiling.capture.targets.script.code import blocks, made, sites, values
from compiletui.profiling.records.patches.code import (
    CodeFacts,
    CodeSite,
    HostRoom,
    SeenCall,
    SeenFunction,
    SeenValue,
    ValueKind,
)

_USES = frozenset({"__next__", "step", "wrapper", "forward"})
"""The methods through which a loader's iterator, an optimizer or a DataParallel is used."""
_TRAINERS_STEP = "transformers.trainer", "training_step"
_GENERATORS = ("random", "_random", "numpy.random.mtrand", "numpy.random._generator")
_DRAWS = ("rand", "bernoulli", "normal", "uniform", "multinomial", "poisson", "exponential")
"""How the names begin of torch's native functions that draw random numbers."""
_Function = tuple[str, int]
"""Its file and its first line."""
_Callback = Callable[[FrameType, str, Any], Any]
_MOST_LOOKS = 8
"""How often a function's variables are read. One that is called for each sample is called a lot."""


class CodeTracer:
    """Watches the calling thread."""

    def __init__(self, device_type: str) -> None:
        self._device_type, self._steps = device_type, 0
        self._lines: dict[str, Counter[str]] = defaultdict(Counter)
        self._calls: dict[CodeSite, SeenCall] = {}
        self._counts, self._looks = Counter[CodeSite](), Counter[_Function]()
        self._variables: dict[_Function, dict[str, SeenValue]] = {}
        self._drawing: set[CodeSite] = set()
        self._drawing_on_cpu: set[CodeSite] = set()
        self._cpu_generator = torch.get_rng_state()
        self._entered_from: dict[_Function, dict[CodeSite, None]] = defaultdict(dict)
        self._used: set[int] = set()
        self._models: dict[int, torch.nn.Module] = {}
        self._failure: Exception | None = None
        self._trace_line = self._guarded(self._on_line)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        trace, profile = sys.gettrace(), sys.getprofile()
        for frame in sites.own_frames(sys._getframe()):
            frame.f_trace = self._trace_line
        sys.settrace(self._guarded(self._on_entry))
        sys.setprofile(self._guarded(self._on_call))
        try:
            yield
        finally:
            python_profiler.resume(profile)
            sys.settrace(trace)
            for frame in sites.own_frames(sys._getframe()):
                frame.f_trace = None

    def step_ended(self) -> None:
        self._steps += 1
        for frame in sites.own_frames(sys._getframe()):
            self._read_variables(frame)

    def result(self) -> CodeFacts:
        """Raises if anything could not be followed, since edits must rest on all the facts."""
        if self._failure:
            raise self._failure
        calls = (
            replace(
                call,
                count=self._counts[site],
                draws_in_python=site in self._drawing,
                draws_on_cpu=site in self._drawing_on_cpu,
            )
            for site, call in self._calls.items()
        )
        functions = (
            SeenFunction(*place, found, tuple(self._entered_from[place]))
            for place, found in self._variables.items()
        )
        files = filter(None, map(sites.own_path, sources.own_files()))
        return CodeFacts(
            self._steps,
            {file: _digest(file) for file in {*files, *self._lines}},
            sites.own_path(getattr(sys.modules["__main__"], "__file__", "")),
            {file: dict(counts) for file, counts in self._lines.items()},
            tuple(calls),
            tuple(functions),
            made.objects(self._used),
            _settings(),
            _room(),
            blocks=blocks.by_model(self._models),
        )

    def _guarded(self, callback: _Callback) -> _Callback:
        """An error in a trace function would be raised in the script, at the line being traced."""

        def guarded(frame: FrameType, event: str, argument: Any) -> Any:
            try:
                return callback(frame, event, argument)
            except Exception as error:
                self._failure = self._failure or error
                return None

        return guarded

    def _on_entry(self, frame: FrameType, event: str, _: object) -> Any:
        path = sites.own_path(frame.f_code.co_filename)
        if not path:
            return None
        callers = sites.sites_of(sites.own_frames(frame.f_back))
        self._entered_from[path, _first_line(frame.f_code)].update(dict.fromkeys(callers))
        return self._trace_line

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self._lines[sites.own_path(frame.f_code.co_filename) or ""][str(frame.f_lineno)] += 1
        elif event == "return":
            self._read_variables(frame)
        return self._trace_line

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        if event in ("c_call", "c_return") and argument.__name__.startswith(_DRAWS):
            self._note_cpu_draw(frame, has_returned=event == "c_return")
        if event == "call" and frame.f_back:
            if frame.f_code.co_name in _USES:
                self._note_use(frame)
            module = frame.f_globals.get("__name__", "")
            if (module, frame.f_code.co_name) == _TRAINERS_STEP:
                trainer: Any = _first_argument(frame)
                self._models[id(trainer)] = trainer.model
            self._note_draw(frame.f_back, module)
            if sites.own_path(frame.f_back.f_code.co_filename):
                name = f"{module}.{frame.f_code.co_qualname}"
                callee = "" if name.startswith("compiletui.") else name
                self._note_call(frame.f_back, callee, _first_argument(frame), frame)
        elif event == "return" and frame.f_code.co_name == "__next__":
            made.note_batch(_first_argument(frame), argument)
        elif event == "c_call":
            owner = getattr(argument, "__self__", None)
            self._note_draw(frame, type(owner).__module__)
            if sites.own_path(frame.f_code.co_filename):
                self._note_call(frame, _native_name(argument), owner)

    def _note_use(self, frame: FrameType) -> None:
        used = _first_argument(frame)
        self._used.add(id(used))
        if frame.f_code.co_name == "step" and isinstance(used, torch.optim.Optimizer):
            made.note_gradients(used)

    def _note_call(
        self, caller: FrameType, callee: str, receiver: object, entered: FrameType | None = None
    ) -> None:
        site = sites.site_of(caller)
        self._counts[site] += 1
        if site in self._calls:
            return
        described = None if receiver is None else values.describe(receiver)
        if described and described.kind is ValueKind.MODULE:
            self._models[id(receiver)] = cast(torch.nn.Module, receiver)
        self._calls[site] = SeenCall(
            site,
            sites.sites_of(sites.own_frames(caller.f_back)),
            0,
            callee,
            described,
            under_autocast=torch.is_autocast_enabled(self._device_type),
            has_grad=torch.is_grad_enabled(),
            inputs=_module_inputs(entered) if entered else {},
        )

    def _note_draw(self, caller: FrameType, module: str) -> None:
        if module in _GENERATORS and sources.is_model_code(caller.f_code.co_filename):
            self._drawing.update(sites.sites_of(sites.own_frames(caller)))

    def _note_cpu_draw(self, caller: FrameType, has_returned: bool) -> None:
        before, self._cpu_generator = self._cpu_generator, torch.get_rng_state()
        if has_returned and self._device_type != "cpu" and not before.equal(self._cpu_generator):
            self._drawing_on_cpu.update(sites.sites_of(sites.own_frames(caller)))

    def _read_variables(self, frame: FrameType) -> None:
        function = sites.own_path(frame.f_code.co_filename) or "", _first_line(frame.f_code)
        self._looks[function] += 1
        if self._looks[function] <= _MOST_LOOKS:
            known = self._variables.setdefault(function, {})
            for name, value in values.variables(frame).items():
                known[name] = values.merged(known.get(name, value), value)


def _first_argument(frame: FrameType) -> object:
    code = frame.f_code
    if not code.co_varnames:
        return None
    first = frame.f_locals.get(code.co_varnames[0])
    if code.co_argcount:
        return first
    return first[0] if type(first) is tuple and first else None


def _module_inputs(frame: FrameType) -> dict[str, SeenValue]:
    """Empty unless the frame is that of a module's `__call__(self, *args, **kwargs)`."""
    names = frame.f_code.co_varnames[1:3]
    if names != ("args", "kwargs") or not issubclass(type(_first_argument(frame)), torch.nn.Module):
        return {}
    args, kwargs = (frame.f_locals.get(name) for name in names)
    if type(args) is not tuple or type(kwargs) is not dict:
        return {}
    given = {str(position): value for position, value in enumerate(args)} | kwargs
    return {name: values.describe(value) for name, value in given.items()}


def _native_name(function: Any) -> str:
    """Such as `Tensor.item`, `torch.cat`, `list.append` or `builtins.print`."""
    if isinstance(getattr(function, "__self__", None), torch.Tensor):
        return f"Tensor.{function.__name__}"
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else str(function.__qualname__)


def _first_line(code: CodeType) -> int:
    return 0 if code.co_name == "<module>" else code.co_firstlineno


def _digest(file: str) -> str:
    with contextlib.suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return ""


def _settings() -> dict[str, bool | int | float]:
    return {
        "tf32": precision.tf32_matmul(),
        "cudnn_benchmark": torch.backends.cudnn.benchmark,
        "deterministic": torch.backends.cudnn.deterministic
        or torch.are_deterministic_algorithms_enabled(),
        "anomaly": torch.is_anomaly_enabled(),
        "threads": torch.get_num_threads(),
    }


def _room() -> HostRoom:
    pids = (child.pid for child in multiprocessing.active_children())
    workers = [process_tree.proportional_bytes(pid) for pid in pids if pid]
    return HostRoom(
        machine.usable_cores(),
        machine.free_memory(),
        shutil.disk_usage("/dev/shm").free,
        process_tree.proportional_bytes(os.getpid()) + sum(workers),
        max(workers, default=0),
        torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0,
    )
