"""The kinds of graph break and of recompile. Each has its own advice and its own cures."""

from enum import StrEnum


class CompileCause(StrEnum):
    """Why Dynamo broke a graph, or what changed so that it compiled one again."""

    BRANCH = "branch"
    """An `if` on a tensor's value, also one that is read with `.item()` in the condition."""
    LOOP = "loop"
    """A `while` on a tensor's value."""
    ASSERTION = "assertion"
    """An `assert` on a tensor's value, or an `if` that only raises."""
    SCALAR_READ = "scalar-read"
    OUTPUT_SHAPE = "output-shape"
    """An operator whose output's shape depends on the data, such as `x[mask]`."""
    LOGGING = "logging"
    DEEPCOPY = "deepcopy"
    DISABLED = "disabled"
    """A call of a function under `torch.compiler.disable`."""
    EXPLICIT = "explicit"
    """A call of `graph_break()`, or a break that torch's optimizers make on purpose."""
    SPARSE = "sparse"
    RECURRENT = "recurrent"

    SIZE = "size"
    SIZE_RANGE = "size-range"
    PARAMETER_SHAPE = "parameter-shape"
    DTYPE = "dtype"
    STRIDE = "stride"
    RANK = "rank"
    MODE = "mode"
    """The mode of autograd, autocast or `train()`."""
    MODULE = "module"
    LENGTH = "length"
    NUMBER = "number"
    """A Python number, in an argument, a global or an attribute."""
    HYPERPARAMETER = "hyperparameter"
    """A number in an optimizer's `param_groups`."""

    OTHER = "other"
