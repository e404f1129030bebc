"""What a graph break leaves uncompiled, and the advice that fits its line."""

from compiletui.profiling.analysis.findings.wording import libraries
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent, UncompiledCode

_MOST_NAMES = 3
_SETTINGS = {
    CompileCause.SCALAR_READ: "set torch._dynamo.config.capture_scalar_outputs = True",
    CompileCause.OUTPUT_SHAPE: "set torch._dynamo.config.capture_dynamic_output_shape_ops = True",
    CompileCause.LOGGING: "add the function to torch._dynamo.config.ignore_logging_functions",
}
_EDITS = {
    CompileCause.BRANCH: (
        "Keep the value in a tensor: torch.where or torch.cond can replace the branch"
    ),
    CompileCause.LOOP: "Loop a fixed number of times, with `for`, or compile only the loop's body",
    CompileCause.ASSERTION: (
        "Check with torch._assert_async(condition), which stays in the graph, or check outside "
        "the compiled function"
    ),
    CompileCause.SCALAR_READ: "Keep the tensor, and read it after the compiled function returns",
    CompileCause.OUTPUT_SHAPE: "Use a mask of fixed shape",
    CompileCause.LOGGING: "Move the printing out of the compiled function",
    CompileCause.DEEPCOPY: "Copy a tensor with .clone(), or copy outside the compiled function",
    CompileCause.EXPLICIT: "Remove the call of graph_break(), unless it is there for a reason",
}
_WHEREVER_IT_IS = {
    CompileCause.DISABLED: "What this line calls is left uncompiled, by +skip or by its author.",
    CompileCause.SPARSE: "Dynamo captures no sparse tensor. Compile only code that never sees one.",
    CompileCause.RECURRENT: "Leave the recurrent layer eager, and compile the modules around it.",
}


def message(event: CompileEvent) -> str:
    reason = event.reason.rstrip(".")
    sentences = [f"Dynamo stops capturing here: {reason}."]
    if event.hidden:
        sentences = [f"Dynamo will stop here too, once it gets this far: {reason}."]
    library, own = libraries.library_of(event), event.own_frame
    if library and own:
        call = file_and_line(own.location)
        sentences.append(f"It is in {library}'s {event.stack[-1].function}, reached from {call}.")
    if event.uncompiled:
        sentences.append(f"Because of this line, {runs_uncompiled(event.uncompiled)}.")
    elif event.gave_up:
        sentences.append("The function around it runs uncompiled.")
    return " ".join(sentences)


def advice(event: CompileEvent) -> str:
    cause = event.cause or CompileCause.OTHER
    fitting = libraries.way_around(event) or _WHEREVER_IT_IS.get(cause)
    if fitting:
        return fitting
    library, setting = libraries.library_of(event), _SETTINGS.get(cause)
    if library and setting:
        return f"The line is {library}'s, so only a setting can help: {setting}."
    if library:
        return (
            f"You cannot mend this from your own code, since it is inside {library}. If it costs "
            "much, compile only the modules that do not hold it."
        )
    if setting:
        return f"{_EDITS[cause]}, or {setting}."
    if cause in _EDITS:
        return f"{_EDITS[cause]}."
    hint = f" PyTorch's hint: {event.hint}" if event.hint else ""
    return f"Rewrite the line or move it out of the compiled function.{hint}"


def runs_uncompiled(functions: tuple[UncompiledCode, ...]) -> str:
    """Such as "Net.forward runs uncompiled"."""
    verb = "runs" if len(functions) == 1 else "run"
    return f"{function_names(functions)} {verb} uncompiled"


def function_names(functions: tuple[UncompiledCode, ...]) -> str:
    names = [
        each.function if each.is_whole else f"{each.function} from line {each.first_line}"
        for each in functions
    ]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} more functions"]
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} and {names[-1]}"
