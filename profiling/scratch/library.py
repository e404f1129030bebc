"""Building the preloaded library from `native/`, once for each machine."""

import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from compiletui.errors import CompiletuiError

STATE_BYTES = 2**19
"""Room for `struct state` of `native/layer.h`."""

SOURCES = Path(__file__).with_name("native")
FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden"),
    *("-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-pthread"),
    # Other libraries' constructors may write files, and the guard's handler must be there by then.
    "-Wl,-z,initfirst,-z,now",
)


def built(cache: Path, under_ncu: bool = False) -> Path:
    """The library's file in the cache. Raises if it cannot be built.

    Nsight Compute crashes unless its own `dlopen` comes first, so under it ours is left out.
    """
    flags = (*FLAGS, "-DLEAVE_DLOPEN") if under_ncu else FLAGS
    digest = hashlib.sha256(repr((flags, platform.machine(), platform.libc_ver())).encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    library = cache / "scratch" / f"{digest.hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            _compile(Path(folder, library.name), flags).replace(library)
    return library


def _compile(output: Path, flags: tuple[str, ...]) -> Path:
    names = (os.environ.get("CC", "cc"), "gcc", "clang")
    compiler = next(filter(None, map(shutil.which, names)), None)
    if compiler is None:
        raise CompiletuiError("there is no C compiler to build it with")
    command = [compiler, *flags, "-o", str(output), *map(str, SOURCES.glob("*.c")), "-ldl"]
    ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if ended.returncode:
        lines = ended.stderr.splitlines() or ["it printed nothing"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise CompiletuiError(f"{compiler} could not build it: {cause}")
    return output
