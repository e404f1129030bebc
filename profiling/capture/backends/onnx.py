"""`torch.onnx.export`, run by ONNX Runtime on torch's own memory."""

import importlib
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from compiletui.nouns import counted
from compiletui.profiling.capture.backends import pytree, tracing
from compiletui.profiling.capture.backends.compiled import Compiled
from compiletui.profiling.capture.backends.foreign import laid_out
from compiletui.profiling.capture.backends.tracing import Flat, Function
from compiletui.profiling.capture.device import precision
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.hooks import compilers
from compiletui.profiling.capture.hooks.tensors import version
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.records.notice import Notice

GPU_BUILD = "onnxruntime-gpu"

_MOST_OPERATORS_NAMED = 4
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def obstacle(device_type: str) -> UnavailableError | None:
    if device_type == "cpu":
        return None
    if _PROVIDERS["cuda"] in importlib.import_module("onnxruntime").get_available_providers():
        return None
    return UnavailableError(
        "this is ONNX Runtime's CPU build", f"use --device cpu, or replace it with {GPU_BUILD}"
    )


def exported(subject: BuiltWorkload) -> Compiled:
    if subject.autocast:
        raise UnavailableError("ONNX has no autocast", "use -p dtype=float16 instead")
    sizes: list[int] = []
    notices: list[Notice] = []

    def trace(flat: Flat, inputs: list[Tensor]) -> Function:
        example = _run_without_mutation(flat, inputs, subject)
        names = [f"input_{index}" for index in range(len(inputs))]
        program = torch.onnx.export(
            flat, tuple(inputs), input_names=names, dynamo=True, verbose=False
        )
        assert program is not None
        sizes.append(len(program.model.graph))
        session = _open(program, subject.device)
        notices.extend(fallback_notices(session, subject.device))
        return _Session(session, program, names, example, subject.device)

    function = tracing.per_input(subject, trace)
    return Compiled(function, graph_nodes=lambda: sum(sizes), warnings=tuple(notices))


def fallback_notices(session: Any, device: torch.device) -> list[Notice]:
    """ONNX Runtime gives the CPU any node that the GPU's provider lacks, and only logs that."""
    if device.type == "cpu":
        return []
    if not hasattr(session, "get_provider_graph_assignment_info"):
        message = "this ONNX Runtime cannot say whether any nodes ran on the CPU; upgrade it"
        return [Notice("cpu-fallback", message)]
    parts = session.get_provider_graph_assignment_info()
    on_cpu = Counter(
        node.op_type
        for part in parts
        if part.ep_name == _PROVIDERS["cpu"]
        for node in part.get_nodes()
    )
    if not on_cpu:
        return []
    total = counted(sum(len(part.get_nodes()) for part in parts), "node")
    kinds = ", ".join(kind for kind, _ in on_cpu.most_common(_MOST_OPERATORS_NAMED))
    message = f"ONNX Runtime ran {on_cpu.total()} of its {total} on the CPU, such as {kinds}"
    return [Notice("cpu-fallback", message)]


def _run_without_mutation(flat: Flat, inputs: list[Tensor], subject: BuiltWorkload) -> Any:
    before = {name: version(t) for name, t in subject.tensors.items()}
    output = flat(*inputs)
    for name, tensor in subject.tensors.items():
        if version(tensor) != before.get(name):
            raise UnavailableError(f"an ONNX graph cannot change {name} in place")
    return output


class _Session:
    """Calls an ONNX Runtime session on torch's tensors, without copying them."""

    def __init__(
        self, session: Any, program: Any, inputs: list[str], example: Any, device: torch.device
    ) -> None:
        self._device, self._single = device, isinstance(example, Tensor)
        self._session = session
        self._binding = self._session.io_binding()
        graph = program.model.graph
        self._types = {value.name: int(value.dtype) for value in (*graph.inputs, *graph.outputs)}
        used = {value.name for value in self._session.get_inputs()}
        self._inputs = [(index, name) for index, name in enumerate(inputs) if name in used]
        self._strides = [like.stride() for like in pytree.tensors(example)]
        self._outputs = [
            (value.name, like.shape, like.dtype)
            for value, like in zip(graph.outputs, pytree.tensors(example), strict=True)
        ]

    def __call__(self, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        # The binding holds only addresses, so copies must live until the run has ended.
        inputs = [(name, tensors[index].contiguous()) for index, name in self._inputs]
        for name, tensor in inputs:
            self._binding.bind_input(name, *self._describe(name, tensor))
        outputs = []
        for name, shape, dtype in self._outputs:
            outputs.append(torch.empty(shape, dtype=dtype, device=self._device))
            self._binding.bind_output(name, *self._describe(name, outputs[-1]))
        if self._device.type == "cuda":
            # ONNX Runtime uses its own stream, so the inputs must be ready before it starts.
            torch.cuda.current_stream(self._device).synchronize()
        with compilers.operator_range("onnxruntime::run"):
            self._session.run_with_iobinding(self._binding)
        results = tuple(map(laid_out, outputs, self._strides))
        return results[0] if self._single else results

    def _describe(self, name: str, tensor: Tensor) -> tuple[Any, ...]:
        place = self._device.type, self._device.index or 0
        return *place, self._types[name], list(tensor.shape), tensor.data_ptr()


def _open(program: Any, device: torch.device) -> Any:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise keep spinning while eager is timed, and slow eager down.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    provider, settings = _PROVIDERS[device.type], {}
    if device.type == "cuda":
        convolves = any(node.op_type.startswith("Conv") for node in program.model.graph)
        tf32 = precision.tf32_for_one_switch(convolves)
        settings = {"device_id": device.index or 0, "use_tf32": int(tf32)}
    with tempfile.TemporaryDirectory() as folder:
        # Through a file, since a model of over 2 GB keeps its weights beside it.
        path = Path(folder) / "model.onnx"
        program.save(path)
        session = runtime.InferenceSession(path, options, providers=[(provider, settings)])
    if session.get_providers()[0] != provider:
        raise UnavailableError(f"ONNX Runtime could not start on {device}; the log says why")
    session.disable_fallback()
    return session
