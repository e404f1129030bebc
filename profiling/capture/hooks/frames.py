"""Recognising torch's own frames and autograd nodes while a step is labelled.

Checked on torch 2.11 to 2.14. If a name has moved, only the labels are lost.
"""

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.utils import checkpoint

_NUMBERED_CHILD = re.compile(r"\.(\d\w*)")
_CALLS_BACKWARD = ("torch/autograd/function.py", "torch/amp/autocast_mode.py")


class TorchFrames:
    """The code objects by which a trace function knows where in torch it is."""

    def __init__(self) -> None:
        from torch._dynamo.utils import orig_code_map
        from torch._inductor.output_code import CompiledFxGraph

        self.module_call: CodeType = nn.Module._call_impl.__code__
        self.graph_call: CodeType = CompiledFxGraph.__call__.__code__
        self.operator_calls: tuple[CodeType, ...] = (
            torch._ops.OpOverload.__call__.__code__,
            torch._ops.OpOverloadPacket.__call__.__code__,
        )
        self.checkpoint_start: CodeType = checkpoint._CheckpointFrame.__init__.__code__
        """Where a non-reentrant checkpoint begins. Its `self` stands for that checkpoint."""
        self._rewritten = orig_code_map

    def is_compiled(self, code: CodeType) -> bool:
        """Whether Dynamo wrote this code to run in place of a user's function."""
        return code in self._rewritten


def never_compiled(function: Callable[..., None]) -> Callable[..., None]:
    """Hide a function from Dynamo, without importing Dynamo where the program has not."""
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function


def recomputed_checkpoint(frame: FrameType) -> object:
    """The non-reentrant checkpoint whose forward pass this frame begins to repeat, or None."""
    if frame.f_code.co_name != "recompute_fn":
        return None
    caller = frame.f_back
    while caller and caller.f_code.co_name != "unpack_hook":
        caller = caller.f_back
    return caller and caller.f_locals.get("frame")


def is_reentrant_checkpoint(code: CodeType) -> bool:
    """Whether this code repeats a reentrant checkpoint's forward pass, and runs its backward."""
    return code is checkpoint.CheckpointFunction.backward.__code__


def is_function_backward(frame: FrameType) -> bool:
    """Whether autograd called this frame as the `backward` of a `torch.autograd.Function`."""
    return frame.f_back is not None and frame.f_back.f_code.co_filename.endswith(_CALLS_BACKWARD)


def next_sequence_number() -> int:
    """The number that autograd will give to the next node that it creates on this thread."""
    return int(torch._C._autograd._get_sequence_nr())


def running_sequence_number() -> int | None:
    """The number of the autograd node whose backward pass is running now."""
    node = torch._C._current_autograd_node()
    return int(node._sequence_nr()) if node else None


def emit_instant(name: str) -> None:
    """Writes an empty range to the profile. `record_function` would add an operator call."""
    with torch._C._profiler._RecordFunctionFast(name):
        pass


def without_cuda_graph_replay() -> contextlib.AbstractContextManager[Any]:
    """A replay hides its launches. Without it the same kernels are launched in the same order."""
    from torch._inductor.cudagraph_trees import CUDAGraphTreeManager

    def run_directly(manager: Any, inputs: list[Any], function_id: Any) -> Any:
        return manager.ids_to_funcs[function_id].model(inputs)

    return mock.patch.object(CUDAGraphTreeManager, "_run", run_directly)


def without_recompiles() -> contextlib.AbstractContextManager[Any]:
    """Runs eagerly whatever would recompile, unless another stance is already in force."""
    from torch._dynamo import eval_frame

    if eval_frame._stance.stance != "default":
        return contextlib.nullcontext()
    stance: contextlib.AbstractContextManager[Any] = torch.compiler.set_stance("eager_on_recompile")
    return stance


def evaluate_source(expression: str, scope: dict[str, Any]) -> object:
    """The object that Dynamo calls `expression`, such as `L['self'].layers.0`, or None."""
    try:
        return eval(_compile_source(expression), dict(scope))
    except Exception:
        # Dynamo's spelling is not always valid Python.
        return None


@functools.cache
def _compile_source(expression: str) -> CodeType:
    return compile(_NUMBERED_CHILD.sub(r"._modules['\1']", expression), "<module path>", "eval")
