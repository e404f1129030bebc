"""The result of applying a backend to a workload or a script."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compiletui.profiling.capture.backends.step_graph import GraphedStep
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes.variant import EAGER, Variant
from compiletui.profiling.records.notice import Notice


@dataclass(frozen=True)
class Compiled:
    """A step as a backend runs it, and what is known of how it does."""

    function: Callable[..., Any] | None = None
    """None if the code's own callable is called, as when its modules are compiled in place."""
    dynamo: bool = False
    """Whether Dynamo captures it, and so has graphs, breaks and recompiles to report."""
    graph_nodes: Callable[[], int | None] = lambda: None
    """For other backends, returns the size of their graph. Call it after the first step."""
    warnings: tuple[Notice, ...] = ()
    """The ways in which it does less than the backend's name suggests."""
    variant: Variant = EAGER
    """It must be active whenever `function`, its backward pass or the optimizer runs."""
    cuda_graphs: bool = False
    captures_step: bool = False

    def step(self, subject: BuiltWorkload) -> Step:
        """The workload's step on this backend."""
        cuda_graphs = self.cuda_graphs and subject.device.type == "cuda"
        function = subject.function if self.function is None else self.function
        if self.captures_step:
            return GraphedStep(subject, function, self.variant)
        return Step(subject, function, cuda_graphs, self.variant)
