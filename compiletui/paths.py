"""Paths as users type them."""

from pathlib import Path

from compiletui.errors import InputError


def expanded(path: str | Path) -> Path:
    """With a leading `~` or `~user` replaced by that home folder."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"{path}: {Path(path).parts[0]} is no user's home folder") from None
