"""Module calls that only lead to the model's call, so that the watcher must look inside them.

Replaying such a call would not run what the script ran. Lightning, for one, points a module's
`forward` at `training_step` for a single call, and then calls DDP.
"""

from dataclasses import dataclass
from typing import Any

from torch import nn

from compiletui.profiling.capture.hooks.watching import replicas

_ENGINES = {"DeepSpeedEngine"}
"""Their `forward` keeps the books of the training loop, and then calls the model."""


@dataclass
class OpenCall:
    """A module's call that has begun and not ended."""

    module: nn.Module
    forward: Any
    """The `forward` that was set on this one module when the call began, if any."""
    is_in_model: bool


class Wrappers:
    """Tells such calls from a model's. It learns of a redirection by seeing it undone."""

    def __init__(self) -> None:
        self._usual_forwards: dict[int, tuple[nn.Module, Any]] = {}

    def begin(self, module: nn.Module, around: list[OpenCall]) -> OpenCall:
        """`around` are the calls that it is inside. They may now turn out to be no model's."""
        if around and around[-1].forward not in (None, _own_forward(around[-1].module)):
            self._note_redirection(around)
        caller_is_in_model = bool(around) and around[-1].is_in_model
        is_in_model = caller_is_in_model or not self._only_leads_to_the_model(module)
        return OpenCall(module, _own_forward(module), is_in_model)

    def is_redirected(self, module: object) -> bool:
        known = self._usual_forwards.get(id(module))
        return known is not None and _own_forward(known[0]) != known[1]

    def _note_redirection(self, around: list[OpenCall]) -> None:
        """It counts for the outermost model, which may be inside one wrapper such as DDP."""
        module = around[-1].module
        outer = [call.module for call in around[:-1] if call.is_in_model]
        if all(module in each.children() for each in outer):
            self._usual_forwards[id(module)] = module, _own_forward(module)
            for call in around:
                call.is_in_model = False

    def _only_leads_to_the_model(self, module: nn.Module) -> bool:
        is_engine = any(kind.__name__ in _ENGINES for kind in type(module).__mro__)
        if is_engine or replicas.is_replica(module):
            return True
        return any(map(self.is_redirected, (module, *module.children())))


def _own_forward(module: nn.Module) -> Any:
    return vars(module).get("forward")
