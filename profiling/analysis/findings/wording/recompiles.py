"""What changed so that Dynamo compiled again, in the user's terms, and what to do about it."""

import re

from compiletui.profiling.analysis.findings.wording import libraries
from compiletui.profiling.analysis.findings.wording.breaks import function_names
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent

_MEANINGS = {
    CompileCause.PARAMETER_SHAPE: ("the shape of {} changed", "a parameter"),
    CompileCause.SIZE: ("the size of {} changed", "a tensor"),
    CompileCause.SIZE_RANGE: ("the size of {} left the range that was compiled for", "a tensor"),
    CompileCause.DTYPE: ("the dtype of {} changed", "a tensor"),
    CompileCause.STRIDE: ("the memory layout of {} changed", "a tensor"),
    CompileCause.RANK: ("the number of dimensions of {} changed", "a tensor"),
    CompileCause.MODE: ("the mode of autograd, autocast or train() changed", ""),
    CompileCause.MODULE: ("another module has other layers", ""),
    CompileCause.LENGTH: ("the length of {} changed", "a container"),
    CompileCause.NUMBER: ("{} changed", "a Python number"),
    CompileCause.HYPERPARAMETER: ("{} changed", "a hyperparameter"),
    CompileCause.OTHER: ("{} changed", "something that the graph relies on"),
}
"""Each with what stands for the value if no variable holds it."""
_CARRIED_OVER = "___stack"
"""How Dynamo names a value that has no variable, and that it carries across a graph break."""
_ADVICE = {
    CompileCause.PARAMETER_SHAPE: (
        "Weights of different shapes each need a graph, even with dynamic=True. If they are many, "
        "set torch._dynamo.config.force_parameter_static_shapes = False, or raise "
        "torch._dynamo.config.recompile_limit."
    ),
    CompileCause.SIZE: "Compile for any size from the start, with dynamic=True or mark_dynamic.",
    CompileCause.SIZE_RANGE: (
        "Sizes left the range that was compiled for. Pad them to a few fixed ones."
    ),
    CompileCause.DTYPE: (
        "Each dtype needs a graph of its own. Under autocast, one block may get float32 and "
        "another a lower precision; compiling the module around them avoids that."
    ),
    CompileCause.STRIDE: "Pass the tensor in one memory layout, such as with .contiguous().",
    CompileCause.RANK: "Pass the tensor with the same number of dimensions in every call.",
    CompileCause.MODE: (
        "Each mode of autograd, autocast or train() needs a graph of its own, which compiles once."
    ),
    CompileCause.MODULE: (
        "Modules with different layers share this code. Each needs a graph, which compiles once."
    ),
    CompileCause.LENGTH: "Each length needs a graph of its own. Stack the items into one tensor.",
    CompileCause.NUMBER: (
        "Pass the changing number as a tensor, or keep it out of the function. If it is a position "
        "in a cache, write with index_copy_ and mask the rest, as a tensor cannot bound a slice."
    ),
    CompileCause.HYPERPARAMETER: "Keep the hyperparameter fixed, or do not compile the optimizer.",
    CompileCause.OTHER: "Keep what that guard tests the same, or out of the compiled function.",
}
_CYCLED = "OneCycleLR and CyclicLR change it in every step: give them cycle_momentum=False."
_HYPERPARAMETER_ADVICE = {
    "lr": "Give the optimizer its learning rate as a tensor, as in lr=torch.tensor(1e-3).",
    "betas": _CYCLED,
    "momentum": _CYCLED,
}
_OF_PYTHON_VALUES = (CompileCause.LENGTH, CompileCause.NUMBER, CompileCause.OTHER)
"""The advice for these is to edit the function, and not to call it in another way."""


def cause(event: CompileEvent) -> str:
    """In plain words, and then in Dynamo's, unless its names are none of the user's."""
    sentence, stand_in = _MEANINGS[event.cause or CompileCause.OTHER]
    meaning = sentence.format(_subject(event) or stand_in)
    if event.hit_limit:
        return meaning
    if _CARRIED_OVER in event.reason:
        return f"{meaning}, in the result of the call at which the graph breaks"
    return f"{meaning}: {event.reason}"


def limit(event: CompileEvent) -> str:
    """What follows from an event that hit the limit, as a sentence with no full stop."""
    functions = function_names(event.uncompiled) if event.uncompiled else "the function"
    of_limit = f" of {event.limit}" if event.limit else ""
    since = f"{functions} {'has' if len(event.uncompiled) < 2 else 'have'} run in eager since"
    return f"Dynamo hit the recompile limit{of_limit}, and for each new case {since}"


def advice(event: CompileEvent) -> str:
    library = libraries.library_of(event)
    if library and event.cause in _OF_PYTHON_VALUES:
        return (
            f"The value is {library}'s own, so you cannot mend this unless it comes from you. "
            "If a graph break made Dynamo compile this function by itself, mend that."
        )
    usual = _ADVICE[event.cause or CompileCause.OTHER]
    return _HYPERPARAMETER_ADVICE.get(_hyperparameter(event), usual)


def _subject(event: CompileEvent) -> str:
    if not event.changed:
        return ""
    if _hyperparameter(event):
        return f"the optimizer's `{_hyperparameter(event)}`"
    if event.cause is CompileCause.PARAMETER_SHAPE:
        return f"the parameter `{event.changed}`"
    if re.search(r"\.\w+$", event.changed):
        return f"the attribute `{event.changed}`"
    return f"`{event.changed}`"


def _hyperparameter(event: CompileEvent) -> str:
    found = re.search(r"param_groups\[\d+\]\['(\w+)'\]", event.changed)
    return found[1] if found and event.cause is CompileCause.HYPERPARAMETER else ""
