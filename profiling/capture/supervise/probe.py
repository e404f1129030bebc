"""What only torch can tell a front end. It runs in a child, as it initialises CUDA."""

import functools
import os
import select
from collections.abc import Sequence

import torch

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.backends import dispatch, dynamo
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.device.environment import environment, gpus
from compiletui.profiling.capture.process import processes
from compiletui.profiling.records import codec
from compiletui.profiling.records.environment import Probe, Signature
from compiletui.workloads.loader import Builder

_IMPORT_TIMEOUT_S = 600


def probe(files: Sequence[str], answer: int) -> Probe:
    # Files come first: a child forked after CUDA is initialised cannot use it.
    signatures = {name: _signature_in_child(name, answer) for name in files}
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


def _signature_in_child(name: str, answer: int) -> Signature:
    """Imports the file in a child, so that its crash or its modules reach no other file."""
    reading, writing = os.pipe()
    pid = processes.fork(functools.partial(_write_signature, name, writing, answer))
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        line = pipe.readline() if select.select([pipe], [], [], _IMPORT_TIMEOUT_S)[0] else None
    if line != b"":
        processes.end_group(pid)
    _, status = os.waitpid(pid, 0)
    if line:
        return codec.decode(Signature, line)
    ending = "never finished" if line is None else processes.describe_end(status)
    return Signature(error=f"importing {name} {ending}")


def _write_signature(name: str, writing: int, answer: int) -> None:
    os.close(answer)
    processes.die_with_parent()
    try:
        signature = Signature(Builder(name).parameters())
    except (Exception, SystemExit) as error:
        signature = Signature(error=failures.cause(error))
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(codec.encode(signature))
