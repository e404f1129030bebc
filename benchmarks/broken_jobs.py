"""The scripts of `breaks.py`. The causes are near those of a survey of 734 open models: branches
on data 34%, `deepcopy` 13%, shapes that depend on the data 8%, `.item()` 6% and logging 3%."""

_LOOP = """
model = torch.compile(model, backend="eager")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(400):
    optimizer.zero_grad()
    loss_of(model, step).backward()
    optimizer.step()
"""
_OWN = """\
import copy
import logging

import torch
from torch import nn

log = logging.getLogger("train")
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
        self.calls, self.state = 0, {{"mean": torch.zeros(16)}}
        {made}

    def forward(self, x):
{forward}

def loss_of(model, step):
    return model(torch.randn(8, 16) * (1 + step % 3)).square().mean()


model = Net()
"""
_REAL = """\
import torch
from {library} import {imported}

torch.manual_seed(0)


def loss_of(model, step):
    {batch}
    return {loss}


model = {model}
"""
_BRANCHES = """\
        x = self.layers[0](x)
        if x.abs().max() > 3:  # planted
            x = x.clamp(-3, 3)
        if torch.isnan(x).any() or torch.isinf(x).any():  # planted
            x = torch.nan_to_num(x)
        norm = x.norm()
        if norm > 12:  # planted
            x = x / norm
        if x.mean() > 0:  # planted
            x = self.layers[1](x).relu()
        else:
            x = self.layers[1](x).tanh()
        x = x * (0.5 if x.std() > 0.3 else 1.0)  # planted
        if not torch.isfinite(x).all():  # planted
            raise FloatingPointError("the activations are not finite")
        if x.sum().item() > 0:  # planted
            return x * 2
        return x - 1
"""
_HIDDEN = """\
        self.calls += 1
        for layer in self.layers:
            x = layer(x) * min(1.0, 0.5 + self.calls / 1000)
            if x.abs().mean() > 1:  # planted
                x = x * 0.5
        peak = x.abs().max().item()  # planted
        log.debug("peak %s", peak)  # planted
        mean = copy.deepcopy(self.state["mean"])  # planted
        positive = x[x > 0].sum()  # planted
        return x - mean + positive / 100
"""
_COPIES = """\
        first = copy.deepcopy(x)  # planted
        x = self.layers[0](x)
        state = copy.deepcopy(self.state)  # planted
        x = x + state["mean"] + first
        before = copy.deepcopy(x.detach())  # planted
        rows = torch.nonzero(x[:, 0] > 0)  # planted
        x = self.layers[1](x) + before + rows.sum() / 100
        if x.max() > 4:  # planted
            self.state["mean"] = x.detach().mean(0)
        return x
"""
_LAYERS = """\
        x = self.encoder(x, mask=self.mask)  # planted
        x, _ = self.recurrent(x)  # planted
        t = torch.tensor(1.0)
        while t > 0.1:  # planted
            x = x + 0.25 * self.layers[0](x) * t
            t = t - 0.25
        return x + torch.unique(x.argmax(1)).sum() / 100  # planted
"""
_LAYERS_MADE = """self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 16, 0), 1)
        self.mask = nn.Transformer.generate_square_subsequent_mask(8)
        self.recurrent = nn.GRU(16, 16)"""
_SMALL = (
    "vocab_size=99, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, "
    "intermediate_size=16"
)
_GPT = "vocab_size=99, n_embd=16, n_layer=1, n_head=2"


def _language_model(model: str, config: str, arguments: str, length: str = "16") -> str:
    return _REAL.format(
        library="transformers",
        imported=f"{config}, {model}",
        batch=f"tokens = torch.randint(3, 99, (2, {length}))",
        loss="model(input_ids=tokens, labels=tokens).loss",
        model=f"{model}({config}({arguments}))",
    )


REAL_MODELS = {
    "gpt2": _language_model("GPT2LMHeadModel", "GPT2Config", _GPT, "12 + step % 3"),
    "openai_gpt": _language_model("OpenAIGPTLMHeadModel", "OpenAIGPTConfig", _GPT),
    "longformer": _language_model(
        "LongformerForMaskedLM", "LongformerConfig", f"{_SMALL}, attention_window=8"
    ),
    "xlm": _language_model(
        "XLMWithLMHeadModel", "XLMConfig", "vocab_size=99, emb_dim=16, n_layers=1, n_heads=2"
    ),
    "llama_rope": _language_model(
        "LlamaForCausalLM",
        "LlamaConfig",
        f"{_SMALL}, rope_parameters=dict(rope_type='dynamic', factor=2.0, rope_theta=1e4)",
    ),
    "resnet": _REAL.format(
        library="torchvision.models.resnet",
        imported="BasicBlock, ResNet",
        batch="images = torch.randn(2 + step % 2, 3, 16, 16)",
        loss="model(images).square().mean()",
        model="ResNet(BasicBlock, [1, 1, 1, 1], num_classes=4)",
    ),
}
_PLANTED = {
    "branches": _OWN.format(made="", forward=_BRANCHES),
    "hidden": _OWN.format(made="", forward=_HIDDEN),
    "copies": _OWN.format(made="", forward=_COPIES),
    "layers": _OWN.format(made=_LAYERS_MADE, forward=_LAYERS),
}
JOBS = {name: text + _LOOP for name, text in (_PLANTED | REAL_MODELS).items()}
