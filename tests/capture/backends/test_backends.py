import importlib.util
import re
from pathlib import Path

import pytest
import torch

from compiletui.errors import UsageError
from compiletui.profiling.backends import CATALOGUE, BackendSpec
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.failures import UnavailableError
from tests.capture.backends.in_process import build, compile_and_check, step

AWKWARD = Path(__file__).with_name("awkward.py")
TRAINING = ["dynamo-eager", "aot_eager", "aot-nop", "fx", "fx-cse", "torchscript", "tvm"]
INFERRING = ["torchscript-frozen", "onnxruntime"]
WITH_MODE = [*((b, "train") for b in TRAINING), *((b, "inference") for b in INFERRING)]
CPU = torch.device("cpu")


@pytest.mark.parametrize(("backend", "mode"), WITH_MODE)
@pytest.mark.parametrize("workload", ["closure", "batch_norm"])
def test_weights_and_buffers_are_shared_with_eager(workload, backend, mode, device):
    if (workload, backend) == ("batch_norm", "tvm"):
        mode = "forward"  # TVM has no backward convolution.
    compiled = compile_and_check(f"{AWKWARD}:{workload}", backend, device, mode=mode)
    assert compiled.dynamo or compiled.graph_nodes() > 0


@pytest.mark.parametrize(("backend", "mode"), [pair for pair in WITH_MODE if pair[0] != "tvm"])
def test_keyword_inputs_of_several_shapes_and_nested_outputs(backend, mode, device):
    compiled = compile_and_check(f"{AWKWARD}:nested", backend, device, mode=mode)
    call = build(f"{AWKWARD}:nested", device, mode=mode).calls[2]
    with torch.set_grad_enabled(mode == "train"):
        answer = compiled.function(**call.kwargs)
    assert (type(answer).__name__, answer.label) == ("Answer", "answer")
    assert answer.pair.high.shape == (3,)
    assert (type(answer.extras).__name__, answer.extras["all"][1]) == ("OrderedDict", None)


@pytest.mark.parametrize("backend", ["aot-nop", "fx", "torchscript"])
def test_autocast_reaches_a_backend_without_dynamo(backend, device):
    compile_and_check(f"{AWKWARD}:closure", backend, device, mode="train", autocast="bfloat16")


@pytest.mark.parametrize("backend", ["aot-nop", "fx", "torchscript", "tvm"])
@pytest.mark.parametrize("case", ["inplace", "out-strided", "transposed-both"])
def test_mutations_and_strides_are_kept(case, backend, device):
    compile_and_check(f"ops/{case}", backend, device, n=3)


def test_onnxruntime_gives_eagers_strides():
    compile_and_check("ops/transposed-both", "onnxruntime", n=3)


def test_scripting_leaves_eagers_modules_alone():
    built = build(f"{AWKWARD}:swapped_by_scripting")
    before = list(built.function.modules())
    compiled = dispatch.apply(BackendSpec("torchscript"), built)
    assert isinstance(compiled.function, torch.jit.ScriptModule)
    assert list(built.function.modules()) == before


@pytest.mark.parametrize(
    ("workload", "backend", "params", "reason"),
    [
        ("mlp", "torchscript-frozen", {"mode": "forward"}, "needs -p mode=inference"),
        ("mlp", "inductor+freezing=true", {"mode": "train"}, "needs -p mode=inference"),
        ("mlp", "onnxruntime", {"autocast": "bfloat16"}, "ONNX has no autocast"),
        ("ops/inplace", "onnxruntime", {"n": 2}, r"cannot change input\[0\] in place"),
        ("host-sync", "fx", {}, r"reads a tensor's value at lessons.py:\d+"),
        ("graph-break", "aot-nop", {}, r"reads a tensor's value at lessons.py:\d+"),
        (f"{AWKWARD}:loose_weight", "aot-nop", {"mode": "train"}, "weight is not one"),
        (f"{AWKWARD}:boxed", "fx", {}, "cannot be passed in a Box"),
    ],
)
def test_a_backend_says_what_it_cannot_do(workload, backend, params, reason):
    with pytest.raises(UnavailableError, match=reason):
        dispatch.apply(BackendSpec.parse(backend), build(workload, **params))


