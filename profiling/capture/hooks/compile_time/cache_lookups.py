"""Each lookup of a graph in AOTAutograd's cache. Checked on torch 2.11 and 2.14.

That cache comes first, and its key holds all that is in the key of Inductor's FX graph cache.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import fx

from compiletui.profiling.capture.hooks import graph_cache, listeners
from compiletui.profiling.capture.hooks.compile_events import CompileLog
from compiletui.profiling.capture.hooks.compile_time.progress import ProgressLog
from compiletui.profiling.records.compile_time.caches import CacheKey, MissCause
from compiletui.profiling.records.state import CompiledFunction

_BYPASSES = {
    MissCause.CACHES_OFF: r"cache is not enabled",
    MissCause.CUSTOM_PASS: r"custom.pass|communication_pass",
    MissCause.FREEZING: r"freezing|frozen",
    MissCause.CHANGED_COMPILER: graph_cache.MAY_CHANGE_INDUCTOR,
    MissCause.UNCACHEABLE_OPERATOR: r"Unsupported call_|HigherOrderOperator|torchbind",
}
"""By the words in torch's reason."""
_OPERATOR = re.compile(r"(?:Function name|HigherOrderOperator): (\w+)")
_NO_SETTINGS = {
    "gm",
    "example_inputs",
    "aot_config",
    "fx_kwargs",
    "torch_version",
    "system_info",
    "compiletui",
    "inductor_config",
    "autograd_config",
    "user_defined_triton_source",
    "triton_kernel_source_codes",
}
"""Every other attribute of a key's details counts as one setting."""


@dataclass
class CacheLookup:
    """One graph that was looked for, and what came of it."""

    function: CompiledFunction
    key: CacheKey = field(default_factory=CacheKey)
    entry: Path | None = None
    """The folder in which torch keeps what it has compiled for this key."""
    had_entry: bool = False
    has_dynamic_sizes: bool = False
    is_hit: bool = False
    bypass: MissCause | None = None
    operator: str | None = None
    """The one that caused the bypass."""
    began: float = field(default_factory=time.time)

    @property
    def is_saved(self) -> bool:
        """A graph is saved only once its backward graph, if it needs one, has been compiled."""
        return self.entry is not None and self.entry.is_dir() and any(self.entry.iterdir())


