"""Sends what a script writes to an MLflow server or database to a temporary folder instead.

MLflow has no offline mode. Local stores are left alone, since the scratch layer holds their files.
Checked on mlflow 2.22 and 3.19.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

_LOCAL_STORES = ("", "file", "sqlite")
_LOCAL_ARTIFACTS = ("", "file", "runs", "models")
"""The last two only refer to another location, which is checked in its turn."""


def patch(mlflow: Any) -> None:
    folder = Path(os.environ["COMPILETUI_TRACKERS"]) / "mlflow"
    _redirect("_tracking_service.registry", "TrackingStoreRegistry", _tracking_store, folder)
    _redirect("_model_registry.registry", "ModelRegistryStoreRegistry", _registry_store, folder)
    _drop_uploads()
    _resume_in_any_experiment(mlflow)
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        if os.environ.get(name) == folder.as_uri() and f"COMPILETUI_{name}" in os.environ:
            os.environ[name] = os.environ[f"COMPILETUI_{name}"]


class _Overlay:
    """A local store in front of the user's. Only a read that finds nothing goes on to theirs."""

    def __init__(self, local: Any, connect: Callable[[], Any]) -> None:
        self._local = local
        self._connect = functools.lru_cache(maxsize=None)(connect)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._local, name)
        # A new run asks for its experiment by name, and is to need no server.
        if not callable(found) or name == "get_experiment_by_name":
            return found

        def read(*args: Any, **kwargs: Any) -> Any:
            # The second is the error for a model's alias that the store does not know.
            with _ignoring("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                result = found(*args, **kwargs)
                if result:
                    return result
            return getattr(self._connect(), name)(*args, **kwargs)

        def write(*args: Any, **kwargs: Any) -> Any:
            """A change to what only the server has, such as a resumed run, is dropped."""
            with _ignoring("RESOURCE_DOES_NOT_EXIST"):
                return found(*args, **kwargs)

        return read if name.startswith(("get_", "search_")) else write


def _redirect(module: str, name: str, open_local: Callable[[Path], Any], folder: Path) -> None:
    """Puts an overlay on each remote store that one of MLflow's registries of stores builds."""
    registry = getattr(importlib.import_module(f"mlflow.tracking.{module}"), name)
    get_builder = registry.get_store_builder

    def get_store_builder(self: Any, store_uri: str) -> Any:
        build = get_builder(self, store_uri)
        if _is_local(store_uri, _LOCAL_STORES):
            return build

        def build_overlay(store_uri: str, **kwargs: Any) -> _Overlay:
            return _Overlay(open_local(folder), lambda: build(store_uri=store_uri, **kwargs))

        # MLflow reads the builder's signature to choose its arguments.
        return functools.wraps(build)(build_overlay)

    registry.get_store_builder = get_store_builder


def _tracking_store(folder: Path) -> Any:
    file_store: Any = importlib.import_module("mlflow.store.tracking.file_store").FileStore

    class _TemporaryRuns(file_store):  # type: ignore[misc]
        def create_experiment(self, name: str, *args: Any, **kwargs: Any) -> Any:
            """Leaves out the location for artifacts, which may be a bucket."""
            with _locked(folder):
                return super().create_experiment(name)

        def get_experiment(self, experiment_id: str | None) -> Any:
            """Stands in for an experiment that the script knows by the server's id."""
            known_as = str(experiment_id or self.DEFAULT_EXPERIMENT_ID)
            with _locked(folder):
                if self._get_experiment_path(known_as) is None:
                    self._create_experiment_with_id(known_as, known_as, None, None)
            return super().get_experiment(known_as)

        def log_batch(self, *args: Any, **kwargs: Any) -> None:
            """Asynchronous logging calls this past the overlay, for a resumed run too."""
            with _ignoring("RESOURCE_DOES_NOT_EXIST"):
                super().log_batch(*args, **kwargs)

    with _locked(folder):
        return _TemporaryRuns(str(folder))


def _registry_store(folder: Path) -> Any:
    file_store: Any = importlib.import_module("mlflow.store.model_registry.file_store").FileStore

    class _TemporaryModels(file_store):  # type: ignore[misc]
        def create_model_version(self, name: str, *args: Any, **kwargs: Any) -> Any:
            """Stands in for a model that is registered on the server only."""
            with _ignoring("RESOURCE_ALREADY_EXISTS"):
                self.create_registered_model(name)
            return super().create_model_version(name, *args, **kwargs)

    with _locked(folder):
        return _TemporaryModels(str(folder.with_name("mlflow-models")))


def _drop_uploads() -> None:
    """A resumed run keeps its real location for artifacts, from which it may still download."""
    module = importlib.import_module("mlflow.store.artifact.artifact_repository_registry")
    get_repository = module.ArtifactRepositoryRegistry.get_artifact_repository

    def get_read_only(self: Any, artifact_uri: str, *args: Any, **kwargs: Any) -> Any:
        repository = get_repository(self, artifact_uri, *args, **kwargs)
        if not _is_local(artifact_uri, _LOCAL_ARTIFACTS):
            for name in ("log_artifact", "log_artifacts", "delete_artifacts"):
                setattr(repository, name, lambda *args, **kwargs: None)
        return repository

    module.ArtifactRepositoryRegistry.get_artifact_repository = get_read_only


def _resume_in_any_experiment(mlflow: Any) -> None:
    """`start_run` refuses a run of the server after `set_experiment` has chosen a local id."""
    fluent = mlflow.tracking.fluent
    start_run = fluent.start_run

    @functools.wraps(start_run)
    def start_or_resume(run_id: str | None = None, *args: Any, **kwargs: Any) -> Any:
        chosen = fluent._active_experiment_id
        if run_id or os.environ.get("MLFLOW_RUN_ID"):
            fluent._active_experiment_id = None
        try:
            return start_run(run_id, *args, **kwargs)
        finally:
            fluent._active_experiment_id = chosen

    mlflow.start_run = fluent.start_run = start_or_resume


def _is_local(uri: str, schemes: tuple[str, ...]) -> bool:
    names_a_service = uri in ("databricks", "databricks-uc", "uc")
    return not names_a_service and urlparse(uri).scheme.partition("+")[0] in schemes


@contextlib.contextmanager
def _ignoring(*error_codes: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if getattr(error, "error_code", None) not in error_codes:
            raise


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """MLflow's file store fails if two ranks create the same thing at once."""
    with folder.with_suffix(".lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing would not release the lock if a loader's worker was forked meanwhile.
            fcntl.flock(file, fcntl.LOCK_UN)
