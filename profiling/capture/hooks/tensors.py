"""Private parts of modules, tensors and the dispatcher. Checked on torch 2.11 to 2.14."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks

_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def parameter_table(module: nn.Module) -> dict[str, Any]:
    """A module's own parameters, by name. TorchScript keeps them in no real dictionary."""
    return dict(getattr(module, "_parameters", {}).items())


def buffer_table(module: nn.Module) -> dict[str, Any]:
    """A module's own buffers, by name."""
    return dict(getattr(module, "_buffers", {}).items())


def module_tables(module: nn.Module) -> list[dict[str, Any]]:
    """The dictionaries in which a module keeps its parameters, buffers and submodules."""
    tables = (vars(module).get(name) for name in ("_parameters", "_buffers", "_modules"))
    return [table for table in tables if isinstance(table, dict)]


def module_hook_tables(modules: Iterable[nn.Module]) -> list[dict[int, Any]]:
    """The dictionaries of the hooks that calls of these modules fire, global ones included."""
    tables = [getattr(module_hooks, f"_global{name}") for name in _HOOK_TABLES]
    for module in modules:
        tables += [vars(module).get(name) for name in _HOOK_TABLES]
    return [table for table in tables if isinstance(table, dict)]


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    names = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
    return any(getattr(optimizer, name, None) for name in names)


def hook_function(hook: Callable[..., Any]) -> Callable[..., Any]:
    """The hook as it was registered, without the wrapper that torch puts around some."""
    return hook.hook if isinstance(hook, module_hooks._WrappedHook) else hook


def gradient_hook_tables(leaf: Tensor) -> list[dict[int, Any]]:
    """The dictionaries of the Python hooks that fire when a leaf gets its gradient.

    A node shows its dictionary only to a new hook, so one is added to each and taken out again.
    """
    with torch.inference_mode(False), torch.enable_grad():
        consumer = _Consumer.apply(leaf)
        accumulator = consumer.grad_fn.next_functions[0][0]
        tables = []
        for register in (
            leaf.register_hook,
            leaf.register_post_accumulate_grad_hook,
            accumulator.register_prehook,
            accumulator.register_hook,
        ):
            with register(lambda *_: None) as handle:
                tables.append(handle.hooks_dict_ref())
    return tables


class _Consumer(torch.autograd.Function):
    """Leads to a tensor's gradient accumulator with no operator, which not every layout has."""

    @staticmethod
    def forward(context: Any, leaf: Tensor) -> Tensor:
        return torch.empty(0)


def uncompiled(module: nn.Module) -> nn.Module:
    """The module inside the wrapper that `torch.compile(module)` returns, or else `module`."""
    table = vars(module).get("_modules")
    inner = table.get("_orig_mod") if isinstance(table, dict) else None  # TorchScript's is no dict.
    return module if inner is None else uncompiled(inner)


def path_without_wrappers(path: str) -> str:
    """The path that a module would have if nothing had been wrapped in `torch.compile`."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def version(tensor: Tensor) -> int:
    """A counter that rises whenever the tensor is changed in place."""
    return getattr(tensor, "_version", 0)


@contextlib.contextmanager
def operators_called() -> Iterator[dict[str, set[torch.dtype]]]:
    """Collects the names of the operators that run inside it, with their arguments' types."""
    names: dict[str, set[torch.dtype]] = {}
    try:
        from torch.utils._python_dispatch import TorchDispatchMode
    except ImportError:
        yield names
        return

    class _NameCollector(TorchDispatchMode):
        supports_higher_order_operators = True

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            dtypes = (each.dtype for each in args if isinstance(each, torch.Tensor))
            names.setdefault(str(func), set()).update(dtypes)
            return func(*args, **(kwargs or {}))

    with _NameCollector():  # type: ignore[no-untyped-call]
        yield names
