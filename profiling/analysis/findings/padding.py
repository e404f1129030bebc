"""The finding that much of a recorded script's batches is padding."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis.events.ranges import named
from compiletui.profiling.analysis.explain.passes import Pass, kernel_passes
from compiletui.profiling.analysis.findings.finding import (
    WORTH_SAYING,
    Evidence,
    Finding,
    KernelGain,
)
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.labels import SourceLocation

_SKIPS_PADDING = r".*(_pack_padded_sequence|_nested_tensor_from_mask|[vV]arlen|embedding_bag)"
"""Operators that show a model to do no work on padding."""


@dataclass(frozen=True)
class Padding:
    """The padding that a change to the batching would remove."""

    share: float
    """Of the positions, and so of the work of the forward and backward passes."""
    action: str
    location: SourceLocation
    reorders: bool
    """Whether the action changes which samples share a batch."""


def removable(profile: Profile) -> Padding | None:
    """Cutting changes no batch's samples, so it is advised if it gains half as much as grouping."""
    padded = profile.padded_batches
    if padded is None or (profile.has_trace and named(profile.trace, _SKIPS_PADDING).any()):
        return None
    by_cutting = 1 - padded.if_cut / padded.positions
    by_grouping = 1 - padded.if_grouped / padded.positions
    if by_cutting >= max(by_grouping / 2, WORTH_SAYING):
        return Padding(by_cutting, "pad each batch only to its longest row", padded.location, False)
    if by_grouping >= WORTH_SAYING:
        action = "batch rows of like length, and pad only to the longest"
        return Padding(by_grouping, action, padded.location, True)
    return None


def padding(evidence: Evidence) -> Iterator[Finding]:
    profile = evidence.profile
    padded, found = profile.padded_batches, removable(profile)
    if padded is None or found is None:
        return
    cut, grouped = padded.if_cut / padded.positions, padded.if_grouped / padded.positions
    if round(100 * cut) == 100:
        sizes = f"Grouped by length, they would be {grouped:.0%} of their size."
    else:
        sizes = (
            f"Cut to their longest rows they would be {cut:.0%} of their size, and grouped by "
            f"length {grouped:.0%}."
        )
    message = (
        f"Padding is {1 - padded.real / padded.positions:.0%} of the positions in "
        f"{counted(padded.batches, 'model call')}. {sizes}"
    )
    at_stake_us = gain = None
    if evidence.trace is not None:
        is_model = np.isin(kernel_passes(profile), [Pass.FORWARD, Pass.BACKWARD])
        computes = (profile.families != Family.COMMUNICATION).to_numpy()
        rows = np.flatnonzero(is_model & computes)
        at_stake_us = found.share * evidence.weigh(rows)[0]
        gain = KernelGain(found.action, rows, 1 - found.share, changes_arithmetic=found.reorders)
    advice = f"{capitalized(found.action)}."
    yield Finding("padding", message, at_stake_us, advice, found.location, gain=gain)
