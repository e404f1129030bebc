"""Stand-ins for dropout that draw no random numbers.

Which elements dropout picks depends on the memory layout, the attention kernel and the compiler.
Scaling by `1 - p` depends on none of them, and still shows a changed rate, a layer that has gone,
or a model in the wrong mode. In attention, scaling the probabilities is scaling the result.

TorchScript may compile these, so they use plain annotations. They keep their own names, since a
compile cache must not take them for torch's functions.
"""

import torch
from torch import Tensor

_attention = torch.nn.functional.scaled_dot_product_attention


def replace_dropout() -> None:
    functional = vars(torch.nn.functional)
    functional.update(dropout=scaled_elements, scaled_dot_product_attention=scaled_attention)
    functional.update(dropout1d=scaled_channels, dropout2d=scaled_channels)
    functional.update(dropout3d=scaled_channels)


def scaled_elements(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if not training:
        return input
    return input.mul_(1 - p) if inplace else input * (1 - p)


def scaled_channels(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """By another factor, so that one kind of dropout cannot pass for the other."""
    return scaled_elements(input, p / 2, training, inplace)


def scaled_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    result = _attention(
        query, key, value, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    return result * (1 - dropout_p)
