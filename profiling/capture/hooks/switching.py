"""Functions that run compiled or not, as one process-wide switch says.

Every function that the user's code compiles is put behind the switch, and so is every module that
a backend compiles in place. `torch.compiler.set_stance` will not do: it cannot tell the user's
compile calls from ours, and it also stops those on which `torch.cond` and `flex_attention` rely.

Importing this module does not import Dynamo. Checked on torch 2.11 to 2.14.
"""

import contextlib
import functools
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, cast

import torch
from torch import nn

Function = Callable[..., Any]

_TORCH = Path(torch.__file__).parent
_CAPTURE = Path(__file__).parents[1]
_PASS_THE_CALL_ON = {
    _TORCH / name
    for name in (
        "__init__.py",
        "compiler/__init__.py",
        "nn/modules/module.py",
        "_dynamo/eval_frame.py",
    )
}


class Position:
    """A position of the switch. A function runs uncompiled in any for which it has no version."""


@dataclass(frozen=True)
class OwnCompile:
    """A compile call in the user's code, or in a library that it uses."""

    file: str
    line: int
    cuda_graphs: bool
    autotunes: bool


@dataclass(frozen=True)
class CallListener:
    """Hears of calls through the switch. Dynamo must be disabled in both its functions."""

    nesting: Any
    """While its `calls` is not zero, calls are passed over at almost no cost."""
    begins: Callable[[Function, tuple[Any, ...], dict[str, Any]], bool]
    """Returns whether `ends` is to follow."""
    ends: Callable[[Any], None]
    """It gets the result, or None if the call raised."""


OFF = Position()
"""The position in which nothing is compiled, and in which the switch starts."""
AS_WRITTEN = Position()
"""The position in which the user's own compile calls take effect."""


class _Switch:
    position = OFF
    listener: CallListener | None = None
    intercepting = False
    compiling_ours = False
    ran: dict[OwnCompile, "_Versions"] = {}  # noqa: RUF012 - there is one switch in a process


class _CopiedAsNone(functools.partial[Any]):
    def __reduce__(self) -> Any:
        return type(None), ()


class _Versions(dict[Position, Function]):
    """What one function runs in each position. It is filled in at the first call in each."""

    def __init__(self, choose: Callable[[Position], Function]) -> None:
        self._choose = choose

    def __missing__(self, position: Position) -> Function:
        return self.setdefault(position, self._choose(position))


def turn_to(position: Position) -> None:
    _Switch.position = position


def listen(listener: CallListener | None) -> None:
    _Switch.listener = listener


def intercept() -> None:
    """Puts every later compile call behind the switch. Call it before the user's code runs."""
    if "torch._dynamo.eval_frame" in sys.modules:
        _hook_dynamo()
        return
    real = torch.compile

    @functools.wraps(real)
    def first_compile(*args: Any, **kwargs: Any) -> Any:
        if torch.compile is first_compile:
            torch.compile = real
        _hook_dynamo()
        return real(*args, **kwargs)

    torch.compile = first_compile


def own_compiles() -> list[OwnCompile]:
    """The user's compile calls whose results have been called, in any position of the switch."""
    return list(_Switch.ran)


def own_compile_behind(compiled: Any) -> OwnCompile | None:
    """The compile call that returned this function or wrapper, if it was the user's."""
    function = compiled.forward if isinstance(compiled, nn.Module) else compiled
    return getattr(function, "compiletui_own", None)


def forget_own_compiles() -> None:
    """Starts `own_compiles` afresh."""
    for versions in _Switch.ran.values():
        versions.pop(_Switch.position, None)
    _Switch.ran.clear()


def release_own_compiles() -> None:
    """Stops `own_compiles` from keeping them alive. It will not list these again."""
    _Switch.ran.clear()


def ran_unfused_flex_attention() -> bool:
    """Whether `flex_attention` has been called outside any compiled code."""
    flex = sys.modules.get("torch.nn.attention.flex_attention")
    return "flex_attention_performance" in getattr(flex, "_WARNINGS_SHOWN", ())


def compile_ours(function: Any, **arguments: Any) -> Function:
    """`torch.compile`, for a backend's own use. The result is not behind the switch."""
    _Switch.compiling_ours = True
    try:
        compiled: Function = torch.compile(function, **arguments)
    finally:
        _Switch.compiling_ours = False
    return compiled


def behind_skipped_frame(function: Function) -> Function:
    """Compiling this compiles the frames that `function` runs, each by itself.

    `torch.compile(function)` would trace into the wrappers of an optimizer's step, and report the
    one that watches a live script as a graph break of the user's.
    """
    from torch._dynamo.eval_frame import skip_code

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    skip_code(call.__code__)
    return call


def with_version(function: Function, position: Position, compiled: Function) -> Function:
    """A function that runs `compiled` in this position, and `function` in the others."""
    if not hasattr(function, "compiletui_versions") or inspect.ismethod(function):
        function = _switched(function, lambda _, plain=function: plain)  # type: ignore[misc]
    vars(function)["compiletui_versions"][position] = compiled
    return function


