"""Finding the blocks that a model repeats, so that compiling one serves them all."""

from collections import defaultdict
from collections.abc import Mapping

from torch import nn

from compiletui.profiling.capture.hooks import switching


def by_model(models: Mapping[int, nn.Module]) -> dict[str, tuple[str, ...]]:
    found = {str(identity): _repeated(model) for identity, model in models.items()}
    return {identity: names for identity, names in found.items() if names}


def _repeated(model: nn.Module) -> tuple[str, ...]:
    """The outermost classes that a container holds several of, if all have weights of one shape."""
    by_class = defaultdict(list)
    for module in model.modules():
        by_class[type(module).__name__].append(module)
    found: dict[str, None] = {}
    waiting = [model]
    while waiting:
        parent = waiting.pop()
        names = [type(child).__name__ for child in parent.children()]
        is_list = isinstance(parent, nn.ModuleList | nn.Sequential | nn.ModuleDict)
        for name, child in zip(names, parent.children(), strict=True):
            if not is_list or names.count(name) < 2 or switching.is_built_in(child):
                waiting.append(child)
            elif name not in found and _are_alike(by_class[name]):
                found[name] = None
    return tuple(found)


def _are_alike(blocks: list[nn.Module]) -> bool:
    has_children = next(blocks[0].children(), None) is not None
    if not has_children or any(map(switching.copies_compiled_call, blocks)):
        return False
    return len({tuple(weight.shape for weight in block.parameters()) for block in blocks}) == 1
