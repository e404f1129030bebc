"""The modules and optimizers among which a scope chooses."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from compiletui.profiling.capture.hooks.tensors import uncompiled
from compiletui.profiling.capture.scopes.survey import Survey


@dataclass(frozen=True)
class Member:
    """A module, and where the user's code finds it."""

    module: nn.Module
    root: str
    """The name of the outermost module that holds it, or "" for the model itself."""
    path: str
    """Its path inside that root."""

    @property
    def name(self) -> str:
        """Its name in the `layers` view, and in a scope."""
        return f"{self.root}.{self.path}".strip(".")


@dataclass
class Program:
    """A workload or a live script, as far as choosing what to compile goes."""

    roots: Mapping[str, nn.Module]
    """The modules that no other holds, by name."""
    optimizers: Sequence[torch.optim.Optimizer] = ()
    survey: Survey | None = None
    """What one eager step called. Without it the roots count as called, and no loss is known."""
    members: dict[nn.Module, Member] = field(init=False)
    """Every module, parents first. The wrappers that `torch.compile` returns are left out."""

    def __post_init__(self) -> None:
        self.members = {}
        for name, root in self.roots.items():
            self._add(root, name, "")

    @classmethod
    def of(
        cls,
        roots: Iterable[nn.Module],
        optimizers: Sequence[torch.optim.Optimizer] = (),
        survey: Survey | None = None,
    ) -> "Program":
        """For a script, whose roots have no names of their own."""
        modules = list(dict.fromkeys(map(uncompiled, roots)))
        return cls(dict(zip(root_names(modules), modules, strict=True)), optimizers, survey)

    def outermost_called(self) -> list[nn.Module]:
        """For DDP this is the module inside, whose graphs Dynamo then splits at DDP's buckets."""
        called = self.survey.outermost if self.survey else self.roots.values()
        inner = (
            uncompiled(module.module) if isinstance(module, DistributedDataParallel) else module
            for module in map(uncompiled, called)
        )
        # A module that a step makes and throws away is no member, and cannot be compiled in place.
        return [module for module in dict.fromkeys(inner) if module in self.members]

    def _add(self, module: nn.Module, root: str, path: str) -> None:
        module = uncompiled(module)
        if module not in self.members:
            self.members[module] = Member(module, root, path)
            for name, child in module.named_children():
                self._add(child, root, f"{path}.{name}".lstrip("."))


def root_names(roots: Sequence[nn.Module]) -> list[str]:
    """The one with the most weights is "", and the others are `Critic`, `Critic#2` and so on."""
    main = max(roots, key=lambda root: sum(p.numel() for p in root.parameters()), default=None)
    names, counts = [], Counter[str]()
    for root in roots:
        name = "" if root is main else type(uncompiled(root)).__name__
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return names


def children(module: nn.Module) -> list[nn.Module]:
    return [uncompiled(child) for child in module.children()]
