"""How many samples a step feeds its model.

A tensor of [35, 20] tokens may be 35 sequences or 20. Operators know: if the model's attention runs
on a batch of 20, it is 20. Where no operator confirms a dimension, the number is unknown.
"""

import contextlib
import json
import math
from dataclasses import dataclass

import numpy as np

from compiletui.profiling.analysis.events.ranges import named
from compiletui.profiling.analysis.roofline.work import OperatorCall
from compiletui.profiling.records.measurements import StepBatch
from compiletui.profiling.trace.kinds import DATA_LOADER
from compiletui.profiling.trace.model import NONE, Trace
from compiletui.profiling.trace.nesting import nearest

_BATCH_FIRST = "convolution|scaled_dot_product_attention|_transformer_encoder_layer_fwd"
_RECURRENT = "lstm|gru|rnn_tanh|rnn_relu"
_DATA_PARALLEL = r"DistributedDataParallel\.forward|FullyShardedDataParallel\.forward|FSDP::"
_MODEL_PARALLEL = r"c10d::(send|recv)|_c10d_functional::(all_gather|reduce_scatter|all_to_all)"


@dataclass(frozen=True)
class BatchEvidence:
    """What a step's operators say about its batch."""

    size: int | None = None
    """The batch of the first convolution, attention or RNN."""
    matrix: tuple[int, ...] = ()
    """The shape of what the first linear layer multiplies, if the model has none of those."""
    is_data_parallel: bool = False
    """Whether each rank of a job has samples of its own."""


def batch_evidence(trace: Trace) -> BatchEvidence:
    is_split = named(trace, _DATA_PARALLEL).any() and not named(trace, _MODEL_PARALLEL).any()
    size, matrix = None, tuple[int, ...]()
    batched = _first_call(trace, f"{_BATCH_FIRST}|{_RECURRENT}")
    # A packed or nested input has no batch among its arguments.
    with contextlib.suppress(ValueError, IndexError):
        if batched:
            size = _batch_of(batched)
        elif linear := _first_call(trace, "linear"):
            matrix = linear.tensors[0].shape
    return BatchEvidence(size, matrix, bool(is_split))


def samples_in(batch: StepBatch, evidence: BatchEvidence) -> float | None:
    """The mean over one rank's steps, of all their calls of the model."""
    shape = _first_shape(batch)
    if len(shape) < 2:
        return None
    # [1, 16, 3, 224, 224] with a batch of 16 is the frames of one video.
    sizes = shape[:1] if shape[0] == 1 else shape[:2]
    if evidence.size in sizes:
        size = evidence.size
    elif evidence.matrix == (shape[0], math.prod(shape[1:])):
        size = shape[0]
    else:
        return None
    calls = batch.elements / math.prod(shape)
    if not (batch.error or calls.is_integer()):
        # Its calls have different shapes, as in generation.
        return None
    if 0 < batch.loaded < round(calls):
        # The further calls may take the same samples again, or made-up ones, as in a GAN.
        return None
    return size * calls


def _first_shape(batch: StepBatch) -> tuple[int, ...]:
    with contextlib.suppress(ValueError, IndexError):
        shape = tuple(json.loads(f"[{batch.shapes}]")[0])
        return shape if all(shape) else ()
    return ()


def _first_call(trace: Trace, names: str) -> OperatorCall | None:
    rows = np.flatnonzero(named(trace, f"aten::({names})$"))
    loader = nearest(trace.host["parent"].to_numpy(), named(trace, DATA_LOADER), rows)
    rows = rows[loader == NONE]
    if not len(rows):
        return None
    return OperatorCall.at(trace, int(rows[trace.host["start_ns"].to_numpy()[rows].argmin()]))


def _batch_of(call: OperatorCall) -> int | None:
    shape = call.tensors[0].shape
    if call.name in _RECURRENT.split("|"):
        is_batch_first = call.value(8)
        return shape[0 if is_batch_first else 1] if len(shape) == 3 else None
    if call.name == "scaled_dot_product_attention" and len(shape) != 4:
        return None  # Its first dimension may be the heads.
    return shape[0]
