"""A stand-in for `torch.cuda.CUDAGraph`, which replays operators on the same memory."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Capture(TorchDispatchMode):
    def __init__(self, operators):
        super().__init__()
        self.operators = operators

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        assert func is not torch.ops.aten._local_scalar_dense.default, "a capture cannot wait"
        if func.namespace != "aten" or func.is_view:
            return func(*args, **(kwargs or {}))
        # As on a GPU, nothing is changed until the first replay.
        if func._schema.is_mutable:
            result = args[0] if func._schema.returns else None
        else:
            result = func(*args, **(kwargs or {}))
        self.operators.append((func, args, kwargs or {}, result))
        return result


class CpuGraph:
    def capture_begin(self):
        self.capture = _Capture([])
        self.capture.__enter__()

    def capture_end(self):
        self.capture.__exit__(None, None, None)

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, kept in self.capture.operators:
            result = func(*args, **kwargs)
            for old, new in zip(tree_leaves(kept), tree_leaves(result), strict=True):
                if old is not None and old is not new:
                    old.copy_(new)
