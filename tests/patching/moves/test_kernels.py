"""Edits that choose other kernels for the same mathematics."""

from dataclasses import replace

import pytest
import torch

from compiletui.profiling.patching.offers import offers_for
from tests.patching import scripts
from tests.patching.moves.training import CONVOLVES, apply_and_compare, job_of

CONVNET = {
    "top": """class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 2, 3), nn.Linear(8, 1)
    def forward(self, x):
        x = self.conv(x).relu()
        return self.head(x.view(len(x), -1))""",
    "model": "Net()",
    "shape": "4, 3, 4, 4",
}
ATTENDING = """class Net(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.mask = None
    def make(self, n):
        MAKE
    def forward(self, x, masked=True):
        self.mask = self.make(x.size(1)).to(x.device) if masked else None
        ATTEND
        return x.mean(1)[:, :1]"""
ENCODE = "x = self.encoder(x, mask=self.mask)"


def attending(make="return None", attend=ENCODE):
    top = ATTENDING.replace("MAKE", make).replace("ATTEND", attend)
    optimizer = "optim.SGD(model.parameters(), 0.01)"
    return {"top": top, "model": "Net()", "shape": "4, 5, 8", "optimizer": optimizer}


@pytest.mark.parametrize(
    ("style", "forward", "new"),
    [
        ("plain", "model(x)", "model(x.to(memory_format=torch.channels_last))"),
        ("crlf", "model(x=x / 2)", "model(x=(x / 2).to(memory_format=torch.channels_last))"),
        ("tabs", "model(x.float())", "model(x.float().to(memory_format=torch.channels_last))"),
    ],
)
def test_images_become_channels_last_and_the_saved_state_does_not(tmp_path, style, forward, new):
    job = job_of(tmp_path, CONVNET | {"forward": forward}, style, operators=CONVOLVES)
    diff, after = apply_and_compare(job, tmp_path, "channels-last", "fused-optimizer")
    assert new in diff
    assert "x.reshape(len(x), -1)" in diff
    state = [each for saved in after["optimizer"].state.values() for each in saved.values()]
    assert all(each.is_contiguous() for each in (*after["model"].parameters(), *state))


def test_a_view_of_an_output_that_is_taken_only_now_and_then_still_works(tmp_path):
    parts = {
        "model": "nn.Conv2d(3, 2, 3)",
        "forward": "(maps := model(x)).mean((1, 2, 3))[:, None]",
        "after": "if step == 5: maps.view(4, -1)",
    }
    job = job_of(tmp_path, CONVNET | parts, operators=CONVOLVES)
    assert "maps.reshape(4, -1)" in apply_and_compare(job, tmp_path, "channels-last")[0]


def test_channels_last_is_refused_where_a_view_is_written_to(tmp_path):
    top = CONVNET["top"].replace("x = self.conv(x).relu()", "x = self.conv(x); x.view(-1)[0] = 0")
    job = job_of(tmp_path, CONVNET | {"top": top}, operators=CONVOLVES)
    assert "writes through a view" in scripts.refusal(job, "channels-last")


@pytest.mark.parametrize("style", scripts.STYLES)
def test_cudnn_searches_unless_the_script_later_says_otherwise(tmp_path, style):
    seeded = "if False:\n    torch.backends.cudnn.deterministic = True\n"
    seeded += "    torch.backends.cudnn.benchmark = False"
    job = job_of(
        tmp_path, CONVNET | {"resume": seeded}, style, gpu=scripts.GPU, operators=CONVOLVES
    )
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        apply_and_compare(job, tmp_path, "cudnn-benchmark")
        assert torch.backends.cudnn.benchmark
    expected = "import nn, optim\n\ntorch.backends.cudnn.benchmark = True\n\nclass"
    assert expected in (tmp_path / "train.py").read_text()


def test_cudnn_does_not_search_if_shapes_vary_or_determinism_may_be_asked_for(tmp_path):
    parts = CONVNET | {"resume": "if False: torch.use_deterministic_algorithms(True)"}
    job = job_of(tmp_path, parts, gpu=scripts.GPU, operators=CONVOLVES)
    assert "deterministic" in scripts.refusal(job, "cudnn-benchmark")
    assert "differ in shape" in scripts.refusal(replace(job, shapes_vary=True), "cudnn-benchmark")
    assert "cudnn-benchmark" not in offers_for(replace(job, gpu=None)).edits


