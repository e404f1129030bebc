"""How much of a script's batches is padding. Only counts are kept, and none of their values."""

from dataclasses import dataclass

from compiletui.profiling.records.labels import SourceLocation


@dataclass(frozen=True)
class PaddedBatches:
    """The positions, such as tokens, in some batches of sequences. As saved in padding.json."""

    batches: int
    positions: int
    real: int
    """Those that are not padding."""
    if_cut: int
    """The positions if each batch were only as long as its longest row."""
    if_grouped: int
    """The same, if these rows were first sorted by length."""
    location: SourceLocation
    """The user's collate function, or else the line that reads the loader or calls the model."""
