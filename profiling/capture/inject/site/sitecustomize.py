"""Python imports this at start-up, because `record` and `watch` put its folder on PYTHONPATH.

It waits for the script to import torch, and only then loads compiletui. In the same way it patches
each experiment tracker that the script imports. It runs in any Python 3 that the command starts,
however old, so it uses plain syntax and imports little.
"""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow the start of every Python.
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_TRACKER_PATCHES = {
    "wandb": ("wandb_patch.py", "patch"),
    "mlflow": ("mlflow_patch.py", "patch"),
    "comet_ml": ("comet_patch.py", "patch"),
    "clearml": ("clearml_patch.py", "patch"),
    "neptune": ("neptune_patch.py", "patch"),
    "neptune_scale": ("neptune_patch.py", "patch_scale"),
    "huggingface_hub.hf_api": ("hub_patch.py", "patch_api"),
    "huggingface_hub.repocard": ("hub_patch.py", "patch_cards"),
}
"""For each module, the file in `../trackers` and the function there that patches it."""


def _note(name: str, text: str = "", variable: str = "PYTHON_COMPILETUI_LAUNCH") -> None:
    """Leaves a file for the supervisor. `records/launch.py` describes them."""
    try:
        with open(os.path.join(os.environ[variable], name), "a") as file:
            file.write(text)
    except (OSError, KeyError):
        pass


def _load_package() -> None:
    if sys.version_info < (3, 11):
        version = sys.version.split()[0]
        raise RuntimeError("compiletui needs Python 3.11 or later, and this is " + version)
    import importlib.util

    if "compiletui" not in sys.modules:
        # This folder is profiling/capture/inject/site, in the package or in a checkout.
        root = os.path.normpath(os.path.join(_HERE, *[os.pardir] * 4))
        package = os.path.join(root, "__init__.py")
        if not os.path.exists(package):
            package = os.path.join(root, "compiletui", "__init__.py")
        spec = importlib.util.spec_from_file_location("compiletui", package)
        assert spec is not None
        assert spec.loader is not None
        sys.modules["compiletui"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["compiletui"])


def _is_to_be_watched() -> bool:
    """Ask before importing the rest, which fails with a torch that is too old."""
    _load_package()
    from compiletui.profiling.capture.inject import arrival

    return arrival.prepare()


def _compile_torch_ahead(module: "Any") -> None:
    """Where torch has no bytecode and can save none, compiling it is most of a script's start."""
    folder = os.environ.get("COMPILETUI_BYTECODE")
    if not folder or sys.pycache_prefix or os.path.exists(module.__spec__.cached):
        return
    _load_package()
    import pathlib

    from compiletui.profiling.capture.process import bytecode

    helpers = bytecode.helpers_for("torch")
    if helpers:
        bytecode.compile_for_a_script(pathlib.Path(folder), bytecode.PACKAGES, helpers)


def _load_and_attach(module: "Any", load: "Any") -> None:
    _note("torch")
    try:
        _compile_torch_ahead(module)
    except Exception as error:
        sys.stderr.write("compiletui could not speed up the import: " + repr(error) + "\n")
    load(module)
    try:
        if _is_to_be_watched():
            from compiletui.profiling.capture.inject import attach

            attach.attach()
    except Exception as error:
        _note("problem", str(error) + "\n")


def _load_and_watch(module: "Any", load: "Any") -> None:
    load(module)
    try:
        if _is_to_be_watched():
            from compiletui.profiling.capture.inject import watching

            watching.attach()
    except Exception as error:
        _note("watch/problem.txt", str(error) + "\n", "PYTHON_COMPILETUI_WATCH")


def _load_and_patch(module: "Any", load: "Any") -> None:
    import importlib.util

    name = module.__name__
    load(module)
    file, function = _TRACKER_PATCHES[name]
    path = os.path.join(os.path.dirname(_HERE), "trackers", file)
    try:
        spec = importlib.util.spec_from_file_location("compiletui_" + file[:-3], path)
        assert spec is not None
        assert spec.loader is not None
        patches = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(patches)
        getattr(patches, function)(sys.modules[name])
    except Exception as error:
        message = "compiletui could not turn off {}, which may still reach its server: {!r}\n"
        sys.stderr.write(message.format(name, error))


class _ImportHook:
    """An import finder that lets the others find a module, and has a function of ours load it."""

    def __init__(self, loaders: "Any") -> None:
        """`loaders` has, for a module's name, a function of the module and its usual loader."""
        self._loaders = loaders

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self._loaders:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None or spec.origin is None:
            return spec
        loader: "Any" = spec.loader
        load = loader.exec_module

        def load_once(module: "Any") -> None:
            del vars(loader)["exec_module"]
            self._loaders[name](module, load)
            self._loaders.pop(name, None)
            # Comet puts a finder first that loads torch without asking the others.
            sys.meta_path.sort(key=lambda finder: finder is not self)

        vars(loader)["exec_module"] = load_once
        return spec


def _install_hook() -> None:
    loaders: "Any" = {}
    if os.environ.get("PYTHON_COMPILETUI_LAUNCH"):
        _note("python")
        loaders["torch"] = _load_and_attach
    elif os.environ.get("PYTHON_COMPILETUI_WATCH"):
        loaders["torch"] = _load_and_watch
    if loaders:
        loaders["comet_ml"] = lambda module, load: load(module)  # To get ahead of its finder.
    if os.environ.get("COMPILETUI_TRACKERS"):
        loaders.update(dict.fromkeys(_TRACKER_PATCHES, _load_and_patch))
    if loaders:
        sys.meta_path.insert(0, _ImportHook(loaders))


def _run_the_users_own() -> None:
    """Imports the `sitecustomize` that this one hides, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_install_hook()
_run_the_users_own()
