"""What Dynamo and Inductor did: graphs, breaks, recompiles, skipped CUDA graphs, phases.

All of it comes from private names and log messages, checked on torch 2.11 to 2.14. The compile
metrics alone will not do: they name no line for a break, and miss skips that happen at run time.
"""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any

from compiletui.nouns import counted
from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import graph_cache, listeners
from compiletui.profiling.capture.hooks.breaks.log import BreakLog, current_region
from compiletui.profiling.capture.hooks.breaks.stacks import RESUMED
from compiletui.profiling.records.compilation import CompileEvent, EventKind
from compiletui.profiling.records.compile_time.work import CompilePhase

_LOGGERS = (
    "torch._dynamo.convert_frame",
    "torch._inductor.cudagraph_utils.__cudagraphs",
)
_SKIP = re.compile(
    r"(?:skipping|disabling) cudagraphs? (?:for \w+ )?(?:due to )?(.*)", re.DOTALL | re.IGNORECASE
)
_LIMIT = re.compile(r"hit config\.\w+ \((\d+)\)")
_PARTITION_REASONS = {
    "cpu ops": "an operator that runs on the CPU",
    "DeviceCopy ops": "a copy between devices",
    "Conditional ops": "torch.cond",
    "Switch ops": "torch.cond",
    "unbacked binding ops": "a size or number that depends on the data",
    "CUDAGraph-unsafe custom ops": "an operator that is not safe in a CUDA graph",
    "dynamic shape ops": "a dynamic shape",
}
_NO_TIME_S = 1e-7
"""Torch counts microseconds, so a smaller difference is only rounding."""


class CompileLog(logging.Handler):
    """Collects the compiler's events, from the moment it is made."""

    def __init__(self, quiet: bool, clock: Callable[[], float]) -> None:
        super().__init__(logging.DEBUG)
        self._logged: dict[tuple[EventKind, str | None, int | None, str], CompileEvent] = {}
        self._ignored: set[int] = set()
        self.is_ignoring = False
        self._unsaved: list[CompileEvent] = []
        """The skips and partitions since Inductor's last graph, which a cache hit would not log."""
        self._built: set[str | None] = set()
        self._loaded: set[str | None] = set()
        """The regions for which Inductor has compiled a graph, and has taken one from its cache."""
        self.breaks = BreakLog(clock, lambda: self.is_ignoring)
        for name in _LOGGERS:
            logging.getLogger(name).addHandler(self)
        if not quiet:
            for module in ("symbolic_convert", "convert_frame"):
                logging.getLogger(f"torch._dynamo.{module}.__graph_breaks").setLevel(logging.DEBUG)
        with contextlib.suppress(AttributeError, ImportError):
            from torch._dynamo import utils

            utils.set_compilation_metrics_limit(100_000)
        with contextlib.suppress(AttributeError, ImportError):
            from torch._inductor.scheduler import Scheduler

            listeners.after(Scheduler, "_log_graph_partitions", self._on_partitions)
        with contextlib.suppress(AttributeError, ImportError):
            from torch._inductor.output_code import CompiledFxGraph

            graph_cache.on_load("events", self._on_cached_graph)
            listeners.after(CompiledFxGraph, "__init__", self._on_new_graph)

    def _on_new_graph(self, compiled: Any, *_: Any, **__: Any) -> None:
        region = current_region()
        self._built.add(region)
        own = [(e.kind, e.reason, (e.file, e.line)) for e in self._unsaved if e.region == region]
        self._unsaved.clear()
        graph_cache.attach(compiled, "events", own)

    def _on_cached_graph(self, _: Any, events: list[Any]) -> None:
        region = current_region()
        self._loaded.add(region)
        for kind, reason, (file, line) in events:
            self._add(CompileEvent(kind, reason, file, line, region))

    def _add(self, event: CompileEvent) -> None:
        if event.kind in (EventKind.SKIP, EventKind.PARTITION):
            self._unsaved.append(event)
        self._logged.setdefault((event.kind, event.file, event.line, event.reason), event)

    def _on_partitions(self, scheduler: Any, partitions: list[Any], signatures: list[Any]) -> None:
        """Inductor logs this only at DEBUG, and then without most operators' lines."""
        if all(signature.skip_cudagraph for signature in signatures):
            return
        for nodes, signature in zip(partitions, signatures, strict=True):
            if signature.skip_cudagraph and (event := _partition_event(scheduler, nodes)):
                self._add(event)

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        skip, limit = _SKIP.search(message), _LIMIT.search(message)
        if skip:
            self._add(_skip_event(skip[1], message))
        elif limit:
            self.breaks.note_limit(int(limit[1]))

    @contextlib.contextmanager
    def ignoring(self) -> Iterator[None]:
        """Leaves out compiles that we cause, as when the check's weights take another branch."""
        logged, first = dict(self._logged), self.compiles()
        was_ignoring, self.is_ignoring = self.is_ignoring, True
        try:
            yield
        finally:
            self.is_ignoring = was_ignoring
        self._logged = logged
        self._ignored.update(range(first, self.compiles()))

    def forget(self) -> None:
        """Leaves out every compile so far."""
        self._ignored.update(range(self.compiles()))
        for found in (self._logged, self._unsaved, self._built, self._loaded):
            found.clear()
        self.breaks.forget()

    def _rows(self) -> list[Any]:
        rows = enumerate(_metrics())
        return [row for index, row in rows if index not in self._ignored and not _is_eagers(row)]

    @staticmethod
    def compiles() -> int:
        """A count that rises with every compile and every recorded CUDA graph."""
        try:
            return len(_metrics())
        except (AttributeError, ImportError):
            return 0

    def events(self) -> list[CompileEvent]:
        """The graphs, breaks, recompiles and skipped CUDA graphs, with absolute file paths."""
        frames = [row for row in self._rows() if row.co_name]
        graphs = [_graph_event(row) for row in frames if row.graph_op_count]
        recompiled = [
            (str(row.compile_id), _seconds(row))
            for row in frames
            if row.has_guarded_code and not str(row.compile_id).endswith("/0")
        ]
        return [*graphs, *self.breaks.events(recompiled), *self._logged.values()]

    def total_s(self) -> float:
        """The time of every compile so far, backward graphs included."""
        rows = self._rows()
        forward_s = _total_s(rows, "dynamo_cumulative_compile")
        return forward_s + _total_s(rows, "backward_cumulative_compile")

    def cached_graphs(self) -> int:
        """How many of Dynamo's graphs came from the cache, with their backward if they have one."""
        regions = {str(row.compile_id) for row in self._rows()}
        return len(regions & (self._loaded - self._built))

    def phases(self, total_s: float) -> dict[str, float]:
        """Splits the compile time into parts that do not overlap. Torch's own timers nest."""
        rows = self._rows()
        dynamo = _total_s(rows, "dynamo_cumulative_compile")
        backward = _total_s(rows, "backward_cumulative_compile")
        autograd = _total_s(rows, "aot_autograd_cumulative_compile")
        inductor = _total_s(rows, "inductor_cumulative_compile")
        tuning = _total_s(rows, "compile_time_autotune")
        kernels = sum(map(_building_kernels_us, rows)) / 1e6
        # On a hit in AOTAutograd's cache, Inductor never starts.
        hits = (row for row in rows if str(row.compile_id) in self._loaded)
        whole_hits = [row for row in hits if not row.inductor_cumulative_compile_time_us]
        loading = _total_s(whole_hits, "aot_autograd_cumulative_compile")
        parts: dict[str, float] = {
            CompilePhase.TRACING: dynamo - autograd,
            CompilePhase.LOADING: loading,
            CompilePhase.AUTOGRAD: autograd + backward - inductor - loading,
            CompilePhase.LOWERING: inductor - kernels - tuning,
            CompilePhase.KERNELS: kernels,
            CompilePhase.AUTOTUNING: tuning + _total_s(rows, "runtime_triton_autotune"),
            CompilePhase.CUDA_GRAPHS: _total_s(rows, "runtime_cudagraphify"),
        }
        parts = {name: value for name, value in parts.items() if value > _NO_TIME_S}
        known_s = sum(parts.values())
        if known_s > total_s:
            return {name: value * total_s / known_s for name, value in parts.items()}
        return parts | {CompilePhase.REST: total_s - known_s}


