"""How far the check of two versions has come. It is kept only while the comparison runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CheckRun:
    """The run of a version that the check is waiting for."""

    number: int
    """From 1. How many there will be depends on what they show."""
    version: str
    is_control: bool
    is_aligned: bool
    resets_weights: bool
    in_float32: bool
