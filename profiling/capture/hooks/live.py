"""Watching a live script: its optimizers, backward passes, model calls, loaders and profilers.

Importing this module does not import Dynamo. Checked on torch 2.11 to 2.14.
"""

import contextlib
import functools
import getpass
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from compiletui.profiling.capture.hooks import switching

Function = Callable[..., Any]
_COLLECTIVES = ("c10d.", "_c10d_functional", "symm_mem.")
dynamo_callback: Callable[[], object] = torch._C._dynamo.eval_frame.get_eval_frame_callback
"""It gives None unless Dynamo would compile a function that this thread called now.

Disabling Dynamo around a hook costs more than the hook, so hooks of every step ask this first.
"""


@dataclass(frozen=True)
class LoaderState:
    """What a DataLoader's iterator says about itself."""

    workers: int
    prefetched: int
    """How many batches its workers keep ready."""
    pin_memory: bool
    yielded: int
    length: int | None
    collate: Function | None


def _surrounded(function: Function, before: Function, after: Function) -> Function:
    """Calls `before(args)` and `after(args, error)` around `function`, and compiles neither.

    `function` itself can still be compiled, as it is when a script compiles `optimizer.step`.
    """
    from torch._compile import _disable_dynamo

    enter = _disable_dynamo(lambda args: before(args))
    leave = _disable_dynamo(lambda args, error: after(args, error))

    @functools.wraps(function)
    def surrounded(*args: Any, **kwargs: Any) -> Any:
        is_plain = dynamo_callback() is None
        (before if is_plain else enter)(args)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            leave(args, error)
            raise
        (after if is_plain else leave)(args, None)
        return result

    vars(surrounded).pop("__dynamo_disable", None)
    wrapper: Function = _disable_dynamo(surrounded, recursive=False)
    return wrapper


def watch_optimizers(created: Function, before_step: Function, after_step: Function) -> None:
    """Torch's own step hooks will not do: Dynamo traces them, and they run inside a range."""
    patch = torch.optim.Optimizer._patch_step_function

    def patch_and_watch(optimizer: torch.optim.Optimizer) -> None:
        patch(optimizer)
        kind: Any = type(optimizer)
        if not getattr(kind.step, "compiletui_watched", False):
            kind.step = _surrounded(kind.step, before_step, after_step)
            kind.step.compiletui_watched = True
        created(optimizer)

    torch.optim.Optimizer._patch_step_function = patch_and_watch  # type: ignore[method-assign,assignment]


