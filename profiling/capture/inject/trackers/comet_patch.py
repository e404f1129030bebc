"""Covers what COMET_AUTO_LOG_DISABLE leaves open. Checked on comet_ml 3.59."""

from __future__ import annotations

from typing import Any


def patch(comet_ml: Any) -> None:
    # A disabled experiment raises when it is given an artifact.
    comet_ml.Experiment.log_artifact = lambda *args, **kwargs: None
    comet_ml.OfflineExperiment.log_artifact = lambda *args, **kwargs: None
    if hasattr(comet_ml, "start"):
        # `start(online=True)` would look up the experiment that it resumes on the server.
        comet_ml.InitParameters.online = property(lambda parameters: False)
