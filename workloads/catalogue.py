"""The workloads by name, importable without torch."""

from compiletui import spelling
from compiletui.errors import unknown_name
from compiletui.workloads import experiments, files, libraries, live
from compiletui.workloads.entry import Workload, count
from compiletui.workloads.parameters import Parameter

_BATCH = count("batch", 8, "Sequences in a batch", on_cpu=2)
_SEQ = count("seq", 512, "Tokens in a sequence", on_cpu=64)
_DIM = count("dim", 768, "Features of a token", on_cpu=128)
_HEADS = count("heads", 12, "Attention heads", on_cpu=4)
_VOCAB = count("vocab", 32768, "Size of the vocabulary", on_cpu=1024)
_LESSON = (
    count("batch", 256, "Rows in a batch", on_cpu=64),
    count("dim", 512, "Features of a row", on_cpu=128),
    Parameter("fixed", False, "Run the version without the mistake"),
)

CATALOGUE = {
    workload.name: workload
    for workload in (
        Workload(
            "pointwise",
            "(relu(a) * tanh(b) + cos(c + 2)) * d: seven kernels that fuse into one",
            "basic",
            "pointwise:chain",
            (count("n", 2**24, "Floats in each input", on_cpu=2**20),),
        ),
        Workload(
            "mlp",
            "A transformer's feed-forward layer: linear, GELU, linear",
            "basic",
            "layers:mlp",
            (_BATCH, _SEQ, _DIM),
        ),
        Workload(
            "attention",
            "Causal self-attention, written out or by scaled_dot_product_attention",
            "basic",
            "layers:attention",
            (
                _BATCH,
                _SEQ,
                _DIM,
                _HEADS,
                Parameter("sdpa", False, "Call scaled_dot_product_attention"),
            ),
        ),
        Workload(
            "rmsnorm",
            "RMSNorm as language models write it: a reduction and its pointwise neighbours",
            "basic",
            "layers:rmsnorm",
            (_BATCH, _SEQ, count("dim", 4096, _DIM.help, on_cpu=1024)),
        ),
        Workload(
            "cross-entropy",
            "Softmax with cross-entropy over a language model's logits",
            "basic",
            "layers:cross_entropy",
            (_BATCH, _SEQ, _VOCAB),
        ),
        experiments.TINY_MODULE,
        Workload(
            "gpt",
            "A GPT-style transformer that returns its loss",
            "models",
            "gpt:build",
            (_BATCH, _SEQ, _DIM, _HEADS, count("layers", 4, "Blocks", on_cpu=2), _VOCAB),
        ),
        Workload(
            "resnet18",
            "torchvision's ResNet-18, with random weights",
            "models",
            "vision:torchvision_model",
            (
                libraries.IMAGES,
                count("size", 224, "Height and width of an image"),
                libraries.INPUTS,
            ),
            {"name": "resnet18"},
        ),
        Workload(
            "graph-break",
            "A Python `if` on a tensor's value splits the graph; fixed uses torch.where",
            "lessons",
            "lessons:graph_break",
            _LESSON,
        ),
        Workload(
            "recompile",
            "Batches of different sizes fail a guard and compile again; fixed pads them",
            "lessons",
            "lessons:recompile",
            _LESSON,
        ),
        Workload(
            "host-sync",
            ".item() makes the host wait for the device; fixed keeps the value a tensor",
            "lessons",
            "lessons:host_sync",
            _LESSON,
        ),
        *experiments.CSE,
        *experiments.ADDITIONS,
        *experiments.FUSIONS,
    )
}


def find(name: str) -> Workload | None:
    """The workload called `name`, or None when `name` is a user's file or live objects."""
    workload = CATALOGUE.get(spelling.respell(name, CATALOGUE)) or libraries.find(name)
    if workload:
        return workload
    if files.is_file(name) or live.is_live(name):
        return None
    _, colon, model = name.partition(":")
    if colon:
        raise unknown_name("workload", name, (f"{lib}:{model}" for lib in libraries.LIBRARIES))
    raise unknown_name("workload", name, CATALOGUE)