@pytest.mark.parametrize(
    ("style", "make"),
    [
        ("plain", "return torch.log(torch.tril(torch.ones(n, n)))"),
        ("crlf", "return nn.Transformer.generate_square_subsequent_mask(n)"),
        ("tabs", "return torch.full((9, 9), float('-inf')).triu(diagonal=1)[:n, :n]"),
        ("plain", "return ~torch.ones(n, n, dtype=torch.bool).tril()"),
        (
            "plain",
            "m = (torch.triu(torch.ones(n, n)) == 1).transpose(0, 1)\n        "
            "m = m.float().masked_fill(m == 0, -torch.inf).masked_fill(m == 1, 0.0)\n        "
            "return m",
        ),
    ],
)
def test_a_mask_that_can_only_be_causal_is_declared_so(tmp_path, style, make):
    job = job_of(tmp_path, attending(make), style)
    diff, after = apply_and_compare(job, tmp_path, "attention")
    assert "mask=self.mask, is_causal=self.mask is not None)" in diff
    assert after["model"](torch.ones(4, 5, 8), masked=False).shape == (4, 1)


@pytest.mark.parametrize(
    "make",
    [
        "return torch.ones(n, n).tril()",
        "return torch.ones(n, n).tril(1).log()",
        "return torch.ones(n, n).triu().log()",
        "m = torch.ones(n, n).tril().log()\n        m[0, 1] = 0\n        return m",
        "m = torch.ones(n, n)\n        if n < 9:\n            m = m.tril()\n        return m.log()",
    ],
)
def test_any_other_mask_is_refused(tmp_path, make):
    assert "always causal" in scripts.refusal(job_of(tmp_path, attending(make)), "attention")


@pytest.mark.parametrize(
    ("attend", "is_unused"),
    [
        ("x, _ = self.attention(x, x, x)", True),
        ("x = self.attention(x, x, x)[0]", True),
        ("x, weights = self.attention(x, x, x); self.last = weights", False),
    ],
)
def test_attention_weights_are_made_only_if_they_are_used(tmp_path, attend, is_unused):
    job = job_of(tmp_path, attending("return torch.ones(n)", attend))
    if is_unused:
        assert "x, need_weights=False)" in apply_and_compare(job, tmp_path, "attention")[0]
    else:
        assert "attention weights" in scripts.refusal(job, "attention")


def test_eager_attention_becomes_sdpa_unless_its_weights_are_asked_for(tmp_path):
    parts = {"top": "config = dict(attn_implementation='eager')"}
    _, after = apply_and_compare(job_of(tmp_path, parts), tmp_path, "attention")
    assert after["config"] == {"attn_implementation": "sdpa"}
    job = job_of(tmp_path, parts | {"resume": "config.update(output_attentions=True)"})
    assert "needs the attention weights" in scripts.refusal(job, "attention")


def wrapped_for_one_gpu(folder, style="plain", **known):
    """Each argument of the command stands for one more GPU."""
    top = """import sys
def wrap(module):
    wrapper = nn.DataParallel(module)
    wrapper.device_ids, wrapper.module = [0] * len(sys.argv), module.cpu()
    return wrapper"""
    return job_of(folder, {"top": top, "model": "wrap(nn.Linear(8, 1))"}, style, **known)


@pytest.fixture
def wrapper_calls(monkeypatch):
    calls = []

    def forward(wrapper, x):
        calls.append(x)
        return wrapper.module(x)

    monkeypatch.setattr(torch.nn.DataParallel, "forward", forward)
    return calls


@pytest.mark.parametrize("style", scripts.STYLES)
def test_data_parallel_is_left_out_only_on_one_gpu_and_keeps_its_keys(
    tmp_path, style, wrapper_calls
):
    job = wrapped_for_one_gpu(tmp_path, style, gpu=scripts.GPU)
    _, after = apply_and_compare(job, tmp_path, "no-data-parallel")
    assert list(after["model"].state_dict()) == ["module.weight", "module.bias"]
    wrapper_calls.clear()
    scripts.run(tmp_path / "train.py")
    assert not wrapper_calls
    scripts.run(tmp_path / "train.py", arguments=["a second GPU"])
    assert len(wrapper_calls) == 6


def test_data_parallel_stays_where_it_moves_the_batch(tmp_path, wrapper_calls):
    assert "moves the batch" in scripts.refusal(wrapped_for_one_gpu(tmp_path), "no-data-parallel")


@pytest.mark.gpu
def test_the_edits_for_a_convnet_train_the_same_on_a_gpu(tmp_path):
    parts = {
        "model": "nn.DataParallel(Net(), [0]).cuda()",
        "forward": "model(x.cuda()).cpu()",
        "optimizer": "optim.SGD(model.parameters(), 0.01, momentum=0.9)",
    }
    job = replace(job_of(tmp_path, CONVNET | parts, operators=CONVOLVES), gpu=scripts.GPU)
    names = ("channels-last", "cudnn-benchmark", "no-data-parallel", "fused-optimizer")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        apply_and_compare(job, tmp_path, *names, tolerance=1e-4)
