"""A stand-in for `torch.cuda.CUDAGraph`, which replays operators on the same memory.

As on a GPU, a capture changes nothing and cannot wait, a replay runs no Python, and a graph does
not keep alive the memory that it was given.
"""

import contextlib
import importlib
import weakref
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


class _Memory:
    """Where a tensor lay during the capture."""

    def __init__(self, tensor):
        self.storage, self.dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        assert self.storage() is not None, "the graph uses memory that has been freed"
        return torch.empty(0, dtype=self.dtype).set_(self.storage(), *self.layout)


class _Capture(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators, self.pool, self.given = [], {}, {}

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        assert func not in (aten._local_scalar_dense.default, aten.equal.default), "it cannot wait"
        kwargs = kwargs or {}
        if func is aten.lift_fresh.default:
            self.pool |= _storages(args)
        if func.namespace != "aten" or func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        for key, storage in _storages((args, kwargs)).items():
            if key not in self.pool and key not in self.given:
                self.given[key] = storage, storage.clone()
        result = func(*args, **kwargs)
        self.pool |= {key: s for key, s in _storages(result).items() if key not in self.given}
        recorded = tree_map_only(torch.Tensor, _Memory, (args, kwargs, result))
        self.operators.append((func, torch.is_grad_enabled(), recorded))
        return result


def _storages(values):
    tensors = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor))
    return {id(tensor.untyped_storage()): tensor.untyped_storage() for tensor in tensors}


class CpuGraph:
    def capture_begin(self):
        self.capture, self.generator = _Capture(), torch.get_rng_state()
        self.capture.__enter__()

    def capture_end(self):
        self.capture.__exit__(None, None, None)
        for storage, before in self.capture.given.values():
            storage.copy_(before)
        self.capture.given.clear()
        torch.set_rng_state(self.generator)

    def replay(self):
        for func, has_grad, recorded in self.capture.operators:
            args, kwargs, kept = tree_map_only(_Memory, _Memory.tensor, recorded)
            with torch.set_grad_enabled(has_grad):
                result = func(*args, **kwargs)
            for old, new in zip(tree_leaves(kept), tree_leaves(result), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextlib.contextmanager
def _capturing(graph, stream, capture_error_mode):
    graph.capture_begin()
    try:
        yield
    finally:
        graph.capture_end()


@contextlib.contextmanager
def standing_in():
    """Streams do nothing, and the CPU may run capturable optimizers."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            mock.patch.multiple(
                torch.cuda,
                Stream=lambda device: mock.Mock(),
                current_stream=lambda device: mock.Mock(),
                stream=contextlib.nullcontext,
                graph=_capturing,
            )
        )
        for name in ("adam", "adamax", "adadelta", "radam", "rmsprop"):
            module = importlib.import_module(f"torch.optim.{name}")
            devices = mock.Mock(return_value=["cpu"])
            stack.enter_context(
                mock.patch.object(module, "_get_capturable_supported_devices", devices)
            )
        yield


def for_the_cpu(text):
    """A patched script, with the CPU taken for a GPU."""
    return text.replace(b".is_cuda", b".is_cpu").replace(b"torch.cuda.is_initialized()", b"True")
