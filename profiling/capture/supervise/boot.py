"""The runner's entry point: `python boot.py CACHE serve|worker|record|compare|job ...`.

It runs as a script, in a Python that need not have compiletui installed. It loads this one package
by its path, so that none of the front end's other packages leak into the user's environment.
"""

import gc
import importlib.util
import os
import sys
from pathlib import Path


def _prepare_environment(cache: Path) -> None:
    # Without this, importing Inductor initialises CUDA, and no forked child could use it.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    # A killed compile can leave broken files. In folders of our own we may clear them away.
    for variable, name in (("TORCHINDUCTOR_CACHE_DIR", "inductor"), ("TMPDIR", "tmp")):
        (cache / name).mkdir(parents=True, exist_ok=True, mode=0o700)
        os.environ[variable] = str(cache / name)


def _load_package() -> None:
    # The folder that holds profiling/ is the package when installed, and the root of a checkout.
    root = Path(__file__).absolute().parents[3]
    package = root if (root / "__init__.py").exists() else root / "compiletui"
    # A checkout's root on the path would let our `workloads` and `profiling` shadow a user's own.
    hidden = [Path(__file__).resolve().parent, root.resolve()]
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() not in hidden]
    spec = importlib.util.spec_from_file_location("compiletui", package / "__init__.py")
    if spec is None or spec.loader is None:
        sys.exit(f"cannot load compiletui from {package}")
    sys.modules["compiletui"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _require_supported_torch() -> None:
    from compiletui.errors import CompiletuiError
    from compiletui.profiling.capture.process import torch_version

    try:
        torch_version.require_supported()
    except CompiletuiError as error:
        sys.exit(str(error))


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - the user's Python may be older than ours
        sys.exit("compiletui needs Python 3.11 or later; this is " + sys.version.split()[0])
    cache, role, arguments = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    _load_package()
    if role == "record":
        from compiletui.profiling.capture.supervise.command import launcher

        return launcher.main(cache, arguments[0])
    if role == "compare":
        from compiletui.profiling.capture.supervise.versions import launcher as of_versions

        return of_versions.main(cache, arguments[0])
    # Our cache may be on a network file system, where thousands of small files are slow.
    local_scratch = Path(os.environ.get("TMPDIR") or "/tmp")
    from compiletui.profiling.records.jobs.folder import COMMAND_VARIABLE

    # A recorded command is to find its own environment again.
    if role != "worker" and not os.environ.get(COMMAND_VARIABLE):
        _prepare_environment(cache)
    if importlib.util.find_spec("torch") is None:
        sys.exit("torch is not installed there")
    if role == "job":
        from compiletui.profiling.capture.supervise import job

        return job.main(cache, *arguments)

    from compiletui.profiling.capture.process import bytecode

    # Nearly all that imports make stays alive, and looking for garbage takes a sixth of their time.
    gc.disable()
    with bytecode.compiled_ahead(bytecode.PACKAGES, bytecode.helpers_for("torch"), local_scratch):
        _require_supported_torch()
        from compiletui.profiling.capture.supervise import server

        if role != "worker":
            server.preload()
    gc.enable()
    return server.main(cache, role, arguments)


if __name__ == "__main__":
    main()
