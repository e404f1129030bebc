"""The changes that are worth trying even when no finding suggests them.

Their gains are guesses that set the order. A finding that suggests the same change replaces the
guess with the time that it measured.
"""

from collections.abc import Iterator

from compiletui.profiling.backends import CATALOGUE, WHOLE_STEP, ScopeName
from compiletui.profiling.tuning.search import modules
from compiletui.profiling.tuning.search.facts import Move, TuningSubject
from compiletui.profiling.tuning.search.recipe import (
    AUTOCAST,
    AUTOTUNE,
    CHANNELS_LAST,
    COMPILED_OPTIMIZER,
    COMPILER,
    CUDA_GRAPHS,
    CUDNN_BENCHMARK,
    EAGER_RANDOM,
    FUSED_OPTIMIZER,
    MATMUL,
    SCOPE,
    STEP_GRAPH,
    Change,
    Recipe,
)

AS_WRITTEN_WHY = "the code has compile calls of its own"
_HAS_FUSED = ("sgd", "adam", "adamw")
_RECOMPUTE = "functorch.activation_memory_budget"


def of_scope(subject: TuningSubject) -> list[Move]:
    """The scopes that apply, in the order in which to start from them."""
    whole = Move({SCOPE: None}, 0.06, "it is what plain torch.compile does")
    if not modules.blocks(subject.classes):
        return [whole]
    why = "the model repeats a block, which then compiles only once"
    has_loss = subject.trains and subject.has_loss
    blocks = Move({SCOPE: ScopeName.BLOCKS.value}, 0.003 if has_loss else 0.1, why)
    with_loss = Move({SCOPE: ScopeName.BLOCKS_AND_LOSS.value}, 0.1, why)
    of_blocks = [with_loss, blocks] if has_loss else [blocks]
    kinds = modules.block_kinds(subject)
    if sum(map(len, kinds)) >= 2 * len(kinds):
        return [*of_blocks, whole]
    # Most blocks need a graph of their own, so they compile about as slowly as the whole model.
    why = "the model repeats a block, though in several shapes"
    return [whole, *(Move(move.change, move.gain / 10, why) for move in of_blocks)]


def without_compiler(subject: TuningSubject, base: Recipe) -> Iterator[Move]:
    """These need no compiler, and go with one too."""
    if subject.on_gpu and not subject.is_script:
        yield Move({STEP_GRAPH: WHOLE_STEP}, 0.025, "one CUDA graph removes all launch overhead")
    # cuDNN keeps its first choice for each shape, layout and type, and eager has made that one.
    has_own_convolutions = base[CHANNELS_LAST] or base[AUTOCAST]
    if subject.on_gpu and modules.convolves(subject.classes) and has_own_convolutions:
        yield Move({CUDNN_BENCHMARK: True}, 0.02, "cuDNN may find faster algorithms by timing them")
    if subject.optimizer in _HAS_FUSED and "optimizer" in subject.changeable:
        gain = 0.005 if subject.optimizer == "sgd" else 0.04
        yield Move(
            faster_optimizer(subject), gain, "a fused optimizer reads and writes each weight once"
        )
    if modules.convolves(subject.classes):
        yield Move({CHANNELS_LAST: True}, 0.05, "convolutions often run faster in channels_last")
    params = subject.params
    is_float32 = params["autocast"] == "off" and params["dtype"] in ("keep", "float32")
    if is_float32 and subject.on_gpu and not subject.uses_tf32:
        yield Move({MATMUL: "high"}, 0.15, "--allow permits TF32")
    # float16 has no advantage over bfloat16 in training, where it also needs loss scaling.
    skips_float16 = subject.trains and "bfloat16" in subject.goal.allow
    for dtype in ("bfloat16", "float16"):
        if is_float32 and not (dtype == "float16" and skips_float16):
            gain = 0.3 if subject.on_gpu else 0.05
            yield Move({AUTOCAST: dtype}, gain, f"--allow permits {dtype}")


def to_compile(subject: TuningSubject) -> Change:
    """To check Inductor's own random numbers takes a second compile, so eager's come first."""
    draws = subject.draws and subject.compiler == "inductor"
    return {COMPILER: subject.compiler, EAGER_RANDOM: draws or None}


def faster_optimizer(subject: TuningSubject) -> Change:
    """Fusing costs no compile time, and does not recompile when the learning rate changes."""
    if subject.optimizer in _HAS_FUSED and "optimizer" in subject.changeable:
        return {FUSED_OPTIMIZER: f"{subject.optimizer}-fused", COMPILED_OPTIMIZER: None}
    return {COMPILED_OPTIMIZER: True}


def of_compiler(subject: TuningSubject, base: Recipe, recompiles: int = 0) -> Iterator[Move]:
    if subject.optimizer and subject.optimizer != "sgd":
        gain = 0.004 if subject.optimizer in _HAS_FUSED else 0.03
        change: Change = {COMPILED_OPTIMIZER: True, FUSED_OPTIMIZER: None}
        yield Move(change, gain, "compiling the optimizer's step fuses its kernels")
    if recompiles:
        yield Move({"dynamic": True}, 0.01, f"{base.title} recompiled")
        # A workload's inputs are all known. A script may yet bring shapes without end.
        if not subject.is_script:
            why = f"{base.title} recompiled, which makes Dynamo turn to slower dynamic shapes"
            yield Move({"dynamic": False}, 0.05, why)
    if subject.compiler != "inductor":
        return
    if base[EAGER_RANDOM]:
        yield Move({EAGER_RANDOM: None}, 0.03, "Inductor can fuse random numbers of its own")
    if subject.on_gpu and not base[STEP_GRAPH]:
        why = "CUDA graphs remove launch overhead"
        yield Move({CUDA_GRAPHS: True}, 0.02, why)
        yield Move({CUDA_GRAPHS: True, SCOPE: None}, 0.03, why)
    if subject.params["mode"] == "inference":
        why = "freezing folds the weights into the graph"
        yield Move({"freezing": True}, 0.05 if modules.convolves(subject.classes) else 0.02, why)
    yield Move({AUTOTUNE: True}, 0.01, "autotuning may find faster matmuls and convolutions")
    if subject.on_gpu and not base[AUTOTUNE]:
        change = {AUTOTUNE: True, CUDA_GRAPHS: True, SCOPE: None}
        yield Move(change, 0.002, "it is torch.compile's max-autotune mode")


def to_save_memory(subject: TuningSubject, base: Recipe) -> Iterator[Move]:
    for graphs in (CUDA_GRAPHS, STEP_GRAPH):
        if base[graphs]:
            yield Move({graphs: None}, 0.2, "CUDA graphs keep a memory pool of their own")
    if subject.trains:
        # The smaller share follows only if the larger one has not been enough.
        share = 0.2 if base[_RECOMPUTE] else 0.5
        yield Move({_RECOMPUTE: share}, 0.2, "recomputing activations needs less memory")


def other_backends(subject: TuningSubject) -> Iterator[Move]:
    for name in subject.other_backends:
        backend = CATALOGUE.get(name)
        if subject.params["mode"] == "inference" or not (backend and backend.inference_only):
            yield Move({COMPILER: name}, 0.015, "it is installed")
