"""Breaks and recompiles inside a library, whose lines the user cannot edit."""

from compiletui.profiling.records.compilation import CompileEvent

_WAYS_AROUND = {
    ("torch/nn/modules/transformer.py", "_detect_is_causal_mask"): (
        "Say whether the mask is causal, so that torch need not read it: pass is_causal=True or "
        "False, which a decoder calls tgt_is_causal."
    ),
    ("transformers/modeling_utils.py", "loss_function"): (
        'Name the loss, so that transformers does not warn: set model.loss_type = "ForCausalLM", '
        "which is the one that it falls back to."
    ),
    ("transformers/integrations/moe.py", "forward"): (
        "Choose experts whose shapes do not depend on the routing: load the model with "
        'experts_implementation="grouped_mm" or "batched_mm".'
    ),
    ("transformers/modeling_rope_utils.py", "dynamic_frequency_update"): (
        "Dynamic RoPE reads the sequence's length. If no sequence is longer than the model's "
        'max_position_embeddings, the rope_type "default" gives the same results.'
    ),
}
"""By a file and a function on the way to the break."""


def way_around(event: CompileEvent) -> str | None:
    """The argument or setting with which the library does not come to this break."""
    for frame in reversed(event.stack):
        advice = _WAYS_AROUND.get((frame.file, frame.function.rpartition(".")[2]))
        if advice:
            return advice
    return None


def library_of(event: CompileEvent) -> str | None:
    """The installed package in which it happened. Those files are named from their package down."""
    files = [frame.file for frame in event.stack] or [event.file or ""]
    if event.stack and not event.stack[-1].own:
        # The standard library is only ever the last step, as in a call of `copy.deepcopy`.
        files = [f.file for f in event.stack if f.own or not f.file.startswith(("/", "<"))]
    package = files[-1].partition("/")[0] if files else ""
    if package == "compiletui" or not package.isidentifier():
        return None
    return package
