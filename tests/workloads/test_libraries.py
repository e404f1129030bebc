import sys

import pytest
import torch

from compiletui import machine
from compiletui.errors import UsageError
from tests.capture.backends.in_process import build, compile_and_check, step

TINY_TEXT = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 64}
TINY = {
    "gpt2": {"n_embd": 16, "n_head": 2, "vocab_size": 64, "n_positions": 8},
    "llama": TINY_TEXT | {"num_key_value_heads": 2},
    "qwen3": TINY_TEXT | {"num_key_value_heads": 2},
    "bert": TINY_TEXT,
    "t5": {"d_model": 16, "d_ff": 32, "d_kv": 8, "num_heads": 2, "vocab_size": 64},
    "convnext": {"hidden_sizes": [4, 8, 12, 16], "image_size": 32},
    "vit": {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "image_size": 32},
}


@pytest.fixture
def transformers(monkeypatch):
    library = pytest.importorskip("transformers")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return library


@pytest.fixture
def folder(transformers, tmp_path):
    def save(kind, **more):
        transformers.AutoConfig.for_model(kind, **TINY[kind], **more).save_pretrained(tmp_path)
        return f"hf:{tmp_path}"

    return save


def test_torchvision_gets_the_models_own_size_and_different_batches():
    built = build("torchvision:squeezenet1_1", batch=2, inputs=2)
    first, second = (call.args[0] for call in built.calls)
    assert first.shape == second.shape == (2, 3, 224, 224)
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    ("name", "mode", "keys"),
    [
        ("lraspp_mobilenet_v3_large", "inference", {"out"}),
        ("ssdlite320_mobilenet_v3_large", "forward", {"bbox_regression", "classification"}),
    ],
)
def test_torchvision_beyond_classifiers(name, mode, keys):
    assert set(step(build(f"torchvision:{name}", batch=2, size=32, mode=mode))) == keys


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
@pytest.mark.parametrize(("size", "side"), [(0, 160), (32, 32)])
def test_timm_at_its_own_size_and_another(name, size, side):
    pytest.importorskip("timm")
    built = build(f"timm:{name}", size=size)
    assert built.calls[0].args[0].shape == (1, 3, side, side)
    assert step(built).shape == (1, 1000)


@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_an_unknown_image_model_suggests_the_nearest(library):
    pytest.importorskip(library)
    with pytest.raises(UsageError, match="did you mean 'resnet50'"):
        build(f"{library}:resnet_50")


@pytest.mark.parametrize(("name", "package"), [("timm:x", "timm"), ("hf:x", "transformers")])
def test_a_missing_library_says_what_to_install(name, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=f"pip install {package}"):
        build(name)


@pytest.mark.parametrize("kind", TINY)
def test_hf_gives_a_loss_only_in_training_and_never_a_cache(kind, folder, device):
    name = folder(kind)
    trained = step(build(name, device, layers=1, seq=8, mode="train"))
    inferred = step(build(name, device, layers=1, seq=8))
    assert trained.loss.shape == ()
    assert "loss" not in inferred
    assert all(isinstance(x, torch.Tensor) for x in (*trained.values(), *inferred.values()))


def test_hf_builds_a_model_type_with_no_network(transformers):
    model = build("hf:albert", layers=1, seq=4, dtype="bfloat16").function
    assert type(model) is transformers.AlbertForMaskedLM
    assert (model.config.num_hidden_layers, model.dtype) == (1, torch.bfloat16)


def test_hf_shrinks_each_stage_of_a_staged_model(folder):
    stages = build(folder("convnext"), layers=2).function.convnext.encoder.stages
    assert [len(stage.layers) for stage in stages] == [2, 2, 2, 2]


def test_hf_keeps_the_head_that_the_configuration_names(folder):
    name = folder("bert", architectures=["BertForSequenceClassification"], num_labels=3)
    output = step(build(name, layers=1, batch=2, seq=8, mode="train"))
    assert (output.logits.shape, output.loss.shape) == ((2, 3), ())


def test_hf_loads_weights_only_when_asked(transformers, tmp_path):
    config = transformers.AutoConfig.for_model("llama", **TINY["llama"], num_hidden_layers=1)
    saved = transformers.LlamaForCausalLM(config)
    torch.nn.init.constant_(saved.lm_head.weight, 7)
    saved.save_pretrained(tmp_path)
    heads = [build(f"hf:{tmp_path}", pretrained=p).function.lm_head.weight for p in (True, False)]
    assert [bool((head == 7).all()) for head in heads] == [True, False]


def test_hf_outputs_survive_a_backend_without_dynamo(folder):
    compiled = compile_and_check(folder("llama"), "torchscript", layers=1, seq=8, mode="train")
    assert "traced" in [notice.code for notice in compiled.warnings]


def test_hf_refuses_what_cannot_work(folder, transformers, tmp_path):
    with pytest.raises(UsageError, match="at most 8 tokens"):
        build(folder("gpt2"), layers=1, seq=9)
    with pytest.raises(UsageError, match="did you mean 'llama'"):
        build("hf:lama")
    transformers.AutoConfig.for_model("llama", vocab_size=2**32).save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="GiB: try -p layers=2"):
        build(f"hf:{tmp_path}", layers=1)


def test_hf_refuses_a_model_that_is_over_the_jobs_memory_limit(folder, monkeypatch):
    monkeypatch.setattr(machine, "_memory_limits", lambda: [("job_7", 1024)])
    with pytest.raises(UsageError, match="GiB: try -p layers=2"):
        build(folder("gpt2"), layers=1, seq=8)
