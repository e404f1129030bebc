"""Keeps what we learn of a graph inside PyTorch's graph caches. Checked on torch 2.11 to 2.14.

A hit in AOTAutograd's or Inductor's cache skips the compile that our hooks listen to. So what they
found is attached to the compiled graph, is saved in its cache entry, and is handed back on a hit.

PyTorch's keys ignore source lines and module names, so both are added to them. A line goes in by
its number among the lines of Dynamo's graph. If its nodes come from lines 7, 7, 9 and 8, the key
holds 0, 0, 1, 2. With a comment added above them, it is still 0, 0, 1, 2: the graph is loaded, and
what was saved for line number 1 is now on line 10. If line 7 is split in two, the key is
0, 1, 2, 3, and the graph is compiled again.

The keys also leave out installed packages and what a custom operator or a tensor subclass does, so
a change to those compiles again. No graph is cached if one of the user's files may change Inductor
itself.
"""

import functools
import hashlib
import io
import os
import pickle
import re
import site
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import graph_nodes, listeners

MAY_CHANGE_INDUCTOR = "may change what Inductor does"
_ATTACHED = "compiletui_attachments"
_CHANGES_THE_COMPILER = re.compile(r"\b_inductor\b(?!\.config\b| import config\b(?!,))|\b_decomp\b")
"""Lowerings, decompositions and patches are in no cache key, and may be switched on at any time."""
_TRACED_AFTER_DYNAMO = re.compile(
    r"torch\.library|from torch import .*\blibrary\b|load_library|cpp_extension|__torch_dispatch__"
)
"""Dynamo's graph shows neither a custom operator's backward nor what a tensor subclass does."""

_SourceLine = tuple[str, int]
_line_numbers: weakref.WeakKeyDictionary[Any, dict[_SourceLine, int]] = weakref.WeakKeyDictionary()
"""The lines of each compiled frame's graph, numbered in the order in which they first appear."""
_expected: set[str] = set()
"""The names of the attachments without which a graph is not saved."""


def attach(compiled: Any, name: str, value: object) -> None:
    """Saves `value` with a `CompiledFxGraph`. Each `(file, line)` in it will follow later edits."""
    numbers, strays = _current_numbers(), []

    class _Writer(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if type(item) is not tuple or len(item) != 2 or list(map(type, item)) != [str, int]:
                return None
            if item not in numbers:
                strays.append(item)
            return numbers.get(item)

    data = io.BytesIO()
    _Writer(data).dump(value)
    # An edit could move a line that Dynamo never saw without changing the key.
    if not strays:
        vars(compiled).setdefault(_ATTACHED, {})[name] = data.getvalue()


def on_load(name: str, listener: Callable[[Any, Any], None]) -> None:
    """Calls `listener` with each graph that comes from the cache, and what was attached to it."""
    from torch._inductor.output_code import CompiledFxGraph

    def load(compiled: Any, *_: Any, **__: Any) -> None:
        lines = list(_current_numbers())

        class _Reader(pickle.Unpickler):
            def persistent_load(self, number: int) -> _SourceLine:
                return lines[number]

        listener(compiled, _Reader(io.BytesIO(vars(compiled)[_ATTACHED][name])).load())

    try:
        _install()
        listeners.after(CompiledFxGraph, "after_deserialization", load)
    except (AttributeError, ImportError):
        _say_once(f"PyTorch's graph caches are off, since a hook failed:\n{traceback.format_exc()}")
        torch._inductor.config.fx_graph_cache = False
        torch._functorch.config.enable_autograd_cache = False
    _expected.add(name)
    # The files are read now, so that an edit during the run does not pass for the running code.
    _own_code()


@functools.cache
def _install() -> None:
    from torch._dynamo.output_graph import OutputGraph
    from torch._inductor import codecache, config

    # No other machine could use our entries.
    config.fx_graph_remote_cache = False
    torch._functorch.config.enable_remote_autograd_cache = False
    # AOTAutograd's key is a subclass of this one, so both are extended.
    describe: Callable[..., None] = codecache.FxGraphHashDetails.__init__
    save: Callable[..., None] = codecache.FxGraphCache._save_graph
    bypass = codecache.BypassFxGraphCache

    def describe_with_sources(details: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
        describe(details, gm, *args, **kwargs)
        if gm is not None:
            try:
                details.compiletui = _key(gm)
            except Exception as error:
                _say_once(f"PyTorch's graph caches are not used: {error}")
                raise bypass(str(error)) from error

    def save_if_whole(key: str, compiled: Any, *args: Any, **kwargs: Any) -> None:
        if _expected <= vars(compiled).get(_ATTACHED, {}).keys():
            save(key, compiled, *args, **kwargs)

    listeners.before(OutputGraph, "call_user_compiler", _number_lines)
    codecache.FxGraphHashDetails.__init__ = describe_with_sources  # type: ignore[method-assign,assignment]
    codecache.FxGraphCache._save_graph = staticmethod(save_if_whole)  # type: ignore[method-assign,assignment]


def _number_lines(_: Any, module: fx.GraphModule, *__: Any, **___: Any) -> None:
    lines = dict.fromkeys(filter(None, map(graph_nodes.source_line, _nodes(module))))
    _line_numbers[torch._guards.CompileContext.get()] = {line: n for n, line in enumerate(lines)}


def _current_numbers() -> dict[_SourceLine, int]:
    """A backward graph is compiled later than its forward graph, but in the same context."""
    context = torch._guards.CompileContext.try_get()
    if context is None or context not in _line_numbers:
        raise LookupError("the graph does not come from Dynamo")
    return _line_numbers[context]


def _key(module: fx.GraphModule) -> str:
    """A digest of all that our attachments depend on, and that PyTorch's own key leaves out."""
    numbers, code = _current_numbers(), _own_code()
    for file, text in code.items():
        if _CHANGES_THE_COMPILER.search(text):
            raise LookupError(f"{file} {MAY_CHANGE_INDUCTOR}")
    parts: list[object] = [installation(), sorted(_expected)]
    if any(map(_TRACED_AFTER_DYNAMO.search, code.values())):
        parts.append(sorted(code.items()))
    if torch._inductor.config.triton.cudagraphs:
        # Inductor saves its reason for skipping CUDA graphs as text, with the lines in it.
        parts.append(list(numbers))
    for node in _nodes(module):
        line = graph_nodes.source_line(node)
        parts.append((line and numbers.get(line, line), graph_nodes.identity(node)))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    for inner in module.modules():
        if isinstance(inner, fx.GraphModule):
            yield from inner.graph.nodes


def _own_code() -> dict[str, str]:
    return {file: _text_when_first_seen(file) for file in sources.own_files()}


_text_when_first_seen = functools.cache(sources.read_text)


@functools.cache
def installation() -> list[object]:
    """Our hooks, which decide what is attached, and when any package was last installed."""
    hooks = [*sorted(Path(__file__).parent.glob("*.py")), Path(sources.__file__)]
    folders = filter(os.path.isdir, [*site.getsitepackages(), site.getusersitepackages()])
    code = hashlib.sha256(b"".join(file.read_bytes() for file in hooks)).hexdigest()
    return [code, *map(os.path.getmtime, folders)]


@functools.cache
def _say_once(message: str) -> None:
    """A script's standard output is its own."""
    print(message, file=sys.stderr)
