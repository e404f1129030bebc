"""Which of a trace's threads is the main one, and which are autograd's."""

import numpy as np

from compiletui.profiling.analysis.events.ranges import named, of_kind
from compiletui.profiling.trace.kinds import AUTOGRAD_NODE
from compiletui.profiling.trace.model import HostKind, Trace


def roles(trace: Trace) -> dict[int, str]:
    """The main thread marks the steps or, failing that, runs the most forward operators."""
    thread = trace.host["thread"].to_numpy()
    found = dict.fromkeys(np.unique(thread[named(trace, AUTOGRAD_NODE)]).tolist(), "autograd")
    main = np.unique(thread[of_kind(trace, HostKind.STEP)]).tolist()
    operators = thread[of_kind(trace, HostKind.OPERATOR)]
    if not main and len(operators):
        # On the CPU, backward runs on the thread that called it.
        others = operators[~np.isin(operators, list(found))] if trace.on_gpu else operators
        main = [int(np.bincount(others).argmax())] if len(others) else []
    return found | dict.fromkeys(main, "main")


def titles(trace: Trace) -> list[str]:
    """For each thread, a name such as "main thread 1215"."""
    known = roles(trace)
    names = (name.rpartition("/")[2] for name in trace.threads)
    return [f"{known.get(n, '')} thread {tid}".lstrip() for n, tid in enumerate(names)]
