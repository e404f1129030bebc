"""Work that the tests' own process is spared, since no test looks at it or needs it done twice."""

import functools
import hashlib
import sys
from dataclasses import replace

from compiletui.profiling.trace.read import reader

VARIABLES = {
    # Idle OpenMP threads spin, on the cores that the other tests need.
    "OMP_NUM_THREADS": "1",
    # Inductor would try out each instruction set of this CPU, in a build of several seconds.
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
    "AOT_INDUCTOR_ENABLE_LINE_TABLES": "0",
}
_TRACES_OF_A_CELL = ("trace.json.gz", "labelled.json.gz")
_FRAMES = ("work", "host", "steps", "memory")


def quicken_libraries():
    """Call it once the tests, and so these libraries, have been imported."""
    guards = sys.modules.get("torch._dynamo.guards")
    if guards:
        # To log how long its guards take, each compile writes 32 MB to empty the CPU's caches.
        guards.profile_guard_manager = lambda *_: 0.0
    providers = sys.modules.get("hypothesis.internal.conjecture.providers")
    if providers and hasattr(providers, "_local_constants"):
        # It would parse all our source for constants to draw, so any edit would change its draws.
        providers._get_local_constants = lambda: providers._local_constants


def decode_each_cells_trace_once():
    """Hundreds of tests open copies of the same few runs. The reader's own tests open no run."""
    decode, known = reader.decode_trace, {}

    @functools.wraps(decode)
    def decode_once(path, *arguments, **options):
        if options or path.name not in _TRACES_OF_A_CELL or not path.is_file():
            return decode(path, *arguments, **options)
        digest = hashlib.blake2b(path.read_bytes()).digest()
        if digest not in known:
            known[digest] = decode(path, *arguments)
        frames = {name: getattr(known[digest], name).copy() for name in _FRAMES}
        return replace(known[digest], path=path, **frames)

    reader.decode_trace = decode_once
