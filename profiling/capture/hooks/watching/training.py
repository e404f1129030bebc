"""Watching how a script trains: its batches, scaling, clipping and autocast.

Importing this module does not import Dynamo. Checked on torch 2.11 to 2.14.
"""

import contextlib
import functools
import importlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from compiletui.profiling.capture.hooks import live

_Around = Callable[..., contextlib.AbstractContextManager[None]]


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `torch.compiler.disable`, but Dynamo is imported only at the first call."""
    from torch._compile import _disable_dynamo

    hidden: Callable[..., Any] = _disable_dynamo(lambda *args, **kwargs: function(*args, **kwargs))
    return hidden


@contextlib.contextmanager
def without_hooks(handles: Sequence[Any]) -> Iterator[None]:
    """Takes these hooks out for a while. A call that has begun still finds them when it ends."""
    tables = [
        (table, handle.id)
        for handle in handles
        for table in (handle.hooks_dict_ref(), *(each() for each in handle.extra_dict_ref))
    ]
    taken = [(table, key, table.pop(key)) for table, key in tables if key in table]
    try:
        yield
    finally:
        for table, key, hook in taken:
            table[key] = hook


def watch_batches(load: Callable[[Callable[[], Any], int], Any]) -> None:
    """Each batch of a DataLoader comes from `load(real, workers)`."""

    def wrap(real: live.Function) -> live.Function:
        return lambda iterator: load(functools.partial(real, iterator), iterator._num_workers)

    live.wrap_batches(wrap)


def surround_loading(start: _Around, sampling: _Around, fetching: _Around) -> None:
    """Enters `start(size)` as an epoch begins, `sampling(size, batch)` while a batch's indices are
    chosen, and `fetching(indices)` while it is loaded. `size` is the data set's, or else 0."""
    loader: Any = torch.utils.data.DataLoader
    iterator: Any = torch.utils.data.dataloader._BaseDataLoaderIter
    fetcher: Any = torch.utils.data._utils.fetch._MapDatasetFetcher
    real_iter, real_index, real_fetch = loader.__iter__, iterator._next_index, fetcher.fetch
    positions: weakref.WeakKeyDictionary[Any, tuple[Any, int]] = weakref.WeakKeyDictionary()

    def begin(self: Any) -> Any:
        with start(_size(self.dataset)):
            return real_iter(self)

    def next_index(self: Any) -> Any:
        # Persistent workers keep their iterator, but each epoch has a new one over the sampler.
        sampler, batch = positions.get(self, (None, 0))
        batch = batch + 1 if sampler is self._sampler_iter else 0
        positions[self] = self._sampler_iter, batch
        with sampling(_size(self._dataset), batch):
            return real_index(self)

    def fetch(self: Any, indices: Any) -> Any:
        with fetching(indices):
            return real_fetch(self, indices)

    loader.__iter__, iterator._next_index, fetcher.fetch = begin, next_index, fetch


def surround_fetching(fetching: _Around) -> None:
    """Enters `fetching()` while a batch is loaded and collated, in whichever process."""
    module: Any = torch.utils.data._utils.fetch
    for kind in (module._MapDatasetFetcher, module._IterableDatasetFetcher):

        def fetch(self: Any, indices: Any, real: Any = kind.fetch) -> Any:
            with fetching():
                return real(self, indices)

        kind.fetch = fetch


def surround_workers_fetching(fetching: _Around) -> None:
    """As `surround_fetching`, but only in a loader's workers, and at no cost elsewhere."""
    kind: Any = torch.utils.data.dataloader._DatasetKind
    create = kind.create_fetcher

    def create_and_surround(*args: Any, **kwargs: Any) -> Any:
        fetcher = create(*args, **kwargs)
        if torch.utils.data.get_worker_info() is not None:
            fetcher.fetch = functools.partial(fetch, fetcher.fetch)
        return fetcher

    def fetch(real: Callable[[Any], Any], indices: Any) -> Any:
        with fetching():
            return real(indices)

    kind.create_fetcher = staticmethod(create_and_surround)


def _size(dataset: Any) -> int:
    try:
        return len(dataset)
    except TypeError:
        return 0


def watch_clipping(clipped: Callable[[float, Tensor], None]) -> None:
    """`clipped` gets the limit, and the norm that the gradients had."""
    real = torch.nn.utils.clip_grad_norm_

    def clip_and_report(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Tensor:
        norm = real(parameters, max_norm, *args, **kwargs)
        if isinstance(max_norm, int | float):
            clipped(max_norm, norm)
        return norm

    for module in (torch.nn.utils, torch.nn.utils.clip_grad):
        vars(module)["clip_grad_norm_"] = uncompiled(clip_and_report)


def watch_autocast(allows: Callable[[torch.dtype], bool]) -> None:
    """Dynamo enters an autocast for real while it traces, so this sees compiled code's too."""
    kind: Any = torch.autocast
    real = kind.__enter__

    @functools.wraps(real)
    def enter(self: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and self._enabled:
            self._enabled = allows(self.fast_dtype)
        return real(self)

    kind.__enter__ = enter


def watch_scalers(largest_scale: float | None) -> "weakref.WeakSet[Any]":
    """The set of all `GradScaler`s, which fills as they are made. None starts above that scale."""
    kind: Any = torch.amp.GradScaler
    real, scalers = kind.__init__, weakref.WeakSet[Any]()

    @functools.wraps(real)
    def create(self: Any, *args: Any, **kwargs: Any) -> None:
        real(self, *args, **kwargs)
        if self.is_enabled():
            scalers.add(self)
            self._init_scale = min(self._init_scale, largest_scale or self._init_scale)

    kind.__init__ = create
    return scalers


def loss_scale(scalers: Iterable[Any]) -> Tensor | None:
    """A copy of the scale of the one that is in use."""
    return next((each._scale.clone() for each in scalers if each._scale is not None), None)


def fused_scaling(optimizer: torch.optim.Optimizer) -> tuple[Tensor | None, Tensor | None]:
    """For an optimizer that unscales by itself: the scale, and whether gradients overflowed."""
    values = (getattr(optimizer, name, None) for name in ("grad_scale", "found_inf"))
    scale, found_inf = (each.clone() if isinstance(each, Tensor) else None for each in values)
    return scale, found_inf


def leaves_behind(roots: Sequence[Any]) -> Iterator[Tensor]:
    """The tensors that a backward pass from these gives gradients to."""
    nodes: list[Any] = [root.grad_fn for root in roots if isinstance(root, Tensor)]
    seen = set()
    for node in nodes:
        if node is None or node in seen:
            continue
        seen.add(node)
        if isinstance(node, torch._C._functions.AccumulateGrad):
            yield node.variable
        nodes += (following for following, _ in node.next_functions)


def replace_numpy_entropy(entropy: Callable[[int], int]) -> None:
    """It is what seeds a generator that is given no seed. Checked on NumPy 2.4."""
    vars(importlib.import_module("numpy.random.bit_generator"))["randbits"] = entropy


def compile_with_eager_random_numbers() -> None:
    """Inductor then draws from torch's own generator. It has no variable for that setting."""
    from torch._inductor import config

    config.fallback_random = True
