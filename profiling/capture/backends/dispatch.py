"""Applies a backend to a workload, and says beforehand whether it can run."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import replace

import torch

from compiletui.profiling.backends import AS_WRITTEN, CATALOGUE, EAGER, BackendSpec
from compiletui.profiling.capture.backends import dynamo, graphs, onnx, tensorrt, torchscript
from compiletui.profiling.capture.backends.compiled import Compiled
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes import variant
from compiletui.workloads.parameters import Mode

_RUNTIMES = {"onnxruntime", "tensorrt", "tvm", "openvino"}
"""Packages with allocators of their own, to which a user's backend may hand its graphs."""

_WITHOUT_DYNAMO: dict[str, Callable[[BuiltWorkload], Compiled]] = {
    EAGER: lambda subject: Compiled(subject.function),
    "aot-nop": graphs.aot_nop,
    "fx": graphs.traced,
    "fx-cse": graphs.traced_with_cse,
    "torchscript": torchscript.scripted,
    "torchscript-frozen": torchscript.frozen,
    "onnxruntime": onnx.exported,
}


def availability(device_type: str) -> dict[str, str | None]:
    """For each backend, why it cannot run on this kind of device, or None."""
    names = dict.fromkeys([*CATALOGUE, *dynamo.registered()])
    obstacles = {name: _obstacle(BackendSpec(name), device_type) for name in names}
    return {name: str(obstacle) if obstacle else None for name, obstacle in obstacles.items()}


def require(choice: BackendSpec, device: torch.device) -> None:
    """Raises for any problem that can be found before the workload is built."""
    dynamo.check_options(choice)
    if obstacle := _obstacle(choice, device.type):
        raise obstacle
    if choice.name == "tensorrt":
        tensorrt.check_options(choice.compiler_options)


def apply(choice: BackendSpec, subject: BuiltWorkload) -> Compiled:
    """Compiles the workload's callable with this backend. Most compile only at the first call.

    It may run steps, so the workload's state must be restored afterwards.
    """
    variant.EAGER.activate()
    if subject.mode is not Mode.INFERENCE and (choice.backend.inference_only or choice.freezes):
        raise UnavailableError(f"{choice} has no autograd", "it needs -p mode=inference")
    if choice.backend.dynamo or choice.name == AS_WRITTEN:
        compiled = dynamo.apply(choice, subject)
    else:
        compiled = _WITHOUT_DYNAMO[choice.name](subject)
    return replace(compiled, captures_step=choice.captures_step)


def has_foreign_memory(choice: BackendSpec) -> bool:
    """Whether it allocates memory that torch cannot see. Ask after it has compiled."""
    is_users_own = choice.name not in CATALOGUE
    return choice.backend.foreign_memory or (is_users_own and not _RUNTIMES.isdisjoint(sys.modules))


def missing_packages(choice: BackendSpec) -> list[str]:
    """Their names on PyPI. This imports nothing, so it is safe in a process that will fork."""
    packages = choice.backend.packages
    return [pip for name, pip in packages.items() if not importlib.util.find_spec(name)]


def _obstacle(choice: BackendSpec, device_type: str) -> UnavailableError | None:
    backend = choice.backend
    if backend.gpu_only and device_type != "cuda":
        return UnavailableError(f"{backend.name} needs a GPU")
    if choice.captures_step and device_type != "cuda":
        return UnavailableError("graph=step makes a CUDA graph, so it needs a GPU")
    if missing := missing_packages(choice):
        if device_type == "cuda":
            missing = [onnx.GPU_BUILD if pip == "onnxruntime" else pip for pip in missing]
        return UnavailableError("not installed", f"pip install {' '.join(missing)}")
    if backend.name == "onnxruntime":
        return onnx.obstacle(device_type)
    return dynamo.obstacle(choice, device_type) if backend.dynamo else None
