"""Compiling the parts of a program that a backend's options choose."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from types import MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from compiletui.errors import UsageError
from compiletui.profiling.backends import BackendSpec, ScopeName
from compiletui.profiling.capture.hooks import settings, switching
from compiletui.profiling.capture.scopes import selection
from compiletui.profiling.capture.scopes.program import Member, Program
from compiletui.profiling.capture.scopes.references import FunctionReference
from compiletui.profiling.capture.scopes.variant import (
    Change,
    StepCountersOnDevice,
    Variant,
    assigned,
    shadowed,
)
from compiletui.profiling.records.compilation import FunctionPlace, ModuleGroup, Scope

_LIMITS = ("dynamo.recompile_limit", "dynamo.accumulated_recompile_limit")


def place(
    variant: Variant,
    choice: BackendSpec,
    scopes: tuple[str, ...],
    program: Program,
    arguments: Mapping[str, Any],
    torch_settings: Mapping[str, Any],
) -> None:
    """Makes `variant` apply `torch.compile(..., **arguments)` to those scopes.

    For the scope `whole` the caller compiles its own callable, and this does the rest.
    """
    modules, functions = _targets(scopes, program)
    skipped = selection.named(program, "skip", choice.skips)
    inside_skipped = {inner for module in skipped for inner in module.modules()}
    modules = [module for module in modules if module not in inside_skipped]
    if not (modules or functions or ScopeName.WHOLE in scopes):
        raise UsageError(f"{choice} skips all that its scope would compile")
    if choice.compiles_optimizer and not program.optimizers:
        raise UsageError("optimizer=true needs an optimizer: add --train -p optimizer=adamw")

    def compiler(function: switching.Function) -> switching.Function:
        return switching.compile_ours(function, **arguments)

    for module in modules:
        switching.compile_in_place(module, variant.position, compiler)

    def behind_the_switch(function: switching.Function) -> switching.Function:
        """There the check hears of its calls, and can replay them on both sides."""
        return switching.with_version(function, variant.position, compiler(function))

    variant.changes += [reference.replaced(behind_the_switch) for reference in functions]
    variant.changes += map(skipping, skipped)
    if choice.compiles_optimizer:
        for optimizer in program.optimizers:
            _compile_step(optimizer, variant, arguments)
    for name, value in (_limits(len(modules)) | dict(torch_settings)).items():
        variant.changes.append(functools.partial(assigned, *settings.owner_and_name(name), value))
    variant.scope = Scope(
        modules=_groups(program, modules),
        skipped=_groups(program, skipped),
        functions=tuple(_function_place(program, reference) for reference in functions),
    )


def _compile_step(
    optimizer: torch.optim.Optimizer, variant: Variant, arguments: Mapping[str, Any]
) -> None:
    step = switching.behind_skipped_frame(switching.without_versions(optimizer.step))
    # An optimizer's step breaks the graph on purpose.
    compiled = switching.compile_ours(step, **{**arguments, "fullgraph": False})
    vars(optimizer)["step"] = switching.with_version(optimizer.step, variant.position, compiled)
    variant.changes.append(StepCountersOnDevice(optimizer))


def _targets(
    scopes: tuple[str, ...], program: Program
) -> tuple[list[nn.Module], list[FunctionReference]]:
    modules: list[nn.Module] = []
    functions: list[FunctionReference] = []
    for scope in scopes:
        if scope == ScopeName.MODEL:
            modules += program.outermost_called()
            if not modules:
                raise UsageError("scope=model found no module that the step calls; use scope=whole")
        elif scope == ScopeName.BLOCKS:
            modules += selection.blocks(program)
        elif scope == ScopeName.BLOCKS_AND_LOSS:
            blocks = selection.blocks(program)
            loss_modules, loss_functions = _losses(program, blocks)
            modules += blocks + loss_modules
            functions += loss_functions
        elif scope != ScopeName.WHOLE:
            modules += selection.named(program, "scope", [scope])
    return list(dict.fromkeys(modules)), functions


def _losses(
    program: Program, blocks: list[nn.Module]
) -> tuple[list[nn.Module], list[FunctionReference]]:
    losses = program.survey.losses(set(blocks)) if program.survey else []
    modules = [loss for loss in losses if isinstance(loss, nn.Module) and loss in program.members]
    functions = [loss for loss in losses if isinstance(loss, FunctionReference)]
    if not (modules or functions):
        raise UsageError(
            "scope=blocks-and-loss found no function or module that computes a loss "
            "apart from the blocks; move the loss into one, or use scope=blocks"
        )
    return modules, functions


def _limits(modules: int) -> dict[str, int]:
    """Gives each module as many recompiles as Dynamo allows one function.

    Modules of one class share their code, and so its limit of 8. Blocks that differ, as in the
    layer number by which they index a KV cache, would otherwise run eagerly from the ninth on.
    """
    if modules < 2:
        return {}
    each, total = (getattr(*settings.owner_and_name(name)) for name in _LIMITS)
    return dict(zip(_LIMITS, (each * modules, max(total, each * modules)), strict=True))


def skipping(module: nn.Module) -> Change:
    """The change that leaves a module uncompiled."""
    return functools.partial(shadowed, module, "forward", _disabled(module))


def _disabled(module: nn.Module) -> Any:
    """The module's `forward`, kept from Dynamo. As a method it follows a copy of the module."""
    forward = module.forward
    if isinstance(forward, MethodType):
        return MethodType(torch.compiler.disable(forward.__func__), forward.__self__)
    return torch.compiler.disable(forward)


def _groups(program: Program, modules: Iterable[nn.Module]) -> tuple[ModuleGroup, ...]:
    def key(member: Member) -> tuple[str, str]:
        return member.root, type(member.module).__name__

    class_sizes = Counter(map(key, program.members.values()))
    grouped = defaultdict(list)
    for module in modules:
        grouped[key(program.members[module])].append(program.members[module])
    return tuple(
        ModuleGroup(
            root=root,
            class_name=class_name,
            paths=tuple(member.path for member in members),
            whole_class=len(members) == class_sizes[root, class_name],
            built_in=switching.is_built_in(members[0].module),
            copies_compiled_call=any(switching.copies_compiled_call(m.module) for m in members),
        )
        for (root, class_name), members in grouped.items()
    )


def _function_place(program: Program, reference: FunctionReference) -> FunctionPlace:
    owner, name = reference.owner, reference.name
    if isinstance(owner, nn.Module) and owner in program.members:
        member = program.members[owner]
        return FunctionPlace(name, root=member.root, path=member.path)
    if isinstance(owner, ModuleType):
        # In the file that is being run, it is a plain variable.
        is_run = owner.__spec__ is None or owner.__name__ == "__main__"
        return FunctionPlace(name, imported=None if is_run else owner.__name__)
    return FunctionPlace(name, owner_class=None if owner is None else type(owner).__name__)
