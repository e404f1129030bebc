"""Fine-tuning with Hugging Face's Trainer, on batches that are padded to their longest text."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=128, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
)
texts = [{"input_ids": torch.randint(128, (int(n),))} for n in torch.randint(8, 32, (4000,))]


def collate(examples):
    ids = torch.nn.utils.rnn.pad_sequence([each["input_ids"] for each in examples], True)
    return {"input_ids": ids, "labels": ids}


arguments = TrainingArguments(
    "out",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=20,
    save_steps=25,
    logging_steps=10,
    report_to=[],
)
trainer = Trainer(LlamaForCausalLM(config), arguments, collate, texts, texts[:8])
trainer.train()
trainer.save_model("final")
