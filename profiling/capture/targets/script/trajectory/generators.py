"""Seeding a script's random generators, and giving parts of it random numbers of their own."""

import contextlib
import functools
import itertools
import os
import random
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.watching import training

_TorchState = tuple[Tensor, Tensor | None]


def seed_process() -> None:
    """Call it before the script's own code. Seeds that the script sets itself then take over."""
    torch.manual_seed(_seed("start"))
    seed_all("start")
    numbers = itertools.count()

    def fixed_entropy(*_: object) -> int:
        return _seed("entropy", next(numbers))

    if "numpy" in sys.modules:
        training.replace_numpy_entropy(fixed_entropy)
    torch.seed = torch.random.seed = lambda: torch.manual_seed(fixed_entropy()).initial_seed()
    real_seed = random.Random.seed

    def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
        # Libraries draw names and ports in this way, which must go on differing between processes.
        if a is None and _is_called_by_the_script():
            a = fixed_entropy()
        real_seed(generator, a, version)

    random.Random.seed = seed  # type: ignore[method-assign,assignment]


def seed_all(*key: object) -> None:
    """Seeds torch, Python and NumPy. Each rank gets other numbers."""
    _seed_torch(_seed(*key))
    random.seed(_seed(*key))
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(_seed(*key))


def torch_checksum() -> int:
    checksum = 0
    for state in _torch_state():
        if state is not None:
            checksum = zlib.crc32(bytes(state.tolist()), checksum)
    return checksum


def checksum() -> int:
    """Of all three libraries' generators."""
    found = hash((torch_checksum(), random.getstate()[1]))
    if numpy := sys.modules.get("numpy"):
        _, keys, position, *_ = numpy.random.get_state()
        found = hash((found, zlib.crc32(keys.tobytes()), position))
    return found


class ModelGenerators:
    """Torch's generators as the models see them. The loop's own are put aside meanwhile."""

    def __init__(self) -> None:
        self._states: dict[tuple[int, bool], _TorchState] = {}

    @contextlib.contextmanager
    def in_use(self, step: int, has_grad: bool) -> Iterator[None]:
        """They start anew in each step, and an evaluation does not move those of the training."""
        key, state_of_loop = (step, has_grad), _torch_state()
        if key in self._states:
            _set_torch_state(self._states[key])
        else:
            _seed_torch(_seed("model", *key))
        try:
            yield
        finally:
            self._states[key] = _torch_state()
            _set_torch_state(state_of_loop)


def separate_loaders() -> None:
    """A batch's random numbers then depend only on its samples, whichever worker loads it."""
    epochs: Counter[int] = Counter()

    def around_start(size: int) -> contextlib.AbstractContextManager[None]:
        epochs[size] += 1
        return _seeded("epoch", size, epochs[size])

    def around_sampling(size: int, batch: int) -> contextlib.AbstractContextManager[None]:
        return _seeded("order", size, epochs[size], batch)

    training.surround_loading(around_start, around_sampling, functools.partial(_seeded, "batch"))


@contextlib.contextmanager
def _seeded(*key: object) -> Iterator[None]:
    numpy = sys.modules.get("numpy")
    with contextlib.ExitStack() as undo:
        undo.callback(_set_torch_state, _torch_state())
        undo.callback(random.setstate, random.getstate())
        if numpy:
            undo.callback(numpy.random.set_state, numpy.random.get_state())
        seed_all(*key)
        yield


def _seed(*key: object) -> int:
    return zlib.crc32(repr((os.environ.get("RANK", "0"), key)).encode())


def _has_gpu_generator() -> bool:
    """In a forked worker CUDA counts as not initialized."""
    return torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing()


def _seed_torch(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if _has_gpu_generator():
        torch.cuda.manual_seed(seed)


def _torch_state() -> _TorchState:
    on_gpu = torch.cuda.get_rng_state() if _has_gpu_generator() else None
    return torch.get_rng_state(), on_gpu


def _set_torch_state(state: _TorchState) -> None:
    torch.set_rng_state(state[0])
    if state[1] is not None:
        torch.cuda.set_rng_state(state[1])


def _is_called_by_the_script() -> bool:
    frame = sys._getframe(2)
    if frame.f_code.co_filename == random.__file__ and frame.f_back:
        frame = frame.f_back
    file = frame.f_code.co_filename
    return sources.is_users_code(file)