def without_versions(function: Function) -> Function:
    """What `function` runs while the switch is off, whatever other versions it has been given."""
    versions = vars(function).get("compiletui_versions")
    return function if versions is None or inspect.ismethod(function) else versions[OFF]


def compile_in_place(
    module: nn.Module, position: Position, compiler: Callable[[Function], Function]
) -> None:
    """What `module.compile()` does, for one position only. Copies and pickles leave it behind."""
    call: Function = module._call_impl
    if is_built_in(module):
        from torch._dynamo.external_utils import wrap_inline

        call = wrap_inline(call)
    current = module._compiled_call_impl or module._call_impl
    set_call(module, with_version(current, position, compiler(call)))


def set_call(module: nn.Module, call: Function) -> None:
    """Makes calls of this one module run `call`. Copies and pickles leave it behind."""
    if copies_compiled_call(module):
        call = functools.update_wrapper(_CopiedAsNone(call), call)
    module._compiled_call_impl = call


def copies_compiled_call(module: nn.Module) -> bool:
    """Whether a copy of the module might get its compiled call, and so run the original's weights.

    `Module.__getstate__` drops that call. RNNs, parametrized modules, DDP and Lightning's modules
    are among those that do not go through it.
    """
    kind = type(module)
    ways = ("__getstate__", "__reduce__", "__reduce_ex__", "__deepcopy__")
    return any(getattr(kind, way, None) is not getattr(nn.Module, way, None) for way in ways)


def is_built_in(module: nn.Module) -> bool:
    """Whether its `forward` is torch's own. Dynamo starts no graph there, but inlines it."""
    code = getattr(module.forward, "__code__", None)
    return code is not None and Path(code.co_filename).is_relative_to(_TORCH)


def _switched(plain: Function, choose: Callable[[Position], Function]) -> Function:
    from torch._dynamo.eval_frame import skip_code

    versions = _Versions(choose)

    @functools.wraps(plain)
    def switch(*args: Any, **kwargs: Any) -> Any:
        listener = _Switch.listener
        if not listener or listener.nesting.calls or not listener.begins(itself(), args, kwargs):
            return versions[_Switch.position](*args, **kwargs)
        result = None
        try:
            result = versions[_Switch.position](*args, **kwargs)
        finally:
            listener.ends(result)
        return result

    # With no cycle, a compiled model is freed as soon as the script drops it.
    itself: Any = weakref.ref(switch)
    # Dynamo must never compile the switch itself: it traces, or compiles, what is behind it.
    for function in (switch, _Versions.__missing__, choose):
        skip_code(cast(FunctionType, function).__code__)
    vars(switch).update(
        compiletui_versions=versions,
        _torchdynamo_inline=plain,
        _torchdynamo_orig_callable=plain,
        _torchdynamo_wrapper_id=id(switch),
    )
    return switch


def _hook_dynamo() -> None:
    """Every way of compiling ends in this call, with a function: a module's `__call__`, say."""
    from torch._dynamo.eval_frame import OptimizeContext

    if _Switch.intercepting:
        return
    _Switch.intercepting = True
    real = OptimizeContext.__call__

    def call(context: Any, target: Any) -> Any:
        compiled = real(context, target)
        if _Switch.compiling_ours or not inspect.isfunction(compiled):
            return compiled
        caller = _caller()
        return _own_compile(context, compiled, *caller) if caller else compiled

    OptimizeContext.__call__ = call  # type: ignore[method-assign,assignment]


def _caller() -> tuple[str, int] | None:
    """The line that asked to compile, or None if torch did so for its own purposes."""
    wrappers = set(_wrappers_of_compile())
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code in wrappers:
            continue
        path = Path(frame.f_code.co_filename)
        if path not in _PASS_THE_CALL_ON and not path.is_relative_to(_CAPTURE):
            return None if path.is_relative_to(_TORCH) else (str(path), line)
    return None


def _wrappers_of_compile() -> Iterator[CodeType]:
    """Libraries such as Lightning replace `torch.compile` with a function that calls it."""
    function: Any = torch.compile
    while inspect.isfunction(function):
        yield function.__code__
        function = getattr(function, "__wrapped__", None)


def _own_compile(context: Any, compiled: Any, file: str, line: int) -> Function:
    plain, options = compiled._torchdynamo_orig_callable, _inductor_options(context)
    autotunes = any(value for name, value in options.items() if "tun" in name)
    own = OwnCompile(file, line, bool(options.get("triton.cudagraphs")), autotunes)

    def choose(position: Position) -> Any:
        _Switch.ran[own] = vars(reference())["compiletui_versions"]
        return compiled if position is AS_WRITTEN else plain

    switch = _switched(plain, choose)
    reference = weakref.ref(switch)
    vars(switch).update(vars(compiled) | vars(switch), compiletui_own=own)
    return switch


def _inductor_options(context: Any) -> dict[str, Any]:
    """The options of a call that uses Inductor, its mode's included. Others have none."""
    with contextlib.suppress(AttributeError, ImportError):
        from torch._dynamo.eval_frame import innermost_backend

        backend = innermost_backend(context.callback)
        if isinstance(backend, torch._TorchCompileInductorWrapper):
            return dict(backend.config)
    return {}
