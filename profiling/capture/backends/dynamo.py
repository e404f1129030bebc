"""The backends that go through `torch.compile`."""

import importlib
import importlib.util
import inspect
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from compiletui.errors import UsageError
from compiletui.profiling.backends import AS_WRITTEN, BackendSpec, ScopeName
from compiletui.profiling.capture import sources
from compiletui.profiling.capture.backends import tensorrt, tvm
from compiletui.profiling.capture.backends.compiled import Compiled
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.hooks import inductor, settings, switching
from compiletui.profiling.capture.hooks.tensors import uncompiled
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes import placement
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.scopes.survey import Survey
from compiletui.profiling.capture.scopes.variant import Variant
from compiletui.profiling.records.notice import Notice
from compiletui.workloads import files, loader
from compiletui.workloads.parameters import Value, spell

_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


def registered() -> list[str]:
    return torch.compiler.list_backends()


def torch_options() -> tuple[str, ...]:
    """The names of Inductor's options, and of the `dynamo.` and `functorch.` settings."""
    return (*inductor.default_options(), *settings.current())


def obstacle(choice: BackendSpec, device_type: str) -> UnavailableError | None:
    backend = choice.backend.dynamo
    if backend == "openxla":
        return UnavailableError(
            "it runs on the XLA devices of torch_xla, and cells run on the CPU or CUDA"
        )
    if backend != "inductor":
        return None
    if device_type == "cpu":
        return _missing("C++", "CXX", "g++")
    if importlib.util.find_spec("triton") is None:
        return UnavailableError("Inductor needs Triton on a GPU", "pip install triton")
    return _missing("C", "CC", "gcc")


def check_options(choice: BackendSpec) -> None:
    """Raises for an option that torch does not have, or a value of the wrong type."""
    if choice.torch_settings or choice.compiler_options:
        choice.require_known(torch_options())
        _torch_settings(choice)
        if choice.backend.dynamo == "inductor":
            _inductor_settings(choice)


def variant(choice: BackendSpec, program: Program, device: torch.device) -> Variant:
    """Compiles a live script's modules in place. Nothing changes until the variant is activated."""
    if choice.name == AS_WRITTEN:
        return Variant(switching.AS_WRITTEN)
    if not choice.backend.dynamo:
        raise UnavailableError(f"{choice.name} cannot compile a script's modules in place")
    if ScopeName.WHOLE in choice.scopes:
        raise UsageError("a script has no one callable to compile whole: use scope=model")
    return _place(choice, choice.scopes or (ScopeName.MODEL,), program, device)[0]


def apply(choice: BackendSpec, subject: BuiltWorkload) -> Compiled:
    function, scopes = subject.function, choice.scopes or (ScopeName.WHOLE,)
    if choice.name == AS_WRITTEN:
        placed = Variant(switching.AS_WRITTEN)
    else:
        program = _program(subject, scopes)
        placed, arguments = _place(choice, scopes, program, subject.device)
        own = uncompiled(function) if isinstance(function, nn.Module) else function
        if placed.scope and function is program.roots.get(""):
            placed.scope = replace(placed.scope, calls_model=True)
        if ScopeName.WHOLE in scopes:
            function = switching.compile_ours(own, **arguments)
    return Compiled(function, dynamo=True, variant=placed, cuda_graphs=uses_cuda_graphs(choice))


def own_compiles() -> tuple[str, ...]:
    """Where the code that has run so far was compiled by the user, each as `FILE:LINE`."""
    places = (f"{sources.public_name(own.file)}:{own.line}" for own in switching.own_compiles())
    return tuple(dict.fromkeys(places))


def baseline_notices() -> list[Notice]:
    """Warns when eager is a poor baseline for this code. Ask after an eager step."""
    if not switching.ran_unfused_flex_attention():
        return []
    message = (
        "without a compiler flex_attention builds the whole score matrix, so a speed-up over "
        "eager includes fusing it"
    )
    advice = f"; compare with {AS_WRITTEN} instead" if switching.own_compiles() else ""
    return [Notice("unfused-attention", message + advice)]


def uses_cuda_graphs(choice: BackendSpec) -> bool:
    """For `as-written`, this and `autotunes` are known once an eager step has run."""
    if choice.name == AS_WRITTEN:
        return any(own.cuda_graphs for own in switching.own_compiles())
    return choice.cuda_graphs