@contextlib.contextmanager
def unscaling_by_itself(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Tells a `GradScaler` that the optimizer's step is fused, as its constructor would have."""
    name = "_step_supports_amp_scaling"
    if getattr(optimizer, name, False):
        yield
        return
    setattr(optimizer, name, True)
    try:
        yield
    finally:
        delattr(optimizer, name)


def watch_backward(before: Function, after: Function) -> None:
    torch.autograd.backward = _surrounded(torch.autograd.backward, before, after)


def watch_loaders(around: Callable[[Any], contextlib.AbstractContextManager[object]]) -> None:
    """`around(iterator)` is entered for each batch that any DataLoader gives."""

    def wrap(real: Function) -> Function:
        def next_batch(iterator: Any) -> Any:
            with around(iterator):
                return real(iterator)

        return next_batch

    wrap_batches(wrap)


def wrap_batches(wrap: Callable[[Function], Function]) -> None:
    """Puts a wrapper around the function that takes a DataLoader's iterator and gives a batch."""
    kind: Any = torch.utils.data.dataloader._BaseDataLoaderIter
    kind.__next__ = functools.wraps(kind.__next__)(wrap(kind.__next__))


def loader_state(iterator: Any) -> LoaderState:
    workers = getattr(iterator, "_num_workers", 0)
    length = None
    with contextlib.suppress(Exception):
        # An iterable dataset has no length.
        length = len(iterator)
    return LoaderState(
        workers,
        workers * (getattr(iterator, "_prefetch_factor", None) or 0),
        bool(getattr(iterator, "_pin_memory", False)),
        getattr(iterator, "_num_yielded", 0),
        length,
        getattr(iterator, "_collate_fn", None),
    )


def ready_batches(iterator: Any) -> int:
    """How many a loader's workers have made and the script has yet to take. 0 if it is unknown."""
    with contextlib.suppress(AttributeError, NotImplementedError, OSError):
        came_early = sum(len(task) == 2 for task in iterator._task_info.values())
        return int(came_early + iterator._data_queue.qsize())
    return 0


def watch_profilers(starting: Callable[[], None], stopped: Callable[[], None]) -> None:
    """Reports every profiler of torch, ours included. Only one can run at a time."""
    kind: Any = torch.autograd.profiler.profile
    prepare, leave = kind._prepare_trace, kind.__exit__

    def report_and_prepare(profiler: Any) -> Any:
        starting()
        return prepare(profiler)

    def leave_and_report(profiler: Any, *error: Any) -> Any:
        try:
            return leave(profiler, *error)
        finally:
            stopped()

    kind._prepare_trace = report_and_prepare
    kind.__exit__ = leave_and_report


def wrap_calls(module: nn.Module, wrap: Callable[[Function], Function]) -> None:
    """Puts a wrapper around each call of this one module. Copies and pickles leave it behind."""
    switching.set_call(module, wrap(module._compiled_call_impl or module._call_impl))


def wrap_calls_weakly(module: nn.Module, wrap: Callable[[Function], Function]) -> None:
    """As `wrap_calls`, but with no reference cycle, so that `del model` still frees it at once."""
    from torch._dynamo.eval_frame import skip_code

    reference: Any = weakref.ref(module)

    def call(*args: Any, **kwargs: Any) -> Any:
        return reference()._call_impl(*args, **kwargs)

    skip_code(call.__code__)
    switching.set_call(module, wrap(module._compiled_call_impl or call))


def call_plainly(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Calls it with its hooks, but past whatever has compiled or wrapped its call."""
    return module._call_impl(*args, **kwargs)


def is_module_call(function: object) -> bool:
    """Whether it is what `module.compile()` compiles."""
    return getattr(function, "__func__", None) is nn.Module._call_impl


def hide_from_dynamo(wrapper: Function, inner: Function) -> None:
    """Makes Dynamo trace or compile `inner` in place of the `wrapper` around it."""
    from torch._dynamo.eval_frame import skip_code

    skip_code(wrapper.__code__)
    vars(wrapper).setdefault("_torchdynamo_inline", inner)


def job_store() -> Any:
    """A connection of our own to the store through which this job's ranks found each other."""
    store = torch.distributed.distributed_c10d._get_default_store()
    # A store that is written in Python may be unable to make one.
    with contextlib.suppress(RuntimeError):
        return store.clone()
    return store


@contextlib.contextmanager
def refusing_collectives(refusal: Exception) -> Iterator[None]:
    """Raises `refusal` in place of any operator that would talk to other ranks."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class _CollectiveGuard(TorchDispatchMode):
        supports_higher_order_operators = True

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if str(func).startswith(_COLLECTIVES):
                raise refusal
            return func(*args, **(kwargs or {}))

    with _CollectiveGuard():  # type: ignore[no-untyped-call]
        yield


def reset_sharding(modules: Iterable[nn.Module]) -> None:
    """Makes FSDP2 forget a forward or backward pass that an error has cut short."""
    sharded: list[Any] = [module for module in modules if hasattr(module, "_get_fsdp_state")]
    for module in sharded:
        state = module._get_fsdp_state()
        if not hasattr(module, "reset_iter_state"):
            _reset_older_sharding(state)
        elif state._is_root:
            module.reset_iter_state()


def _reset_older_sharding(state: Any) -> None:
    """What `reset_iter_state` does, for a torch that lacks it."""
    idle = type(state._training_state).IDLE
    state._training_state = idle
    state._modules_to_run_forward.clear()
    state._state_ctx.iter_forward_root = None
    state._state_ctx.post_backward_final_callback_queued = False
    if state._is_root:
        state._comm_ctx.post_forward_order.clear()
    for group in getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]:
        if group is not None:
            group._training_state = idle
            group.finalize_backward()
            group.reshard()


def keep_precompiled_headers_in(folder: Path) -> None:
    """Inductor keeps them under TMPDIR, which is the script's. This shares the runner's."""
    import torch._inductor.codecache  # noqa: F401

    codecache: Any = sys.modules["torch._inductor.codecache"]
    headers = folder / f"torchinductor_{getpass.getuser()}" / "precompiled_headers"
    codecache._HEADER_DIR, codecache._HEADER_LOCK_DIR = str(headers), str(headers / "locks")
