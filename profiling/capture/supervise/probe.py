"""What only torch can tell a front end. It runs in a child, as it initialises CUDA."""

import functools
from collections.abc import Sequence

import torch

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.backends import dispatch, dynamo
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.device.environment import environment, gpus
from compiletui.profiling.capture.process.child import ForkedCall, NoAnswerError
from compiletui.profiling.records.environment import Probe, Signature
from compiletui.workloads.loader import Builder

_IMPORT_TIMEOUT_S = 600


def probe(files: Sequence[str]) -> Probe:
    # Files come first: a child forked after CUDA is initialised cannot use it.
    signatures = {name: _signature_in_child(name) for name in files}
    problem = None
    try:
        found = gpus()
    except (RuntimeError, AssertionError) as error:
        # The driver lists a GPU that this torch cannot use. `doctor` says more.
        found, problem = [], failures.cause(error)
    kinds = ("cuda", "cpu") if found else ("cpu",)
    return Probe(
        environment=environment(found),
        gpu_error=problem,
        gpu_uuids={f"cuda:{i}": nvml.uuid_of(torch.device("cuda", i)) for i in range(len(found))},
        backends={kind: dispatch.availability(kind) for kind in kinds},
        inductor_options=dynamo.torch_options(),
        signatures=signatures,
    )


def _signature_in_child(name: str) -> Signature:
    """Imports the file in a child, so that its crash or its modules reach no other file."""
    try:
        return ForkedCall(functools.partial(_signature, name), Signature).result(_IMPORT_TIMEOUT_S)
    except NoAnswerError as ending:
        return Signature(error=f"importing {name} {ending}")


def _signature(name: str) -> Signature:
    try:
        return Signature(Builder(name).parameters())
    except (Exception, SystemExit) as error:
        return Signature(error=failures.cause(error))
