"""Classifies events, whichever version of the profiler named their categories."""

import re
from enum import Enum, StrEnum, auto
from typing import Any

from numpy.typing import NDArray

from compiletui.profiling.records.labels import MARK_PREFIX

Array = NDArray[Any]

NONE = -1
"""The missing value of integer columns: there is no such row, or the file does not record it."""


class WorkKind(StrEnum):
    """The kinds of work that run on a GPU: kernels, memcpys and memsets."""

    KERNEL = "kernel"
    COPY = "copy"
    FILL = "fill"


class HostKind(StrEnum):
    """The kinds of event that run on the CPU."""

    OPERATOR = "operator"
    """A PyTorch or custom operator, an Inductor C++ kernel, or a Triton kernel's CPU-side range."""
    OVERHEAD = "overhead"
    """Dynamo's, AOTAutograd's and autograd's own ranges, such as `## Call CompiledFxGraph KEY ##`
    and `autograd::engine::evaluate_function: ...` with the node inside it."""
    LABEL = "label"
    """One of our own ranges, whose names start with `compiletui::`."""
    RUNTIME = "runtime"
    """A call to the CUDA or HIP runtime or driver."""
    ANNOTATION = "annotation"
    PYTHON = "python"
    STEP = "step"


class StepKind(StrEnum):
    """What a step of an inference server does. Unasked, views show the first that a trace has."""

    DECODE = "decode"
    PREFILL = "prefill"
    MIXED = "mixed"


class OtherKind(Enum):
    """Events that are neither GPU work nor CPU events, or whose category is not recognised."""

    IGNORED = auto()
    UNKNOWN = auto()


SAMPLED_CATEGORY = "sampled_python"
"""Of the events with which our own exports show a mean step's Python. They are in no real step."""

_CATEGORIES: dict[str, WorkKind | HostKind | OtherKind] = {
    "kernel": WorkKind.KERNEL,
    "concurrent_kernel": WorkKind.KERNEL,
    "memcpy": WorkKind.COPY,
    "gpu_memcpy": WorkKind.COPY,
    "memset": WorkKind.FILL,
    "gpu_memset": WorkKind.FILL,
    "operator": HostKind.OPERATOR,
    "cpu_op": HostKind.OPERATOR,
    "runtime": HostKind.RUNTIME,
    "cuda_runtime": HostKind.RUNTIME,
    "cuda_driver": HostKind.RUNTIME,
    "xpu_runtime": HostKind.RUNTIME,
    "xpu_driver": HostKind.RUNTIME,
    "mtia_runtime": HostKind.RUNTIME,
    "privateuse1_runtime": HostKind.RUNTIME,
    "privateuse1_driver": HostKind.RUNTIME,
    "user_annotation": HostKind.ANNOTATION,
    "python": HostKind.PYTHON,
    "python_function": HostKind.PYTHON,
    # These lie on the GPU's tracks or the profiler's own, and are not work.
    "gpu_user_annotation": OtherKind.IGNORED,
    "cuda_sync": OtherKind.IGNORED,
    "cuda_event": OtherKind.IGNORED,
    "cuda_profiler_range": OtherKind.IGNORED,
    "graph_event_node": OtherKind.IGNORED,
    "graph_host_node": OtherKind.IGNORED,
    "xpu_sync": OtherKind.IGNORED,
    "xpu_scope_profiler": OtherKind.IGNORED,
    "external_correlation": OtherKind.IGNORED,
    "cpu_instant_event": OtherKind.IGNORED,
    "overhead": OtherKind.IGNORED,
    "trace": OtherKind.IGNORED,
    SAMPLED_CATEGORY: OtherKind.IGNORED,
}

GRAPH_CALL = "## Call CompiledFxGraph"
COMPILED_REGION = "Torch-Compiled Region|CompiledFunction"
AUTOGRAD_NODE = "autograd::engine::evaluate_function"
DATA_LOADER = r"enumerate\(Data"
OPTIMIZER_STEP = "Optimizer.step#"
STEP_NAME = re.compile(r"ProfilerStep ?#(\d{1,18})$")
UNNAMED_TRITON = re.compile(r"triton_(_\d[\ddce]*)?(\.kd)?")
"""What Inductor calls all its kernels unless `unique_kernel_names` is set."""
_OVERHEAD = re.compile(
    r"TorchDynamo Cache Lookup|Torch-Compiled Region|Pregraph bytecode|AOTDispatcher "
    rf"|CompiledFunction|{GRAPH_CALL}|autograd::engine::|torch::autograd::"
    r"|CUDAGraph\w*\.|.* \(dynamo_timed\)$|\w+Backward\d*$"
)
# Before 2022, `record_function` ranges were filed as operators.
_ANNOTATION = re.compile(r"Optimizer\.\w+#|enumerate\(Data|DistributedDataParallel\.|## ")


def kind_of(category: str, name: str) -> WorkKind | HostKind | OtherKind:
    """Classifies an event that has a duration."""
    kind = _CATEGORIES.get(category.strip().lower(), OtherKind.UNKNOWN)
    if not category and ("::" in name or STEP_NAME.match(name)):
        kind = HostKind.OPERATOR  # The autograd profiler wrote no categories.
    if kind not in (HostKind.OPERATOR, HostKind.ANNOTATION):
        return kind
    if name.startswith(MARK_PREFIX):
        return HostKind.LABEL
    if STEP_NAME.match(name):
        return HostKind.STEP
    if _OVERHEAD.match(name):
        return HostKind.OVERHEAD
    return HostKind.ANNOTATION if _ANNOTATION.match(name) else kind
