"""The models of `tune_quality.py`. Each is a module that takes a tuple of tensors, as a snippet
expects, and is smaller on the CPU."""

from typing import Any

import torch
from torch import Tensor, nn


class LanguageModel(nn.Module):
    """Returns the loss that transformers itself computes."""

    def __init__(self, llama: nn.Module) -> None:
        super().__init__()
        self.llama = llama

    def forward(self, ids: Tensor) -> Tensor:
        return self.llama(input_ids=ids, labels=ids).loss


class Classifier(nn.Module):
    """An image model with its loss."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.criterion = network, nn.CrossEntropyLoss()

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.criterion(self.network(images), labels)


def llama(device: torch.device) -> Any:
    """On a GPU it has 1.1 billion weights in bfloat16, and a batch of 4 x 2048 tokens."""
    import transformers

    on_gpu = device.type == "cuda"
    config = transformers.LlamaConfig(
        hidden_size=2048 if on_gpu else 128,
        intermediate_size=5632 if on_gpu else 256,
        num_hidden_layers=22 if on_gpu else 3,
        num_attention_heads=32 if on_gpu else 4,
        num_key_value_heads=4 if on_gpu else 2,
        vocab_size=32000 if on_gpu else 2000,
        use_cache=False,
    )
    with device:
        model = transformers.LlamaForCausalLM(config)
        ids = torch.randint(config.vocab_size, (4, 2048 if on_gpu else 64))
    return LanguageModel(model.bfloat16() if on_gpu else model), (ids,)


def convnext(device: torch.device) -> Any:
    import timm

    on_gpu = device.type == "cuda"
    smaller = {} if on_gpu else {"depths": (2, 2, 1, 1), "dims": (16, 16, 32, 32)}
    batch, size = (64, 224) if on_gpu else (4, 64)
    with device:
        model = Classifier(timm.create_model("convnext_tiny", **smaller))
        return model.to(device), (torch.randn(batch, 3, size, size), torch.randint(1000, (batch,)))


def swin(device: torch.device) -> Any:
    import timm

    on_gpu = device.type == "cuda"
    smaller = {} if on_gpu else {"depths": (2, 2), "num_heads": (1, 2), "embed_dim": 16}
    batch, size = (32, 224) if on_gpu else (2, 56)
    network = timm.create_model("swin_tiny_patch4_window7_224", img_size=size, **smaller)
    images, labels = torch.randn(batch, 3, size, size), torch.randint(1000, (batch,))
    return Classifier(network).to(device), (images.to(device), labels.to(device))


def resnet18(device: torch.device) -> Any:
    import torchvision

    size = 224 if device.type == "cuda" else 64
    return torchvision.models.resnet18().to(device), (torch.randn(1, 3, size, size, device=device),)
