"""Noticing that a script has changed weights of which its backend keeps a copy."""

from collections.abc import Iterable

from torch import nn

from compiletui.profiling.capture.hooks.tensors import parameter_table, version
from compiletui.profiling.capture.model import storages
from compiletui.profiling.capture.targets.script.steps.finder import name_of


class FrozenWeights:
    """The parameters of some models, as they were when a backend had just frozen them."""

    def __init__(self, models: Iterable[nn.Module]) -> None:
        self._owners = [
            (module, path or name_of(model), _stamps(module))
            for model in models
            for path, module in model.named_modules()
            if parameter_table(module)
        ]

    def changed(self) -> str | None:
        """The name of one that has since been written to or replaced. It reads no values.

        So it misses a write through `.data`, and None does not prove that nothing has changed.
        """
        for module, path, before in self._owners:
            for name, stamp in _stamps(module).items():
                if stamp != before.get(name):
                    return f"{path}.{name}"
        return None


def _stamps(module: nn.Module) -> dict[str, tuple[int, int]]:
    stamps = {}
    for name, weight in parameter_table(module).items():
        if weight is not None and storages.is_plain(weight):
            changes = 0 if weight.is_inference() else version(weight)
            stamps[name] = weight.data_ptr(), changes
    return stamps