def autotunes(choice: BackendSpec) -> bool:
    if choice.name == AS_WRITTEN:
        return any(own.autotunes for own in switching.own_compiles())
    return choice.autotunes


def _place(
    choice: BackendSpec, scopes: tuple[str, ...], program: Program, device: torch.device
) -> tuple[Variant, dict[str, Any]]:
    """The variant, and the arguments that it gives to `torch.compile`."""
    placed, arguments = Variant(), _arguments(choice, device)
    if choice.name == "tensorrt":
        placed.added_options = tensorrt.precision_options(program.members)
        arguments["options"] = placed.added_options | arguments["options"]
        arguments["backend"] = tensorrt.backend(placed.notices)
    placement.place(placed, choice, scopes, program, arguments, _torch_settings(choice))
    return placed, arguments


def _program(subject: BuiltWorkload, scopes: tuple[str, ...]) -> Program:
    """The workload's modules and optimizer. Some scopes need to watch an eager step as well."""
    survey = None
    if {ScopeName.MODEL, ScopeName.BLOCKS_AND_LOSS} & set(scopes):
        eager = Step(subject, subject.function)
        with eager.grad_mode(), Survey() as survey:
            for call in subject.calls:
                eager.forward(call)
    inside = {child for module in subject.modules.values() for child in module.children()}
    roots = {name: module for name, module in subject.modules.items() if module not in inside}
    return Program(roots, [subject.optimizer] if subject.optimizer else [], survey)


def _arguments(choice: BackendSpec, device: torch.device) -> dict[str, Any]:
    """The arguments of `torch.compile` for this backend."""
    arguments: dict[str, Any] = choice.dynamo_options
    for package in choice.backend.packages:
        # Some register their backend only when they are imported.
        importlib.import_module(package)
    if choice.backend.dynamo == "inductor":
        return arguments | _inductor_arguments(choice)
    if choice.name == "tvm":
        tvm.require(device)
        if arguments.setdefault("dynamic", False):
            raise UsageError("tvm compiles for fixed shapes, so it cannot take dynamic=true")
        return arguments | {"backend": tvm.backend}
    return arguments | {"backend": _compiler(choice), "options": choice.compiler_options or None}


def _compiler(choice: BackendSpec) -> Any:
    if not files.is_file(choice.name):
        return choice.backend.dynamo
    function = loader.function_in_file(choice.name)
    options = {"options": None} if choice.compiler_options else {}
    try:
        inspect.signature(function).bind(None, None, **options)
    except TypeError:
        wanted = ", ".join(["graph_module", "example_inputs", *options])
        raise UsageError(f"{choice.name} must take ({wanted}) and return a callable") from None
    return function


def _inductor_arguments(choice: BackendSpec) -> dict[str, Any]:
    if choice.freezes:
        inductor.enable_freezing()
    mode, options = choice.backend.mode, _inductor_settings(choice)
    if mode and options:
        # torch.compile takes a mode or options, never both.
        return {"mode": None, "options": inductor.mode_options(mode) | options}
    return {"mode": mode, "options": options or None}


def _inductor_settings(choice: BackendSpec) -> dict[str, Value]:
    options = choice.compiler_options
    return _typed(options, inductor.default_options()) if options else {}


def _torch_settings(choice: BackendSpec) -> dict[str, Value]:
    options = choice.torch_settings
    return _typed(options, settings.current()) if options else {}


def _typed(options: dict[str, Value], defaults: Mapping[str, Any]) -> dict[str, Value]:
    """The options, each converted to the type of its default."""
    for name, value in options.items():
        kind = type(defaults.get(name))
        if kind is str:
            options[name] = spell(value)
        elif kind is float and type(value) is int:
            options[name] = float(value)
        elif kind in _KINDS and value is not None and type(value) is not kind:
            raise UsageError(f"{name} takes {_KINDS[kind]}, not {spell(value)!r}")
    return options


def _missing(language: str, variable: str, usual: str) -> UnavailableError | None:
    program = os.environ.get(variable, usual)
    if shutil.which(program):
        return None
    return UnavailableError(
        f"Inductor needs a {language} compiler, and {program} was not found",
        f"install {usual}, or set {variable}",
    )
