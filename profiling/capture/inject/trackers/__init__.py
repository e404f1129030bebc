"""Keeps a measurement from showing up in an experiment tracker, or on the Hugging Face Hub.

The libraries' own variables come first, since they also reach a Python that we cannot enter.
A script's arguments override most of them, so `site/sitecustomize.py` also applies the patches in
this folder, each when its library is imported. It loads them by path, into any Python that the
command starts. They therefore import nothing of compiletui, and keep to Python 3.8.
"""

import os
from pathlib import Path


def variables(temporary: Path) -> dict[str, str]:
    """What to add to the command's environment. `temporary` is an empty folder for all ranks."""
    added = {
        "COMPILETUI_TRACKERS": str(temporary.absolute()),
        "WANDB_MODE": "disabled",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "COMET_AUTO_LOG_DISABLE": "1",
        "COMET_START_ONLINE": "0",
        "COMET_ERROR_TRACKING_ENABLE": "false",
        "NEPTUNE_MODE": "offline",
        "CLEARML_OFFLINE_MODE": "1",
    }
    # MLflow's default store is local. The patch puts the user's back, to load models from it.
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        if os.environ.get(name):
            added[name] = (temporary.absolute() / "mlflow").as_uri()
            added[f"COMPILETUI_{name}"] = os.environ[name]
    return added
