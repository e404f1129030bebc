"""Generating text for one prompt after another, with a cache that grows."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=128, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
)
model = LlamaForCausalLM(config).eval()
for _ in range(100):
    prompt = torch.randint(3, 128, (1, 12))
    tokens = model.generate(prompt, min_new_tokens=40, max_new_tokens=40, do_sample=False)
    print("tokens", tokens[0].tolist())
