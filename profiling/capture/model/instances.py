"""Finding the live instances of a class, without disturbing the process's other threads."""

import gc
import itertools
import operator
from typing import Any


def alive(*kinds: type) -> list[Any]:
    """Those that the garbage collector tracks and has not frozen.

    The collector's list also holds any tuple that another thread is still filling, and that thread
    would get a SystemError. So the list is made, searched and dropped in one call, which runs no
    Python and keeps the GIL. `isinstance` would wake lazy proxies, by asking for their `__class__`.
    """
    everything: list[Any] = []
    fill = map(everything.extend, map(operator.call, [gc.get_objects]))
    is_wanted = map(issubclass, map(type, everything), itertools.repeat(kinds))
    search = itertools.compress(everything, is_wanted)
    drop = map(operator.call, [everything.clear])
    _, *found, _ = itertools.chain(fill, search, drop)
    return found