def test_a_backend_that_cannot_run_here_says_what_to_install(monkeypatch):
    find, gone = importlib.util.find_spec, ("tvm", "onnxruntime", "torch_tensorrt")
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n in gone else find(n))
    monkeypatch.setenv("CXX", "no-such-compiler")
    cpu, cuda = dispatch.availability("cpu"), dispatch.availability("cuda")
    assert list(cpu)[: len(CATALOGUE)] == list(CATALOGUE)
    assert cpu["tvm"] == "not installed: pip install apache-tvm"
    assert "pip install onnxruntime-gpu" in cuda["onnxruntime"]
    assert "pip install torch-tensorrt" in cuda["tensorrt"]
    assert "needs a GPU" in cpu["cudagraphs"]
    assert "no-such-compiler was not found" in cpu["max-autotune"]
    assert cpu["fx"] is None


def test_onnxruntimes_cpu_build_never_stands_in_on_a_gpu(monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(UnavailableError, match="CPU build: use --device cpu") as raised:
        dispatch.require(BackendSpec("onnxruntime"), torch.device("cuda:0"))
    assert raised.value.reason == "this is ONNX Runtime's CPU build"
    assert raised.value.advice.startswith("use --device cpu")


def test_a_backend_registered_with_dynamo_is_listed_and_runs(monkeypatch):
    from torch._dynamo.backends import registry

    graphs = []
    monkeypatch.setitem(registry._BACKENDS, "plugin", None)
    monkeypatch.setitem(registry._COMPILER_FNS, "plugin", lambda g, _: graphs.append(g) or g)
    assert dispatch.availability("cpu")["plugin"] is None
    compile_and_check("tiny-module", "plugin")
    assert len(graphs) == 1


def test_a_users_backend_gets_its_options():
    built = build("tiny-module")
    compiled = dispatch.apply(
        BackendSpec.parse(f"{AWKWARD}:scaling_backend+by=3+dynamic=false"), built
    )
    torch.testing.assert_close(compiled.function(*built.calls[0].args), 3 * step(built))
    with pytest.raises(UsageError, match=r"must take \(graph_module, example_inputs, options\)"):
        dispatch.apply(BackendSpec.parse(f"{AWKWARD}:plain_backend+by=3"), built)


def test_fullgraph_turns_a_break_into_an_error():
    with pytest.raises(Exception, match=r"[Dd]ata.dependent"):
        compile_and_check("graph-break", "dynamo-eager+fullgraph=true")


def test_a_mode_and_options_are_merged(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda _, **arguments: arguments)
    choice = BackendSpec.parse("reduce-overhead+epilogue_fusion=false+dynamic=true")
    assert dispatch.apply(choice, build("tiny-module")).function == {
        "dynamic": True,
        "mode": None,
        "options": {"triton.cudagraphs": True, "epilogue_fusion": False},
    }


@pytest.mark.parametrize(
    ("text", "name", "options"),
    [
        (" inductor + freezing = True ", "inductor", {"freezing": True}),
        ("c++/mine.py:compiler+level=2", "c++/mine.py:compiler", {"level": 2}),
        ("plugin+limit=1e+20+dynamic=false", "plugin", {"limit": 1e20, "dynamic": False}),
    ],
)
def test_spelling(text, name, options):
    choice = BackendSpec.parse(text)
    assert choice == BackendSpec(name, options) == BackendSpec.parse(str(choice))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inductor+freezing", "written NAME+OPTION=VALUE"),
        ("inductor+frezing=true", "unknown option 'frezing'; did you mean 'freezing'?"),
        ("inductor+dinamic=true", "did you mean 'dynamic'?"),
        ("inductor+freezing=2", "freezing takes true or false, not '2'"),
        ("inductor+dynamic=maybe", "dynamic takes true or false"),
        ("inductor+freezing_discard_parameters=true", "eager's weights"),
        ("aot_eager+freezing=true", "choose from dynamic, fullgraph"),
        ("fx+dynamic=true", "takes no options"),
        ("eager+dynamic=true", "takes no options"),
        ("mine.py", "mine.py:FUNCTION"),
    ],
)
def test_a_bad_option_is_one_clear_line(text, message):
    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        dispatch.require(BackendSpec.parse(text), CPU)
    assert "\n" not in str(caught.value)
