"""Stands in for CUDA graphs on the CPU. A replay runs no Python, and uses the captured memory."""

import contextlib

import torch
from torch.optim import adam
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if func.namespace != "aten" or func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        # Batch norm's schema does not say that it writes, so every argument is saved.
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        self.overwritten += [(_bytes(each), _bytes(each).clone()) for each in tensors]
        result = func(*args, **kwargs)
        self.operators.append((func, *tree_map_only(torch.Tensor, _alias, (args, kwargs, result))))
        return result

    @classmethod
    def ignore_compile_internals(cls):
        """Otherwise Dynamo would run nothing compiled during a capture."""
        return True

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for func, args, kwargs, kept in self.operators:
            result = func(*args, **kwargs)
            for old, new in zip(tree_leaves(kept), tree_leaves(result), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextlib.contextmanager
def capturing(graph, pool=None, stream=None):
    """As on a GPU, it leaves no effect, and no result: the outputs hold NaN until a replay."""
    with torch.random.fork_rng([]), graph:
        yield
    for live, saved in reversed(graph.overwritten):
        live.copy_(saved)
    for func, args, _, result in graph.operators:
        if not func._schema.is_mutable:
            given = {each.data_ptr() for each in tree_leaves(args) if torch.is_tensor(each)}
            for each in filter(torch.is_tensor, tree_leaves(result)):
                if each.is_floating_point() and each.data_ptr() not in given:
                    each.fill_(torch.nan)


def install(monkeypatch):
    """Returns a list that gets every graph that is made."""
    graphs = []

    class ListedGraph(Graph):
        def __init__(self):
            super().__init__()
            graphs.append(self)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", ListedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    monkeypatch.setattr(torch.cuda, "stream", lambda _: contextlib.nullcontext())
    for name in ("graph_pool_handle", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    monkeypatch.setattr(torch.cuda, "Stream", type("Stream", (), {}))
    monkeypatch.setattr(adam, "_get_capturable_supported_devices", lambda **_: ["cpu"])
    return graphs


def _alias(tensor):
    """A graph holds addresses, so it does not follow a later assignment to `tensor.data`."""
    return torch.empty(0, dtype=tensor.dtype).set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _bytes(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
