"""Finding a script's compile calls that never run, although the module that they compiled does.

`torch.compile(model).generate(...)` is one: the wrapper hands out the original's method. So is
`model.forward(x)` after `model.compile()`, which compiles only `model(x)`.
"""

import weakref
from typing import Any

from torch import nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import live, switching
from compiletui.profiling.records.compilation import BypassedCompile


class Bypasses:
    """Is told of each compile call, and of each module's call while the step is searched for."""

    def __init__(self) -> None:
        self._compiled: list[tuple[weakref.ref[nn.Module], switching.OwnCompile, bool]] = []
        self._ran: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()

    def compiled(self, target: Any, result: Any) -> None:
        in_place = live.is_module_call(target)
        module = target.__self__ if in_place else target
        own = switching.own_compile_behind(result)
        if own and isinstance(module, nn.Module):
            self._compiled.append((weakref.ref(module), own, in_place))

    def called(self, module: nn.Module) -> None:
        if self._compiled:
            self._ran[id(module)] = module

    def found(self) -> tuple[BypassedCompile, ...]:
        found, used = [], switching.own_compiles()
        for reference, own, in_place in self._compiled:
            module = reference()
            if module is None or own in used:
                continue
            if any(id(part) in self._ran for part in module.modules()):
                found.append(BypassedCompile(sources.public_name(own.file), own.line, in_place))
        return tuple(dict.fromkeys(found))
