"""Keeps Weights & Biases in its `disabled` mode, in which it starts no wandb-core.

Checked on wandb 0.17, 0.19 and 0.32.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, NoReturn


def patch(wandb: Any) -> None:
    init, setup = wandb.init, wandb.setup

    @functools.wraps(setup)
    def setup_disabled(*args: Any, **kwargs: Any) -> Any:
        """The process has a mode of its own, from a WANDB_MODE that the script may have set."""
        return setup(wandb.Settings(mode="disabled"))

    @functools.wraps(init)
    def init_disabled(*args: Any, **kwargs: Any) -> Any:
        setup_disabled()
        run = init(*args, **{**kwargs, "mode": "disabled"})
        # A real run has these, and a disabled one lacks them.
        Path(run.dir).mkdir(parents=True, exist_ok=True)
        for name in ("log_model", "link_model", "use_model", "mark_preempting"):
            if hasattr(run, name):
                setattr(wandb, name, getattr(run, name))
        return run

    wandb.init, wandb.setup = init_disabled, setup_disabled
    wandb.login = lambda *args, **kwargs: True
    # There is no upload to wait for.
    wandb.Artifact.wait = lambda artifact, timeout=None: artifact
    wandb.sweep = wandb.agent = wandb.wandb_agent.agent = _refuse_sweep


def _refuse_sweep(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "A W&B sweep cannot run without its server, where this measurement would use up a trial."
        " Give compiletui the command of one trial, or pass --in-place."
    )
