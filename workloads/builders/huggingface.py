"""The models of transformers, from a model type, a folder or a name on the Hub."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from compiletui import machine
from compiletui.errors import UsageError, unknown_name
from compiletui.paths import expanded
from compiletui.workloads.builders.optional import library
from compiletui.workloads.loader import Built

_LAYER_COUNTS = ("num_hidden_layers", "num_decoder_layers", "encoder_layers", "decoder_layers")
_PER_LAYER = ("layer_types", "mlp_layer_types")
_SEQUENCE_HEADS = ("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ")
# BERT has both kinds of language-model head, and is known by the masked one.
_OTHER_HEADS = ("MASKED_LM", "CAUSAL_LM", "IMAGE_CLASSIFICATION")
_AUDIO_SAMPLES_PER_TOKEN = 320


def model(
    name: str,
    batch: int,
    seq: int,
    layers: int,
    pretrained: bool,
    mode: str,
    device: torch.device,
    dtype: str = "keep",
) -> Built:
    transformers = library("transformers")
    folder = expanded(name)
    source = str(folder) if folder.is_dir() else name
    config = _config(transformers, source, pretrained)
    for part in _parts(config):
        part.use_cache = False
    if layers:
        shrunk = [_shrink(part, layers) for part in _parts(config)]
        if not any(shrunk):
            raise UsageError(f"{config.model_type} does not count its layers; leave `layers` at 0")
    kind = _model_class(transformers, config)
    # Build it directly in its final dtype and on its device: a large model may not fit otherwise.
    floats = getattr(torch, dtype, None) or config.dtype or torch.float32
    _require_memory(kind, config, floats, device)
    if pretrained:
        built = kind.from_pretrained(source, config=config, dtype=floats).to(device)
    else:
        with device:
            built = _from_config(kind, config, floats)
    with device:
        inputs = _inputs(built, batch, seq, floats)
        if mode != "inference":
            inputs |= _labels(built, batch, seq)
    return built, inputs


def _config(transformers: Any, source: str, pretrained: bool) -> Any:
    types = list(transformers.CONFIG_MAPPING.keys())
    if source in types and not pretrained and not Path(source).is_dir():
        return transformers.AutoConfig.for_model(source)
    try:
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        if source in types:
            raise UsageError(
                f"{source} is a model type, and no weights of that name were found: "
                "give a model's name on the Hub, or its folder"
            ) from error
        if "/" not in source and not Path(source).is_dir():
            nearest = unknown_name("model type", source, types)
            raise UsageError(
                f"the Hub gave no model of that name, and it is an {nearest}"
            ) from error
        reason = str(error).strip().splitlines()[0]
        raise UsageError(f"cannot read the configuration of {source}: {reason}") from error


def _parts(config: Any) -> list[Any]:
    inner = (getattr(config, name, None) for name in config.sub_configs)
    return [config, *(part for part in inner if part is not None)]


def _shrink(config: Any, layers: int) -> bool:
    """Cuts the model, or each of its stages, to `layers`. False if it has no layer count."""
    depths = getattr(config, "depths", None)
    if isinstance(depths, list | tuple):
        config.depths = [min(layers, depth) for depth in depths]
        return True
    counts = [name for name in _LAYER_COUNTS if isinstance(getattr(config, name, None), int)]
    for name in counts:
        setattr(config, name, min(layers, getattr(config, name)))
    for name in _PER_LAYER:
        values = vars(config).get(name)
        if isinstance(values, list):
            setattr(config, name, values[:layers])
    return bool(counts)


def _model_class(transformers: Any, config: Any) -> Any:
    """The class that the configuration names, or else the type's usual head."""
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    heads = _SEQUENCE_HEADS if config.is_encoder_decoder else _OTHER_HEADS
    for table in (*(f"MODEL_FOR_{head}_MAPPING" for head in heads), "MODEL_MAPPING"):
        classes = getattr(transformers, table)
        if type(config) in classes:
            found = classes[type(config)]
            return found[0] if isinstance(found, tuple | list) else found
    raise UsageError(f"transformers has no model for the type {config.model_type}")


def _from_config(kind: Any, config: Any, dtype: torch.dtype) -> Any:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        return kind(config)
    finally:
        torch.set_default_dtype(usual)


def _require_memory(kind: Any, config: Any, dtype: torch.dtype, device: torch.device) -> None:
    """Refuses a model that cannot fit. Some model types default to billions of parameters."""
    with torch.device("meta"):
        needed = sum(weight.nbytes for weight in _from_config(kind, config, dtype).parameters())
    if device.type == "cuda":
        room = torch.cuda.get_device_properties(device).total_memory
    else:
        room = machine.usable_memory()
    if needed > room:
        raise UsageError(
            f"its weights take {needed / 2**30:.0f} GiB, and {device} has {room / 2**30:.0f} GiB: "
            "try -p layers=2 or -p dtype=bfloat16"
        )


def _inputs(built: Any, batch: int, seq: int, dtype: torch.dtype) -> dict[str, Tensor]:
    config, name = built.config, built.main_input_name
    if name == "input_ids":
        first = _tokens(config, batch, seq)
    elif name == "pixel_values":
        size = getattr(config, "image_size", 224)
        sides = (size, size) if isinstance(size, int) else size
        first = torch.randn(batch, getattr(config, "num_channels", 3), *sides, dtype=dtype)
    elif name == "input_features" and hasattr(config, "num_mel_bins"):
        first = torch.randn(
            batch, config.num_mel_bins, 2 * config.max_source_positions, dtype=dtype
        )
    elif name == "input_values":
        first = torch.randn(batch, seq * _AUDIO_SAMPLES_PER_TOKEN, dtype=dtype)
    else:
        raise UsageError(
            f"there is no recipe for the {name} of {type(built).__name__}: "
            "build the model and its inputs in a FILE.py"
        )
    if config.is_encoder_decoder and name != "pixel_values":
        return {name: first, "decoder_input_ids": _tokens(config, batch, seq)}
    return {name: first}


def _labels(built: Any, batch: int, seq: int) -> dict[str, Tensor]:
    """The labels that make the model return its loss, or nothing if it has no such head."""
    config, head = built.config, type(built).__name__
    if head.endswith(("LM", "LMHeadModel", "ConditionalGeneration")):
        return {"labels": _tokens(config, batch, seq)}
    if head.endswith("ForTokenClassification"):
        return {"labels": torch.randint(config.num_labels, (batch, seq))}
    if head.endswith("ForQuestionAnswering"):
        return {f"{end}_positions": torch.randint(seq, (batch,)) for end in ("start", "end")}
    if head.endswith("Classification") and config.num_labels > 1:
        return {"labels": torch.randint(config.num_labels, (batch,))}
    return {}


def _tokens(config: Any, batch: int, seq: int) -> Tensor:
    text = config.get_text_config()
    decoder_limit = getattr(text, "max_target_positions", None)
    longest = decoder_limit or getattr(text, "max_position_embeddings", None)
    if longest and 0 < longest < seq:
        raise UsageError(f"this model takes at most {longest} tokens: add -p seq={longest}")
    return torch.randint(text.vocab_size, (batch, seq))
