"""Lets a script save models under CLEARML_OFFLINE_MODE. Checked on clearml 2.1."""

from __future__ import annotations

from typing import Any


def patch(clearml: Any) -> None:
    # Offline these raise, and the Trainer of transformers calls them at each checkpoint.
    clearml.OutputModel.update_weights = lambda *args, **kwargs: None
    clearml.OutputModel.update_weights_package = lambda *args, **kwargs: None