def failed_with_dynamic_shapes() -> bool:
    """Whether the last compile failed, and Dynamo had turned to dynamic shapes by then.

    Earlier graphs count, since a dynamic output makes even the next function's first graph dynamic.
    """
    rows = _metrics() if CompileLog.compiles() else []
    features = (getattr(row, "feature_usage", None) or {} for row in rows)
    is_dynamic = any(used.get("dynamo.automatic_dynamic_shapes") for used in features)
    return is_dynamic and bool(rows[-1].fail_type)


def _metrics() -> list[Any]:
    from torch._dynamo import utils

    return utils.get_compilation_metrics()


def _total_s(rows: list[Any], timer: str) -> float:
    return sum(getattr(row, f"{timer}_time_us", None) or 0 for row in rows) / 1e6


def _building_kernels_us(row: Any) -> int:
    """Never more than Inductor's own time, of which it is counted as a part."""
    return min(row.triton_compile_time_us or 0, row.inductor_cumulative_compile_time_us or 0)


def _skip_event(cause: str, message: str) -> CompileEvent:
    """Inductor's `message` gives the `cause`, and after it perhaps a stack."""
    first_sentence = re.split(r"\.? ?Found from|\n", cause)[0].strip()
    reason = first_sentence.removeprefix("disabling cudagraphs due to ")
    file, line = sources.innermost_line(message) or (None, None)
    return CompileEvent(EventKind.SKIP, reason, file, line, current_region())


def _is_eagers(row: Any) -> bool:
    """`torch.cond` and its like call Dynamo themselves whenever they run in eager."""
    return "/torch/_higher_order_ops/" in (row.co_filename or "")


def _graph_event(row: Any) -> CompileEvent:
    function = RESUMED.sub(r"\1, from line \2", row.co_name)
    file, line = row.co_filename, row.co_firstlineno
    if not sources.is_model_code(file):
        file, line = None, None
    operators, guards = row.graph_op_count, row.guard_count or 0
    reason = f"{function}: {counted(operators, 'operator')}, {counted(guards, 'guard')}"
    return CompileEvent(
        EventKind.GRAPH,
        reason,
        file,
        line,
        str(row.compile_id),
        _seconds(row),
        row.graph_node_count,
    )


def _seconds(row: Any) -> float:
    return float(row.dynamo_cumulative_compile_time_us or 0) / 1e6


def _partition_event(scheduler: Any, nodes: list[Any]) -> CompileEvent | None:
    """The first operator of a stretch that runs outside CUDA graphs, and why it has to."""
    for node in (inner for outer in nodes for inner in outer.get_nodes()):
        if reason := scheduler.should_partition(node):
            # The other origins are the operators that made its inputs.
            origin = node.node.get_origin_node() or max(node.node.origins)
            stack = origin.meta.get("stack_trace") or ""
            file, line = sources.innermost_line(stack) or (None, None)
            reason = _PARTITION_REASONS.get(reason, reason)
            return CompileEvent(EventKind.PARTITION, reason, file, line, current_region())
    return None