class LookupLog:
    """Collects the lookups of Inductor's graphs. No other backend uses these caches."""

    def __init__(self, log: CompileLog, progress: ProgressLog) -> None:
        self._log, self._progress = log, progress
        self.lookups: list[CacheLookup] = []
        self._current: CacheLookup | None = None
        with contextlib.suppress(AttributeError, ImportError):
            from torch._functorch import aot_autograd
            from torch._functorch._aot_autograd import autograd_cache
            from torch._inductor.codecache import FxGraphCache

            listeners.after(autograd_cache.AOTAutogradCacheDetails, "__init__", self._on_details)
            self._watch_keys(autograd_cache)
            listeners.on_call(autograd_cache.AOTAutogradCache, "try_load", self._on_loaded)
            listeners.on_call(FxGraphCache, "prepare_key", self._on_inductors_key)
            # Without all of the above, no lookup begins.
            listeners.on_call(aot_autograd, "should_use_local_autograd_cache", self._begin)

    def _begin(self, is_cache_on: bool) -> None:
        function, self._current = self._progress.progress.current, None
        if function is None or self._log.is_ignoring:
            return
        self._current = CacheLookup(function, bypass=None if is_cache_on else MissCause.CACHES_OFF)
        self.lookups.append(self._current)

    def _watch_keys(self, module: Any) -> None:
        original: Callable[..., Any] = module.autograd_cache_key

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                key, lines = original(*args, **kwargs)
            except Exception as error:
                self._on_bypass(str(error))
                raise
            listeners.softly(self._on_key, [module.AOTAutogradCache, key], {})
            return key, lines

        module.autograd_cache_key = wrapper

    def _on_details(self, details: Any, *_: Any, **__: Any) -> None:
        if self._current:
            inputs = details.example_inputs
            self._current.has_dynamic_sizes = any(isinstance(x, torch.SymInt) for x in inputs)
            # If torch cannot hash some part either, it says so by a bypass.
            with contextlib.suppress(torch._inductor.codecache.BypassFxGraphCache):
                self._current.key = CacheKey(parts=_parts(details), settings=_settings(details))

    def _on_key(self, cache: Any, key: str) -> None:
        lookup = self._current
        if lookup:
            lookup.entry = Path(cache._get_tmp_dir_for_key(key))
            lookup.had_entry = lookup.is_saved
            parts = {**lookup.key.parts, MissCause.OTHER_FOLDER: digest(lookup.entry.parent)}
            lookup.key = replace(lookup.key, whole=key, parts=parts)

    def _on_loaded(self, result: Any, *_: Any, **__: Any) -> None:
        if self._current:
            # Torch 2.11 returns the function alone.
            function = result[0] if isinstance(result, tuple) else result
            self._current.is_hit = function is not None

    def _on_inductors_key(self, result: Any, *_: Any, **__: Any) -> None:
        """Some operators that cannot be cached appear only after AOTAutograd."""
        reason = result[1].get("cache_bypass_reason")
        function = self._progress.progress.current
        if reason and self._current and self._current.function == function:
            self._on_bypass(reason)

    def _on_bypass(self, reason: str) -> None:
        lookup = self._current
        if lookup is None or lookup.bypass:
            return
        fitting = (cause for cause, words in _BYPASSES.items() if re.search(words, reason))
        lookup.bypass, lookup.key = next(fitting, MissCause.OTHER_BYPASS), CacheKey()
        operator = _OPERATOR.search(reason)
        lookup.operator = operator[1] if operator else None


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _parts(details: Any) -> dict[str, str]:
    graphs = [each for each in details.gm.modules() if isinstance(each, fx.GraphModule)]
    calls = [node for graph in graphs for node in graph.graph.nodes if _makes_tensors(node)]
    operators = [getattr(node.target, "__name__", node.target) for node in calls]
    tensors = [each for each in details.example_inputs if isinstance(each, torch.Tensor)]
    parts = {
        MissCause.TORCH: details.torch_version,
        MissCause.MACHINE: details.system_info,
        MissCause.PACKAGES: graph_cache.installation(),
        MissCause.OPERATORS: (operators, getattr(details, "triton_kernel_source_codes", [])),
        MissCause.SHAPES: [tensor.shape for tensor in tensors],
        MissCause.DTYPES: [tensor.dtype for tensor in tensors],
        MissCause.LAYOUTS: [_layout(tensor) for tensor in tensors],
        MissCause.CONSTANTS: [graph.code for graph in graphs],
        MissCause.LINES: getattr(details, "compiletui", None),
    }
    return {cause: digest(value) for cause, value in parts.items()}


def _makes_tensors(node: fx.Node) -> bool:
    """Arithmetic on sizes comes and goes with dynamic shapes, although the code is the same."""
    value = node.meta.get("example_value")
    return node.op.startswith("call_") and not isinstance(value, torch.SymInt | torch.Size | int)


def _layout(tensor: torch.Tensor) -> object:
    strides = tensor.stride() if tensor.layout is torch.strided else tensor.layout
    return strides, tensor.device, tensor.requires_grad


def _settings(details: Any) -> dict[str, str]:
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCachePickler

    values = {name: value for name, value in vars(details).items() if name not in _NO_SETTINGS}
    for name, value in details.inductor_config.items():
        values[f"torch._inductor.config.{name}"] = value
    for name, value in pickle.loads(details.autograd_config).items():
        values[f"torch._functorch.config.{name}"] = value
    pickler = AOTAutogradCachePickler(details.gm)
    return {name: digest(pickler.dumps(value)) for name, value in values.items()}
